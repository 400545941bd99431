"""The Flower example, under Flower's own simulation engine."""

import os
import subprocess

import pytest
from helpers import ROOT

PYTHON = os.environ.get("PIXFEED_TEST_FLOWER")


@pytest.mark.skipif(not PYTHON, reason="PIXFEED_TEST_FLOWER must name a Python that has Flower")
def test_it_learns_in_quick_mode(tmp_path):
    # The last keeps Ray on loopback.
    quiet = (
        "FLWR_TELEMETRY_ENABLED",
        "RAY_USAGE_STATS_ENABLED",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    )
    environment = os.environ | dict.fromkeys(quiet, "0")
    environment |= {"FLWR_HOME": str(tmp_path), "FLWR_DISABLE_UPDATE_CHECK": "1"}
    command = [PYTHON, ROOT / "examples/flower_averaging.py", "--quick"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stderr.count("Received 5 results and 0 failures") == 5
    assert float(done.stdout.split()[-1]) > 0.25  # an untrained model scores 0.1 or less
