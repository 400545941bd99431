"""Keras's ImageDataGenerator, h5py, FedJAX and the imaug fork of imagecorruptions."""

import collections
import concurrent.futures
import functools
import itertools
import multiprocessing
import threading

import inputs
import numpy as np

_flow = None


def _ahead(pool, work, jobs):
    waiting = collections.deque()
    for job in jobs:
        waiting.append(pool.submit(work, job))
        if len(waiting) > 2 * inputs.CORES:
            yield waiting.popleft().result()


def _in_memory(path):
    with open(path, "rb") as file:
        while file.read(1 << 24):  # into the page cache
            pass
    return str(path)


def _keras_batch(number):
    return _flow[number][0]


def keras():
    from keras_preprocessing.image import ImageDataGenerator

    global _flow
    shifts = {"width_shift_range": 0.1, "height_shift_range": 0.1}
    level2 = ImageDataGenerator(
        rotation_range=15,
        zoom_range=0.1,
        shear_range=0.02,
        horizontal_flip=True,
        dtype="uint8",
        **shifts,
    )
    _flow = level2.flow(*inputs.small(), inputs.BATCH)
    _flow.on_epoch_end()
    pool = concurrent.futures.ProcessPoolExecutor(
        inputs.CORES, multiprocessing.get_context("fork"), np.random.seed
    )
    return _ahead(pool, _keras_batch, itertools.cycle(range(inputs.ROWS // inputs.BATCH)))


def h5py():
    import h5py

    array = h5py.File(_in_memory(inputs.sprites_plain()))["imgs"]
    return (
        np.stack([array[k] for k in rows.tolist()])
        for rows in inputs.shuffled_rows(inputs.SPRITES, inputs.BATCH)
    )


def fedjax():
    from fedjax.core.sqlite_federated_data import SQLiteFederatedData
    from fedjax.datasets import cifar100

    own, path = threading.local(), _in_memory(inputs.clients())

    def client(rows):
        if not hasattr(own, "data"):
            data = SQLiteFederatedData.new(path).preprocess_client(cifar100.preprocess_client)
            own.data = data.preprocess_batch(
                functools.partial(cifar100.preprocess_batch, is_train=True)
            )
        return [list(own.data.get_client(b"%d" % rows[0]).shuffle_repeat_batch(batch_size=20))]

    return _ahead(
        concurrent.futures.ThreadPoolExecutor(inputs.CORES), client, inputs.shuffled_rows(500, 1)
    )


def imaug():
    import cv2
    from imagecorruptions import corrupt

    cv2.setNumThreads(1)
    return lambda image, name: (functools.partial(corrupt, image, 3, name), 1)
