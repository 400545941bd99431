import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, column, noise, photo, python, same_batches, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.loader.frameworks import output_for


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
def test_batches_arrive_without_a_copy(framework, dtype):
    data = pf.from_arrays(image=noise(70, 32, 32, 3), label=np.arange(70), name=["a"] * 70).map(
        T.Cast(dtype)
    )
    device = {"tensorflow": "/CPU:0"}.get(framework, "cpu")
    plain = list(pf.Loader(data, 32, remainder="pad"))
    for ours, theirs in zip(
        plain, pf.Loader(data, 32, remainder="pad", framework=framework, device=device), strict=True
    ):
        assert dtype in str(theirs["image"].dtype) and theirs["name"][0] == "a"
        for name in ("image", "label", "mask"):
            value = theirs[name].float() if framework == "torch" else theirs[name]
            np.testing.assert_array_equal(np.asarray(value).astype("f4"), ours[name].astype("f4"))
    array = plain[0]["image"]
    output = output_for(framework, None)
    tensor = output.receive(output.send(output.prepare({"image": array})))["image"]
    array[0, 0, 0, 0] = 3
    assert float(tensor[0, 0, 0, 0]) == 3


def test_a_jax_sharding(ds):
    import jax

    sharding = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
    batch = pf.Loader(ds, 8, framework="jax", device=sharding).peek()
    assert [shard.data.shape[0] for shard in batch["image"].addressable_shards] == [4, 4]
    with pytest.raises(pf.ConfigError, match="remainder='pad'"):
        list(pf.Loader(ds[:9], 8, framework="jax", device=sharding))


def test_tf_data(ds):
    data, plain = pf.Loader(ds, 16, shuffle=True).to_tf(), pf.Loader(ds, 16, shuffle=True)
    assert len(data) == 4
    for _ in range(2):
        same_batches(data.as_numpy_iterator(), plain)


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras_sees_whole_epochs_in_order_and_the_state_follows(backend):
    code = """
        import json, keras
        data = pf.from_arrays(image=np.zeros((22, 2, 2, 1), "f4"), label=np.arange(22))
        make = lambda: pf.Loader(data, 4, shuffle=True, seed=0)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1, use_bias=False)])
        model.compile(loss=lambda y, p: keras.ops.cast(keras.ops.max(y), "float32") + 0 * p[:, 0])

        class Note(keras.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs):
                self.total = 0
            def on_train_batch_end(self, batch, logs):
                total = logs["loss"] * min(4 * batch + 4, 22)
                seen.append(round((total - self.total) / (4 if batch < 5 else 2)))
                states.append(loader.state_dict())
                self.total = total

        expected = [int(batch["label"].max()) for batch in make().steps(24)]
        loader, seen, states = make(), [], []
        model.fit(loader.to_keras(), epochs=2, callbacks=[Note()], verbose=0)
        assert seen == expected[:12] and loader.epoch == 2, (seen, expected)
        loader, seen, states = make(), [], []
        adapted = loader.to_keras()
        callbacks = [adapted.callback, Note()]
        model.fit(adapted, initial_epoch=2, epochs=4, callbacks=callbacks, verbose=0)
        assert seen == expected[12:], (seen, expected)
        assert len(model.predict(pf.Loader(data, 4).to_keras(), verbose=0)) == 22
        print(json.dumps([(state["epoch"], state["position"]) for state in states[3:7]]))
    """
    assert json.loads(python(code, KERAS_BACKEND=backend)) == [[2, 16], [2, 20], [3, 0], [3, 4]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [3, 7, 9])
def test_lightning_takes_the_loader_and_resumes(ds, tmp_path, stop):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, _):
            seen.append(batch)
            return self.weight.sum()

        def validation_step(self, batch, _):
            assert len(batch["index"]) <= 20

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(checkpoint=None, **options):
        trainer = lightning.Trainer(
            max_epochs=3,
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        trainer.fit(
            Model(),
            pf.Loader(ds, 8, shuffle=True, framework="torch"),
            pf.Loader(ds, 20, framework="torch"),
            ckpt_path=checkpoint,
        )

    seen, expected = [], list(pf.Loader(ds, 8, shuffle=True).steps(21))
    fit(
        callbacks=lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
        )
    )
    same_batches(seen, expected)
    seen.clear()
    fit(tmp_path / f"step={stop}.ckpt", enable_checkpointing=False)
    same_batches(seen, expected[stop:])


def test_their_datasets_as_sources(tmp_path):
    import datasets
    from torchvision import transforms
    from torchvision.datasets import ImageFolder

    for k in range(4):
        save(tmp_path / f"c{k // 2}/{k}.png", photo(20 + k, 30, seed=k))
    native = pf.load(tmp_path)
    features = datasets.Features(
        {"image": datasets.Image(), "label": datasets.ClassLabel(names=["c0", "c1"])}
    )
    hub = datasets.Dataset.from_dict(
        {"image": native.column("path").tolist(), "label": [0, 0, 1, 1]}, features
    )
    for source in (ImageFolder(tmp_path), ImageFolder(tmp_path, transforms.PILToTensor()), hub):
        wrapped = pf.load(source)
        assert wrapped.classes == ["c0", "c1"]
        same_batches(
            *(pf.Loader(d.map(T.RandomCrop(9)), 3, shuffle=True, seed=0) for d in (wrapped, native))
        )
    assert pf.Loader(hub, 1).peek()["image"].shape == (1, 20, 30, 3)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ours_in_torchs_dataloader(ds, method):
    from torch.utils.data import DataLoader

    fixed = ds.map(T.RandomCrop(5), seed=1)
    found = column(DataLoader(fixed, 16, num_workers=1, multiprocessing_context=method), "image")
    np.testing.assert_array_equal(found, fixed.column("image"))


@pytest.mark.parametrize(
    "name",
    [
        "torch_classifier",
        "jax_classifier",
        "keras_classifier",
        "fedjax_averaging",
        "jax_cohorts",
        "torch_detector",
        "torch_segmenter",
    ],
)
def test_examples_learn_in_quick_mode(name):
    done = subprocess.run(
        [sys.executable, ROOT / f"examples/{name}.py", "--quick"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert float(done.stdout.split()[-1]) > 0.25  # an untrained model scores 0.1 or less


def test_the_state_behind_tf_data_is_given_only_between_passes(ds):
    loader = pf.Loader(ds, 4, shuffle=True)
    records = loader.to_tf().prefetch(4)
    running = iter(records)
    next(running)
    with pytest.raises(pf.ConfigError, match="reads ahead"):
        loader.state_dict()
    del running
    assert sum(len(batch["index"]) for batch in records) == 50
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (2, 0)
    running = iter(loader.to_tf().shuffle(100).prefetch(4))
    next(running)  # by now the whole epoch has gone into the shuffle's buffer
    with pytest.raises(pf.ConfigError, match="reads ahead"):
        loader.state_dict()
