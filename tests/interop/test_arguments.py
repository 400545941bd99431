"""The arguments whose effect shows only in a framework or a file system."""

import fsspec
from helpers import python

import pixfeed as pf


def test_keras_weighs_rows_by_a_renamed_padding_mask():
    code = """
        import keras
        data = pf.from_arrays(
            image=np.zeros((5, 2, 2, 1), "f4"), label=np.arange(1, 6), mask=np.full(5, 7)
        )
        adapted = pf.Loader(data, 4, remainder="pad", mask_name="real").to_keras()
        assert [adapted[k][2].tolist() for k in range(2)] == [[1, 1, 1, 1], [1, 0, 0, 0]]
        assert adapted[0][2].dtype == np.float32
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1, use_bias=False)])
        model.compile(loss="mse", weighted_metrics=["mae"])
        print(round(model.evaluate(adapted, verbose=0, return_dict=True)["mae"], 4))
    """
    assert python(code, KERAS_BACKEND="jax") == "3.0"


def test_pack_opens_its_file_system_with_the_storage_options(ds, monkeypatch):
    memory, given = fsspec.get_filesystem_class("memory"), []
    start = memory.__init__

    def noted(self, *arguments, **options):
        given.append(options.get("colour"))
        start(self, *arguments, **options)

    monkeypatch.setattr(memory, "__init__", noted)
    monkeypatch.setattr(memory, "store", {})
    monkeypatch.setattr(memory, "pseudo_dirs", [""])
    pf.pack(ds, "memory://bucket/pack", storage_options={"colour": "red"})
    assert set(given) == {"red"} and "/bucket/pack/manifest.json" in memory.store
