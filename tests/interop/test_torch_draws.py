"""Random transforms draw afresh under any loader, and follow that loader's seed."""

import numpy as np
import pytest

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


class TwoViews:
    def __init__(self, ds):
        self.ds = ds

    def __len__(self):
        return len(self.ds)

    def __getitem__(self, row):
        return {"image": np.hstack([self.ds[row]["image"], self.ds[row]["image"]])}


def epochs(loader, count=2):
    return [np.concatenate([batch["image"] for batch in loader]) for _ in range(count)]


def share_alike(first, second):
    return (first == second).all(axis=(1, 2, 3)).mean()


@pytest.mark.parametrize("wrap", [lambda ds: ds, TwoViews])
@pytest.mark.parametrize(
    "workers",
    [{}, {"num_workers": 1, "multiprocessing_context": "fork", "persistent_workers": True}],
)
def test_draws_follow_torchs_generator(ds, wrap, workers):
    import torch

    crops = ds.map(T.RandomCrop(5))
    plain = crops.column("image")

    def run(seed):
        torch.manual_seed(seed)
        return epochs(torch.utils.data.DataLoader(wrap(crops), 16, **workers))

    first, second = run(0)
    assert share_alike(first, second) < 0.2 and share_alike(first, run(1)[0]) < 0.2
    np.testing.assert_array_equal(run(0), [first, second])
    for crop, row in zip(second, ds, strict=True):
        assert crop[0, :5].tobytes() in row["image"].tobytes()
    np.testing.assert_array_equal([row["image"] for row in crops], plain)


def test_a_wrapped_dataset_follows_our_loaders_seed(ds):
    wrapped = TwoViews(ds.map(T.RandomCrop(5)))
    first, second = epochs(pf.Loader(wrapped, 16, seed=3, threads=2))
    assert share_alike(first, second) < 0.2
    assert share_alike(first[:, :, :5], first[:, :, 5:]) < 0.2
    np.testing.assert_array_equal(epochs(pf.Loader(wrapped, 7, seed=3, threads=0)), [first, second])


def test_mixing_is_still_refused_row_by_row(ds):
    from torch.utils.data import DataLoader

    with pytest.raises(pf.ConfigError, match="works only in a Loader"):
        next(iter(DataLoader(ds.map(T.MixUp(1.0, 5)), 4)))
