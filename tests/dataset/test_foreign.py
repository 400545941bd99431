"""Another library's dataset need not be safe on threads."""

import io
import time

import numpy as np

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
