import h5py
import numpy as np
import pytest
from helpers import noise

import pixfeed as pf


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_file_that_h5py_holds_open(tmp_path, mode, compression):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", data=noise(4, 8, 8, 3), compression=compression)
    with h5py.File(tmp_path / "a.h5", mode) as held:
        np.testing.assert_array_equal(pf.load(tmp_path / "a.h5").column("image"), held["images"])
