"""Ultralytics' own training loader, with its defaults and two workers."""

import os
import sys

import inputs


def loader():
    os.environ["YOLO_OFFLINE"] = "true"
    sys.modules["albumentations"] = None  # where it is installed, Ultralytics adds slow steps
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    about = {"names": dict(enumerate("abcdefg")), "channels": 3}
    ds = build_yolo_dataset(get_cfg(), str(inputs.yolo() / "images"), inputs.SLOW_BATCH, about)
    return build_dataloader(ds, inputs.SLOW_BATCH, workers=inputs.CORES)


def train():
    batches = loader()
    while True:
        yield from (batch["img"] for batch in batches)


def boxes():
    rows = [
        640 * batch["bboxes"][batch["batch_idx"] == k, 2:].numpy()
        for batch in loader()
        for k in range(len(batch["img"]))
    ]
    print("Ultralytics", inputs.box_statistics(rows), flush=True)
