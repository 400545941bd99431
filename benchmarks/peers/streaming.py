"""LitData and WebDataset, each with two workers that decode and crop as the OpenCV peer does."""

import os
import sys
import tempfile
import time
from pathlib import Path

import inputs
import numpy as np
import torch

from peers import opencv

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # or it asks a server
ROWS, SHARD_ROWS = 25_600, 400


def _row(number):
    name, label = _row.photos[number % len(_row.photos)]
    return {"image": Path(name).read_bytes(), "label": label}


def write(folder):
    import litdata

    _row.photos = inputs.photos()
    litdata.optimize(
        _row, list(range(ROWS)), folder, chunk_size=SHARD_ROWS, num_workers=1, start_method="fork"
    )


def _batch(pairs):
    rng = np.random.default_rng()
    images = np.stack([opencv._train(data, rng) for data, _ in pairs])
    return torch.from_numpy(images), torch.tensor([int(label) for _, label in pairs])


def _time(make):
    start = time.perf_counter()
    count = sum(len(images) for images, _ in make())
    assert count == ROWS, count
    print(count / (time.perf_counter() - start))


def litdata(url):
    import litdata

    # Its fastest client has no setting for a server without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def make():
        options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
        # It keeps its default limit of 100 GB: with ours, it waits for room and never finishes.
        ds = litdata.StreamingDataset(url, cache, shuffle=True, storage_options=options)
        return litdata.StreamingDataLoader(
            ds,
            batch_size=inputs.PHOTO_BATCH,
            num_workers=inputs.CORES,
            collate_fn=lambda rows: _batch([(row["image"], row["label"]) for row in rows]),
        )

    with tempfile.TemporaryDirectory() as cache:
        _time(make)


def webdataset(*urls):
    import webdataset

    ds = webdataset.WebDataset(list(urls), shardshuffle=len(urls)).shuffle(1000)
    ds = ds.to_tuple("jpg", "cls").batched(inputs.PHOTO_BATCH, collation_fn=_batch)
    _time(lambda: torch.utils.data.DataLoader(ds, batch_size=None, num_workers=inputs.CORES))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
