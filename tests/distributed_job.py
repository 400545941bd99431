"""One rank of a gloo job. Arguments: RANK WORLD_SIZE FOLDER DATA [STEP_TO_DIE_AT]."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import pixfeed as pf
from pixfeed import transforms as T

rank, world, folder, data = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4]
dist.init_process_group("gloo", f"file://{folder}/meet{world}", rank=rank, world_size=world)
ds = pf.load(data)
options = {"distributed": True, "framework": "torch"}
loader = pf.Loader(ds.map(T.RandomCrop(4), T.RandomFlip()), 12 // world, shuffle=True, **options)
weights, step = torch.zeros(5, 48, dtype=torch.int64), 0
if (folder / "checkpoint").exists():
    weights, step, state = torch.load(folder / "checkpoint")
    loader.load_state_dict(state)


def predict(batch):
    inputs = batch["image"].flatten(1).long() - 128
    return inputs, (inputs @ weights.T).argmax(1)


# A perceptron in integers, so that the order of summing cannot change a bit.
for _ in range(loader.epoch, 3):
    for batch in loader:
        inputs, guesses = predict(batch)
        change = (
            torch.zeros_like(weights)
            .index_add(0, batch["label"], inputs)
            .index_add(0, guesses, -inputs)
        )
        dist.all_reduce(change)
        weights += change
        step += 1
        rows = [None] * world
        dist.all_gather_object(rows, batch["index"].tolist())
        if rank == 0:
            print(json.dumps([row for part in rows for row in part]), flush=True)
            torch.save((weights, step, loader.state_dict()), folder / "checkpoint")
        dist.barrier()
        if sys.argv[5:] == [str(step)]:
            os.kill(os.getpid(), 9)

score = torch.zeros(2, dtype=torch.int64)
for batch in pf.Loader(ds.map(T.CenterCrop(4)), 4, **options):
    score += torch.tensor([(predict(batch)[1] == batch["label"]).sum(), len(batch["label"])])
dist.all_reduce(score)
if rank == 0:
    print(json.dumps([score.tolist(), weights.tolist()]))
dist.destroy_process_group()
