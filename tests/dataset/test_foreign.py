"""Another library's dataset need not be safe on threads."""

import io
import time

import numpy as np
from PIL import Image

import pixfeed as pf


class Records:
    """Seeks in a file that it may share, and reads every image into one buffer."""

    def __init__(self, file):
        self.file, self.buffer = file, np.zeros((64, 64, 3), "u1")

    def __len__(self):
        return 64

    def __getitem__(self, row):
        self.file.seek(row * self.buffer.size)
        time.sleep(0.0005)  # lets another thread in
        self.file.readinto(self.buffer)
        return self.buffer, row


def test_items_that_share_a_file_or_a_buffer_are_each_their_own():
    file = io.BytesIO(np.repeat(np.arange(64, dtype="u1"), 64 * 64 * 3).tobytes())
    ds = pf.concat([pf.load(Records(file)), pf.load(Records(file))])
    batches = list(pf.Loader(ds, 4, shuffle=True, threads=4))
    assert len(batches) == 32
    for batch in batches:
        assert (batch["image"] == batch["label"][:, None, None, None]).all()


def test_pillows_images_are_laid_on_white_and_keep_their_depth():
    clear, deep = np.zeros((4, 4, 4), "u1"), np.full((4, 4), 3000, "u2")
    clear[0, 0, 3] = 255
    assert pf.load([(Image.fromarray(clear), 0)])[0]["image"][0, :2, 0].tolist() == [0, 255]
    np.testing.assert_array_equal(pf.load([(Image.fromarray(deep), 0)])[0]["image"][..., 0], deep)
