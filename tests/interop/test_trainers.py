"""`to_torch` in real trainers, on two processes."""

import json
import socket
import subprocess
import sys

import lightning
import pytest
import torch
from helpers import ROOT, python, same_batches

import pixfeed as pf
from pixfeed import transforms as T


@pytest.mark.parametrize("name", ["accelerate", "trainer", "lightning"])
def test_two_ranks_draw_afresh_resume_and_score_each_row_once(name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += [ROOT / "tests/trainer_job.py", tmp_path, name]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert done.returncode == 0, done.stderr[-6000:]
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    epochs = [{}, {}]
    for whole, resumed, scored in ranks:
        assert len(whole) == 8 and resumed == whole[6:] and sorted(scored) == list(range(13))
        for step, (rows, sums) in enumerate(whole):
            epochs[step // 4].update(zip(rows, sums, strict=True))
    assert epochs[0].keys() == epochs[1].keys() == set(range(30))
    assert all(epochs[0][row] != epochs[1][row] for row in range(30))
    for first, second in zip(ranks[0][0], ranks[1][0], strict=True):
        assert set(first[0]).isdisjoint(second[0])


def test_it_is_a_real_dataloader_with_the_loaders_batches(ds):
    def make(**options):
        return pf.Loader(ds.map(T.RandomFlip()), 8, shuffle=True, **options)

    loader, plain = make(), make()
    batches = loader.to_torch()
    assert isinstance(batches, torch.utils.data.DataLoader) and len(batches) == 7
    next(iter(batches)), next(iter(plain))
    assert loader.state_dict() == plain.state_dict()
    for _ in range(2):
        same_batches(batches, plain)
    images, labels = next(iter(make(as_tuple=True, framework="torch").to_torch()))
    assert torch.is_tensor(images) and labels.shape == (8,)


class Predicting(lightning.LightningModule):
    def predict_step(self, batch, _):
        return batch["index"].tolist()


def test_lightning_predicts_each_row_once(ds):
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    batches = pf.Loader(ds[:6], 4).to_torch()
    assert batches.batch_size == 4
    assert trainer.predict(Predicting(), batches) == [[0, 1, 2, 3], [4, 5]]
    with pytest.raises(pf.ConfigError, match="without a prediction"):
        trainer.predict(Predicting(), pf.Loader(ds[:6], 4, remainder="drop").to_torch())


def test_accelerate_saves_the_position_and_pads_only_what_it_gathers(tmp_path):
    code = """
        import accelerate
        ds = pf.from_arrays(image=np.zeros((9, 4, 4, 3), "uint8"))
        config = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)

        def prepared():
            accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
            return accelerator, accelerator.prepare(pf.Loader(ds, 2).to_torch())

        accelerator, batches = prepared()
        running = iter(batches)
        next(running), next(running)
        accelerator.save_state(sys.argv[1])
        accelerator, batches = prepared()
        accelerator.load_state(sys.argv[1])
        print(next(iter(batches))["index"].tolist())
        accelerate.PartialState().num_processes = 2
        print([len(it["index"]) for it in pf.Loader(ds, 4, distributed=False).to_torch()])
    """
    assert python(code, tmp_path).splitlines() == ["[4, 5]", "[4, 4, 1]"]
