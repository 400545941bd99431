"""What `pixfeed run` says of the stage that limits it."""

import numpy as np
import pytest
from helpers import save

import pixfeed as pf
from pixfeed.cli.running import STAGES, advice


@pytest.mark.parametrize(
    ("stage", "side", "remedy"),
    [
        ("reading", 50, "local disk"),
        ("decoding", 50, "pack --codec coefficients"),
        ("decoding", 1000, "reduce=True"),
        ("transforming", 50, "All cores are in use"),
    ],
)
def test_the_remedy_suits_the_stage_and_the_data(tmp_path, stage, side, remedy):
    save(tmp_path / "a.jpg", np.zeros((side, side, 3), np.uint8))
    seconds = dict.fromkeys(STAGES, 1.0) | {stage: 8.0}
    slowest, lines = advice(pf.load(tmp_path), seconds, threads=10_000)
    assert slowest == stage and f"{stage} 80%" in lines[0] and remedy in " ".join(lines[1:])
