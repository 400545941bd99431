import json

import pytest
from helpers import python

SET_UP = """
        import json, threading, keras
        from keras.src.trainers.data_adapters import py_dataset_adapter
        data = pf.from_arrays(image=np.zeros((24, 2, 2, 1), "f4"), label=np.arange(24))
"""


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_steps_per_epoch_carries_on_through_the_loader(backend):
    code = """
        make = lambda: pf.Loader(data, 4, shuffle=True, seed=0)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1, use_bias=False)])
        model.compile(loss=lambda y, p: keras.ops.cast(keras.ops.max(y), "float32") + 0 * p[:, 0])

        class Note(keras.callbacks.Callback):
            def on_epoch_begin(self, epoch, logs):
                self.total = 0
            def on_train_batch_end(self, batch, logs):
                seen.append(round(logs["loss"] * (batch + 1) - self.total))
                self.total = logs["loss"] * (batch + 1)

        expected = [int(batch["label"].max()) for batch in make().steps(30)]
        for steps, watched, first in ((2, False, 0), (3, True, 0), (2, True, 4), (2, False, 4)):
            loader, seen = make(), []
            adapted = loader.to_keras()
            callbacks = [adapted.callback] * watched + [Note()]
            model.fit(adapted, initial_epoch=first, epochs=first + 6, steps_per_epoch=steps,
                      callbacks=callbacks, verbose=0)
            assert seen == expected[first * steps :][: 6 * steps], (steps, watched, seen, expected)
            state = loader.state_dict()
            assert state["epoch"] * 6 + state["position"] // 4 == (first + 6) * steps, state

        loader, seen = pf.Loader(data, 4), []
        model.fit(loader.to_keras(), epochs=6, steps_per_epoch=2, callbacks=[Note()], verbose=0)
        assert sorted(seen[:6]) == sorted(seen[6:]) == [3, 7, 11, 15, 19, 23], seen

        # Building a model peeks at a batch, which here is a whole pass.
        single = pf.Loader(data, 24, shuffle=True)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile(loss="mse")
        model.fit(single.to_keras(), epochs=3, verbose=0)
        print(loader.epoch, single.epoch)
    """
    assert python(SET_UP + code, KERAS_BACKEND=backend) == "2 3"


def test_kerass_own_sharding_and_shuffle():
    """Two hosts cannot run here, so only the distribution is a stand-in; the adapter is real."""
    code = """
        class Hosts(keras.distribution.DataParallel):
            num_data_shards, data_shard_id = 2, 0

        def epoch(host, source=data, **options):
            Hosts.data_shard_id = host
            keras.distribution.set_distribution(Hosts())
            adapted = pf.Loader(source, 4, threads=2, seed=0, **options).to_keras()
            adapter = py_dataset_adapter.PyDatasetAdapter(adapted, shuffle=True)
            adapter.on_epoch_begin()
            rows = [int(k) for _, labels in adapter.get_numpy_iterator() for k in labels]
            adapter.on_epoch_end()
            assert adapted.loader.epoch == 1
            return rows

        threads = set()
        watched = data.map(T.Apply(lambda x: (threads.add(threading.current_thread().name), x)[1]))
        covered = [
            sorted(epoch(0, shuffle=True) + epoch(1, shuffle=True)),
            sorted(epoch(0, watched) + epoch(1, watched)),
            sorted(k for r in (0, 1) for k in epoch(r, shuffle=True, rank=r, world_size=2)),
        ]
        try:
            epoch(0, rank=1, world_size=3)
        except pf.ConfigError as error:
            print(json.dumps([covered, list(threads), "data shard 0 of 2" in str(error)]))
    """
    found = json.loads(python(SET_UP + code, KERAS_BACKEND="jax"))
    assert found == [[list(range(24))] * 3, ["pixfeed"], True]


@pytest.mark.parametrize(
    ("backend", "steps"), [("jax", None), ("tensorflow", None), ("tensorflow", -1)]
)
def test_a_resumed_fit_does_not_replay_the_first_epochs_of_to_tf(backend, steps):
    code = f"""
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile(loss="mse")
        model.train_on_batch(np.zeros((4, 2, 2, 1)), np.zeros(4))
        train, val = (pf.Loader(data, 4, shuffle=it, as_tuple=True) for it in (True, False))
        options = dict(initial_epoch=3, epochs=5, steps_per_epoch={steps}, verbose=0)
        model.fit(train.to_tf(), validation_data=val.to_tf(), **options)
        print(train.epoch, val.stats()["images"] // 24)
    """
    assert python(SET_UP + code, KERAS_BACKEND=backend) == "5 2"


@pytest.mark.parametrize("backend", ["jax", "tensorflow"])
def test_steps_per_epoch_of_minus_one_is_a_whole_pass_of_to_keras(backend):
    code = """
        found = []
        for first in (0, 2):
            model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
            model.compile(loss="mse")
            loader = pf.Loader(data, 4, shuffle=True, seed=0)
            epochs = {"initial_epoch": first, "epochs": first + 3}
            model.fit(loader.to_keras(), steps_per_epoch=-1, verbose=0, **epochs)
            found.append([loader.state_dict()[key] for key in ("epoch", "position")])
        print(json.dumps(found))
    """
    assert json.loads(python(SET_UP + code, KERAS_BACKEND=backend)) == [[3, 0], [5, 0]]
