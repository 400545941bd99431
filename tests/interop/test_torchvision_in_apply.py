import pytest

import pixfeed as pf
from pixfeed import transforms as T


def test_a_v2_transform_that_passes_over_our_array_warns(ds):
    from torchvision.transforms import v2

    flip = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize(4)])
    for step in (T.Apply(flip), T.Apply(lambda image: flip(image)), T.ApplyBatch(flip)):
        with pytest.warns(pf.PixfeedWarning, match="untouched"):
            assert pf.Loader(ds.map(step), 2).peek()["image"].shape == (2, 11, 14, 3)


@pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")
def test_one_that_does_its_work_does_not(ds):
    from torchvision.transforms import v2

    step = T.Apply(v2.Compose([v2.ToImage(), v2.Resize((4, 5))]))
    assert ds.map(step, T.Apply(lambda image: image))[0]["image"].shape == (3, 4, 5)
