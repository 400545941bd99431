"""Ways in which training could go on with other data than the user meant."""

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.recipes import ddpm, federated_cifar100


def test_as_tuple_after_mixing_gives_the_target(ds):
    mixed = ds.map(T.MixUp(1.0, 5))
    target = pf.Loader(mixed, 8).peek()["target"]
    for same in (mixed, mixed.rename(target="soft"), mixed.map(T.ToFloat())[:20]):
        np.testing.assert_array_equal(pf.Loader(same, 8, as_tuple=True).peek()[1], target)
    unrelated = ds.with_columns(target=np.zeros(50))
    assert pf.Loader(unrelated, 3, as_tuple=True).peek()[1].tolist() == [0, 1, 2]


def test_a_mix_with_labels_past_its_classes_is_refused():
    real = pf.from_arrays(image=noise(8, 40, 40, 3), label=np.arange(8) % 2).with_classes(
        ["a", "b"]
    )
    wide = pf.from_arrays(image=noise(8, 40, 40, 3), label=np.arange(8))
    with pytest.raises(pf.ConfigError, match=r"datasets\[1\] has the label 7"):
        pf.mix([real, wide], [1, 1])
    with pytest.raises(pf.ConfigError, match="2 classes, but synthetic has 8"):
        ddpm.mixed(real, wide.with_classes(list("abcdefgh")))
    with pytest.raises(pf.ConfigError, match=r"synthetic of \(32, 32\)"):
        ddpm.mixed(real, real.map(T.Resize(32)), 0.5, True)
    assert pf.Loader(ddpm.mixed(real, real, 0.5, True), 4).peek()["image"].shape == (4, 40, 40, 3)


@pytest.mark.parametrize("renamed", [False, True])
def test_fedjaxs_batches_of_mapped_clients_draw_afresh_and_follow_numpys_seed(renamed):
    ds = pf.from_arrays(image=noise(4, 40, 40, 3), label=np.arange(4))
    data = pf.federated.FederatedData(
        pf.federated.partition(ds, "iid", clients=1).map(T.RandomCrop(4))
    )
    if renamed:
        data = data.preprocess_client(
            lambda _, rows: {"x": rows["image"][1:], "y": rows["label"][1:]}
        )
    image, label = ("x", "y") if renamed else ("image", "label")

    def crops():
        rounds = [data.get_client("0").shuffle_repeat_batch(batch_size=3, seed=0) for _ in range(5)]
        batches = [batch for some in rounds for batch in some]
        for batch in batches:
            for crop, row in zip(batch[image], batch[label], strict=True):
                assert crop[0].tobytes() in ds[row]["image"].tobytes()
        return [crop.tobytes() for batch in batches for crop in batch[image]]

    np.random.seed(0)
    first = crops()
    assert len(set(first)) > 0.9 * len(first) and crops() != first
    np.random.seed(0)
    assert crops() == first


@pytest.mark.parametrize("name", ["preprocess_batch", "preprocess_batch_tff"])
def test_fedjaxs_preprocessing_repeats_after_numpys_seed(name):
    options = {"is_train": True} if name == "preprocess_batch" else {"distort": True}
    batch, runs = {"x": noise(9, 32, 32, 3), "y": np.zeros(9)}, []
    for seed in (0, 0, 1):
        np.random.seed(seed)
        runs.append(getattr(federated_cifar100, name)(batch, **options)["x"].tobytes())
    assert runs[0] == runs[1] != runs[2]
