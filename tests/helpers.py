"""Makes test images and files, with each format's own library wherever it has one."""

import contextlib
import gzip
import io
import os
import sqlite3
import struct
import subprocess
import sys
import tarfile
import textwrap
import zlib
from pathlib import Path

import google_crc32c
import msgpack
import numpy as np
from PIL import Image

import pixfeed as pf

ROOT = Path(__file__).parents[1]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def pattern(*shape, seed=0):
    """Grainy ramps from integer arithmetic alone, so no library's version can change them."""
    places = np.indices(shape)
    ramps = sum(axis * (3 + 4 * k + seed) for k, axis in enumerate(places))
    grain = (np.arange(ramps.size).reshape(shape) + seed) * 2654435761 >> 13
    return ((ramps + grain % 48) % 256).astype(np.uint8)


def photo(height, width, seed=0):
    """Smooth shapes with some grain, which compress as photographs do."""
    smooth = Image.fromarray(noise(5, 6, 3, seed=seed)).resize((width, height), Image.BICUBIC)
    grain = np.random.default_rng(seed).normal(0, 9, (height, width, 3))
    return (np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8)


def picture(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    picture(pixels).save(file, kind, **options)
    return file.getvalue()


def pillow(file):
    file = io.BytesIO(file) if isinstance(file, bytes) else file
    with Image.open(file) as image:
        return np.asarray(image.convert("RGB"))


def laid_on(file, colour="white"):
    with Image.open(io.BytesIO(file)) as image:
        ground = Image.new("RGBA", image.size, colour)
        return np.asarray(Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB"))


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def save(path, pixels, kind=None, **options):
    return put(
        path, encoded(pixels, kind or ("PNG" if path.suffix == ".png" else "JPEG"), **options)
    )


def tar(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, train=60, test=12, make=noise):
    data = {}
    for split, prefix, rows in (("train", "train", train), ("test", "t10k", test)):
        data[split] = make(rows, 28, 28, seed=rows), (np.arange(rows) % 10).astype(np.uint8)
        put(folder / f"{prefix}-images-idx3-ubyte.gz", gzip.compress(idx(data[split][0])))
        put(folder / f"{prefix}-labels-idx1-ubyte.gz", gzip.compress(idx(data[split][1])))
    return data


def write_cifar(folder, rows=10, make=noise):
    """Five training batches and a test batch, as the rows of one array."""
    images, labels = make(6 * rows, 32, 32, 3), np.arange(6 * rows) * 7 % 10
    records = np.c_[labels.astype(np.uint8), images.transpose(0, 3, 1, 2).reshape(-1, 3072)]
    for k, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        put(folder / "cifar-10-batches-bin" / f"{name}.bin", records[k * rows :][:rows].tobytes())
    return images, labels


def _varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def tf_example(values):
    """A serialised tf.Example, from protobuf's wire format. The interop tests check it."""
    entries = b""
    for key, value in values.items():
        items = [value] if isinstance(value, bytes) else np.ravel(np.array(value, object)).tolist()
        if items and isinstance(items[0], bytes):
            feature = _field(1, b"".join(_field(1, item) for item in items))
        elif items and isinstance(items[0], float):
            feature = _field(2, _field(1, np.array(items, "<f4").tobytes()))
        else:
            feature = _field(3, _field(1, b"".join(_varint(int(item)) for item in items)))
        entries += _field(1, _field(1, key.encode()) + _field(2, feature))
    return _field(1, entries)


def write_records(path, examples, compression=""):
    def crc(data):
        value = google_crc32c.value(data)
        return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    data = b""
    for payload in map(tf_example, examples):
        length = struct.pack("<Q", len(payload))
        data += length + crc(length) + payload + crc(payload)
    return put(path, {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}[compression](data))


def write_clients(path, clients):
    """An SQLite file in FedJAX's schema, from {id: {feature: array}}."""

    def packed(array):
        fields = [array.shape, array.dtype.name, array.tobytes()]
        return msgpack.ExtType(1, msgpack.packb(fields))

    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE federated_data (client_id, data, num_examples)")
        for client, features in clients.items():
            blob = zlib.compress(msgpack.packb({k: packed(v) for k, v in features.items()}))
            rows = len(next(iter(features.values())))
            database.execute("INSERT INTO federated_data VALUES (?, ?, ?)", (client, blob, rows))
    return path


def apply(images, *transforms, seed=0):
    return pf.from_arrays(image=images).map(*transforms, seed=seed).column("image")


def distance(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, np.float64) - np.asarray(second, np.float64)).max()


def same_batches(first, second):
    first, second = list(first), list(second)
    assert len(first) == len(second)
    for a, b in zip(first, second, strict=True):
        assert a.keys() == b.keys()
        for name in a:
            pairs = zip(a[name], b[name], strict=True) if isinstance(a[name], list) else None
            for own, other in pairs or [(a[name], b[name])]:
                np.testing.assert_array_equal(own, other)


def column(batches, name):
    return np.concatenate([np.asarray(batch[name]) for batch in batches])


def start(code, *arguments, **environment):
    """A child Python, with pixfeed, its transforms and NumPy imported."""
    head = "import os, sys, numpy as np, pixfeed as pf\nfrom pixfeed import transforms as T\n"
    command = [sys.executable, "-c", head + textwrap.dedent(code), *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=pipe, stderr=pipe, text=True
    )


def finish(process):
    try:
        out, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, errors[-3000:]
    return out.strip()


def python(code, *arguments, **environment):
    return finish(start(code, *arguments, **environment))
