"""Times one side of one workload in this process and prints JSON: measure.py peers.tf:cifar."""

import importlib
import json
import multiprocessing
import os
import statistics
import sys
import time
import warnings

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", JAX_PLATFORMS="cpu", OPENBLAS_NUM_THREADS="1")

CORRUPTIONS = (
    "gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur snow "
    "frost fog brightness contrast elastic_transform pixelate jpeg_compression speckle_noise "
    "gaussian_blur spatter saturate"
)


def rate(batches, seconds: float) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        count += len(next(batches))
    return count / elapsed


def milliseconds(call, images: int) -> float:
    call()
    times = []
    while len(times) < 5 or sum(times) < 0.08:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times) / images


def main(side: str) -> None:
    import inputs

    module, _, name = side.partition(":")
    if name.startswith(("imaug", "corruptions")):
        os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1")
        warnings.simplefilter("ignore")
    made = getattr(importlib.import_module(module), name)()
    if isinstance(made, dict):
        result = {name: milliseconds(call, inputs.PHOTO_BATCH) for name, call in made.items()}
    elif callable(made):
        images = {size: inputs.corruption_input(size) for size in (32, 224)}
        result = {
            s: {n: milliseconds(*made(image, n)) for n in CORRUPTIONS.split()}
            for s, image in images.items()
        }
    else:
        next(made)
        rate(made, 1)
        result = rate(made, 3)
    print(json.dumps(result), flush=True)
    for child in multiprocessing.active_children():
        child.terminate()
    os._exit(0)  # the loaders have no end, and some hang at exit


if __name__ == "__main__":
    main(sys.argv[1])
