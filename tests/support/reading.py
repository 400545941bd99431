"""Small sources whose images tell which file they are: each is flat, at a level of its own."""

import ast
import contextlib
import re
import warnings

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
    """Loads a source whose assumption must show as data and in `repr`."""
    ds = pf.load(*arguments, **options)
    (found,) = [assumption for assumption in ds.assumptions if pattern in str(assumption)]
    assert repr(found.what) in repr(ds)
    return ds


def advice(pattern, *arguments, **options):
    """Loads a source that must be refused, and gives the arguments that the error offers."""
    with pytest.raises(pf.PixfeedError, match=pattern) as caught:
        pf.load(*arguments, **options)
    return offered(caught.value)


def offered(error):
    """Each `name=value` after the word "pass" in an error, as arguments of `load`."""
    found = []
    for name, rest in re.findall(r"(?im)(?=(?:pass|with|or|:) (\w+)=(\S.*))", str(error)):
        for end in range(len(rest), 0, -1):  # the longest start of the rest that is a value
            with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found.append({name: ast.literal_eval(rest[:end].rstrip(",."))})
                break
    return found
