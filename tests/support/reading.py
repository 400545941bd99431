"""Small sources whose images tell which file they are: each is flat, at a level of its own."""

import numpy as np
import pytest
from helpers import save

import pixfeed as pf


def flat_files(root, *names):
    for level, name in enumerate(names):
        save(root / name, np.full((4, 4, 3), level, "u1"), "PNG")
    return root


def levels(ds):
    return ds.column("image")[:, 0, 0, 0].tolist()


def labels(ds):
    return ds.column("label").tolist()


def told(pattern, *arguments, **options):
    """Loads a source whose assumption must show as a warning, as data and in `repr`."""
    with pytest.warns(pf.PixfeedWarning) as caught:
        ds = pf.load(*arguments, **options)
    (found,) = [doubt for doubt in ds.assumptions if pattern in str(doubt)]
    assert any(str(found) in str(warning.message) for warning in caught)
    assert repr(found.what) in repr(ds)
    return ds
