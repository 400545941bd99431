"""Splits by group, folds, and sheets."""

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf


@pytest.fixture
def visits():
    patients = np.repeat(np.arange(120), np.arange(120) % 5 + 1)
    return pf.from_arrays(
        image=noise(len(patients), 2, 2), label=patients % 4 == 0, patient=patients
    )


def test_no_group_is_on_both_sides(visits):
    drawn = set()
    for seed in range(5):
        parts = visits.split(0.6, 0.2, 0.2, groups="patient", stratify=True, seed=seed)
        groups = [set(part.column("patient")) for part in parts]
        assert sum(map(len, groups)) == 120 and sum(map(len, parts)) == len(visits)
        np.testing.assert_allclose(
            [len(part) / len(visits) for part in parts], [0.6, 0.2, 0.2], atol=0.02
        )
        np.testing.assert_allclose([part.column("label").mean() for part in parts], 0.25, atol=0.04)
        drawn.add(frozenset(groups[1]))
    assert len(drawn) == 5
    with pytest.raises(pf.ConfigError, match="only 1 different values"):
        visits.split(0.5, groups=np.zeros(len(visits)))


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"groups": "patient"}])
def test_each_row_is_validated_once(visits, options):
    folds = visits.folds(4, **options)
    assert sorted(row for _, part in folds for row in part.indices) == list(range(len(visits)))
    for train, validation in folds:
        assert sorted([*train.indices, *validation.indices]) == list(range(len(visits)))
        assert abs(len(validation) - len(visits) / 4) <= 3
        shared = set(train.column("patient")) & set(validation.column("patient"))
        assert bool(shared) == ("groups" not in options)


def test_show_draws_boxes_and_masks_where_they_are():
    seg = np.zeros((1, 48, 48), "u1")
    seg[0, 30:, 30:] = 1
    ds = pf.from_arrays(image=np.zeros((1, 48, 48, 3), "u1"), seg=seg, boxes=[[[4, 8, 20, 24]]])
    ds = ds.with_roles(seg="mask", boxes="boxes")
    for data in (ds, pf.Loader(ds, 1), pf.Loader(ds, 1, pad_lists=3).peek()):
        cell = np.asarray(pf.show(data))[4:196, 4:196].any(axis=2)  # four times the size
        assert cell[32, 16:80].all() and cell[120:, 120:].all()
        assert not cell[36:92, 20:76].any() and not cell[:30].any()
