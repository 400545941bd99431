"""One rank of a run under Accelerate, the Trainer or Lightning: trainer_job.py FOLDER NAME.

Each trains for two epochs, then again from a checkpoint within the second, and evaluates 13 rows.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

import pixfeed as pf
from pixfeed import transforms as T

FOLDER, STEPS, STOP = Path(sys.argv[1]), 4, 6
images = np.random.default_rng(0).integers(0, 256, (30, 6, 6, 1), "u1")
DATA = pf.from_arrays(image=images, labels=np.arange(30))
seen = []


def training():
    noisy = DATA.map(T.Dequantize())
    return pf.Loader(noisy, 4, shuffle=True, distributed="auto").to_torch()


def testing():
    return pf.Loader(DATA[:13].map(T.ToFloat()), 4, distributed="auto").to_torch(drop="index")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, image, labels, index=None):
        if self.training:
            seen.append([index.tolist(), image.sum((1, 2, 3)).tolist()])
        return {"loss": (self.weight * image).mean(), "logits": labels[:, None].float()}


def taken():
    steps, seen[:] = list(seen), []
    return steps


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, batches, test = accelerator.prepare(Model(), training(), testing())
    for _ in range(2):
        for batch in batches:
            accelerator.backward(model(**batch)["loss"])
    whole, batches = taken(), accelerator.prepare(training())
    batches.set_epoch(1)
    for batch in accelerator.skip_first_batches(batches, STOP - STEPS):
        accelerator.backward(model(**batch)["loss"])
    scored = [
        row for batch in test for row in accelerator.gather_for_metrics(batch["labels"]).tolist()
    ]
    return whole, taken(), scored


def with_trainer():
    import transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return training()

        def get_eval_dataloader(self, eval_dataset=None):
            return self.accelerator.prepare(testing())

    def trainer():
        arguments = transformers.TrainingArguments(
            FOLDER / "trainer", num_train_epochs=2, save_steps=STOP, use_cpu=True, report_to=[],
            disable_tqdm=True, ddp_backend="gloo",
        )  # fmt: skip
        return Trainer(
            Model(),
            arguments,
            compute_metrics=lambda it: scored.extend(it.label_ids.tolist()) or {},
        )

    scored = []
    trainer().train()
    whole, second = taken(), trainer()
    torch.distributed.barrier()
    second.train(resume_from_checkpoint=str(FOLDER / f"trainer/checkpoint-{STOP}"))
    second.evaluate(DATA[:13])
    return whole, taken(), scored


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch, _):
            return self.model(**batch)["loss"]

        def test_step(self, batch, _):
            own.extend(batch["labels"].tolist())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def trainer(*callbacks):
        return lightning.Trainer(
            max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", logger=False,
            enable_progress_bar=False, callbacks=list(callbacks),
            enable_checkpointing=bool(callbacks),
        )  # fmt: skip

    own, everyone = [], [None, None]
    saver = lightning.pytorch.callbacks.ModelCheckpoint(FOLDER, "saved", every_n_train_steps=STOP)
    trainer(saver).fit(Module(), training())
    whole, second = taken(), trainer()
    second.fit(Module(), training(), ckpt_path=FOLDER / "saved.ckpt")
    second.test(Module(), testing())
    torch.distributed.all_gather_object(everyone, own)
    return whole, taken(), everyone[0] + everyone[1]


result = globals()[f"with_{sys.argv[2]}"]()
(FOLDER / f"{os.environ['RANK']}.json").write_text(json.dumps(result))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
