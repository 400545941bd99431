"""Damaged files give only pixfeed's own errors. PIXFEED_FUZZ=5000 runs longer, and unseeded."""

import contextlib
import functools
import gzip
import io
import itertools
import os
import pickle
import shutil
import sqlite3
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path

import msgpack
import numpy as np
import pytest
from helpers import apply, encoded, idx, noise, photo, put, python, tar
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.codecs import image_files, tfrecords

pytestmark = [pytest.mark.slow, pytest.mark.kernels, pytest.mark.filterwarnings("ignore")]
ROUNDS = int(os.environ.get("PIXFEED_FUZZ", 0))
X, PNG = noise(3, 4, 5, 3), encoded(noise(4, 5, 3))
COUNTER = itertools.count()

edits = st.lists(
    st.tuples(
        st.integers(0, 2**16) | st.integers(0, 200),
        st.binary(max_size=4)
        | st.sampled_from([b"\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"9999999999", b"-"]),
        st.sampled_from([None, None, None, 0, 9, 10**6]),
    ),
    min_size=1,
    max_size=3,
)


def fuzz(rounds):
    return settings(
        max_examples=ROUNDS or rounds,
        derandomize=not ROUNDS,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def damaged(data, changes):
    """Each change overwrites, inserts, deletes or truncates."""
    data = bytearray(data)
    for at, new, removed in changes:
        at %= len(data) + 1
        data[at : at + (len(new) if removed is None else removed)] = new
    return bytes(data)


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/0.png", PNG)


@functools.cache
def samples():
    """For each parser: the files of a folder, of which the first is damaged, and load's options."""
    example = tfrecords.make_example({"image": PNG, "label": np.array(1)})
    with tempfile.TemporaryDirectory() as folder:
        pf.pack(
            pf.from_arrays(image=X, label=[0, 1, 2], note=list("abc")), f"{folder}/s", codec="jpeg"
        )
        store = {path.name: path.read_bytes() for path in Path(folder, "s").iterdir()}
    info = b'{"name": "a", "splits": [{"name": "train", "shardLengths": ["1"]}]}'
    features = b'{"image": {"image": {"dtype": "uint8"}}, "label": {"classLabel": {}}}'
    features = b'{"featuresDict": {"features": %s}}' % features
    tfds = {
        "dataset_info.json": info,
        "features.json": features,
        "a-train.tfrecord-00000-of-00001": tfrecords.frame(example),
    }
    return {
        "idx": {"images": idx(X)},
        "gzip": {"images.gz": gzip.compress(idx(X))},
        "npy": {"x.npy": written(lambda file: np.save(file, X))},
        "npz": {"a.npz": written(lambda file: np.savez(file, x=X, y=[0, 1, 2]))},
        "deflated npz": {
            "a.npz": written(lambda file: np.savez_compressed(file, x=X, y=[0, 1, 2]))
        },
        "mat": {"a_32x32.mat": written(lambda file: savemat(file, {"X": X.T, "y": [1, 2, 3]}))},
        "pickle": {
            "test_batch": pickle.dumps({"labels": [1], "data": np.zeros((1, 3072), "u1")}, 2)
        },
        "tar": {"a.tar": tar({"a.tar": tar({"0.png": PNG})[:2048]})[:3584]},
        "zip": {"a.zip": written(zipped)},
        "webdataset": {"a.tar": tar({"0.cls": b"1", "0.png": PNG})[:3072]},
        "tfrecord": {"a.tfrecord": tfrecords.frame(example) * 2},
        "example": {"a.tfrecord": example},
        "csv": {"labels.csv": b'file,label,split\n"0.png",1,train\n0.png,2,train\n', "0.png": PNG},
        "celeba": {
            "list_attr_celeba.txt": b"1\nA B\n0.png 1 -1\n",
            "list_eval_partition.txt": b"0.png 0",
            "img_align_celeba/0.png": PNG,
        },
        "tfds info": tfds,
        "tfds features": {"features.json": features} | tfds,
        "manifest": {"manifest.json": b""} | store,
        "offsets": {"image.ends-00000.npy": b""} | store,
    }


@pytest.mark.parametrize(
    "kind",
    [
        "idx",
        "gzip",
        "npy",
        "npz",
        "deflated npz",
        "mat",
        "pickle",
        "tar",
        "zip",
        "webdataset",
        "tfrecord",
        "example",
        "csv",
        "celeba",
        "tfds info",
        "tfds features",
        "manifest",
        "offsets",
    ],
)
@fuzz(60)
@given(changes=edits)
def test_formats(tmp_path, kind, changes):
    def read(changes):
        folder = tmp_path / str(next(COUNTER))
        for number, (name, data) in enumerate(samples()[kind].items()):
            data = data if number else damaged(data, changes)
            put(folder / name, tfrecords.frame(data) if kind == "example" else data)
        try:
            return len(list(pf.load(folder, pf.splits(folder)[0])[:5]))
        finally:
            shutil.rmtree(folder)

    if not (tmp_path / "sound").exists():
        assert read([]) > 0
        (tmp_path / "sound").touch()
    try:
        read(changes)
    except pf.PixfeedError as error:
        assert str(tmp_path) in str(error)


def test_a_zip_member_with_no_name_is_passed_over(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.png", "NONE"):
            archive.writestr(name, PNG)
    path = put(tmp_path / "a.zip", (tmp_path / "a.zip").read_bytes().replace(b"NONE", bytes(4)))
    assert len(pf.load(path)) == 1


@functools.cache
def jpeg(kind):
    exif = Image.Exif()
    exif[0x0112] = 1
    if kind in ("PNG", "WEBP"):
        return encoded(photo(100, 130), kind)
    if kind in ("progressive", "turned", "indexed"):
        exif[0x0112], quality = (6 if kind == "turned" else 1), (98 if kind == "indexed" else 60)
        pixels = photo(100, 130) // 2 + noise(100, 130, 3) // (4 if kind == "indexed" else 32)
        return encoded(
            pixels, "JPEG", quality=quality, exif=exif, progressive=kind == "progressive"
        )
    if kind == "tiled":
        return image_files.encode_tiled(photo(100, 130), 30)
    options = {"restart_marker_blocks": 2} if kind == "4:2:2" else {"optimize": True, "exif": exif}
    return encoded(photo(100, 130), "JPEG", quality=30, subsampling=kind, **options)


@pytest.mark.parametrize(
    "kind", ["tiled", "4:4:4", "4:2:2", "progressive", "turned", "indexed", "PNG", "WEBP"]
)
@fuzz(400)
@given(changes=edits)
def test_image_files(tmp_path, kind, changes):
    path = put(tmp_path / "a.jpg", damaged(jpeg(kind), changes))
    ds = pf.from_arrays(image=pf.files([path] * 3))
    crop = T.RandomResizedCrop(20, scale=(0.01, 1))
    try:
        whole = ds[0]["image"]
    except pf.DataError:
        with pytest.raises(pf.DataError):  # then Pillow, by itself, cannot read it either
            image_files.decode(path.read_bytes())
        with contextlib.suppress(pf.DataError):  # a crop may lie above the damage
            assert ds.map(crop).column("image").shape == (3, 20, 20, 3)
        return
    np.testing.assert_array_equal(whole, image_files.decode(path.read_bytes()))
    crops = ds.map(crop).column("image")
    if kind != "tiled":  # a tile's own index may lead past damage that stops a whole decoding
        np.testing.assert_array_equal(crops, apply(np.stack([whole] * 3), crop))


@fuzz(60)
@given(changes=edits)
def test_client_blobs(tmp_path, changes):
    array = msgpack.ExtType(1, msgpack.packb([X.shape, "uint8", X.tobytes()]))
    path = tmp_path / f"{next(COUNTER)}.sqlite"
    with sqlite3.connect(path) as db:
        db.execute("CREATE TABLE federated_data (client_id, data, num_examples)")
        db.execute(
            "INSERT INTO federated_data VALUES ('0', ?, 3)",
            [zlib.compress(damaged(msgpack.packb({"image": array}), changes))],
        )
    db.close()
    try:
        assert len(list(pf.federated.load(path)["0"])) == 3
    except pf.PixfeedError as error:
        assert path.name in str(error)


def test_limits_refuse_under_a_memory_cap(tmp_path):
    at = jpeg("4:4:4").index(b"\xff\xc0") + 5
    put(tmp_path / "pixels.jpg", damaged(jpeg("4:4:4"), [(at, b"\xff\xd0\xff\xd0", None)]))
    length = struct.pack("<Q", 1 << 31)
    os.truncate(
        put(tmp_path / "record.tfrecord", length + struct.pack("<I", tfrecords.masked_crc(length))),
        1 << 32,
    )
    header = struct.pack(">4B3I", 0, 0, 8, 3, 1 << 20, 32, 32)
    put(tmp_path / "expansion.gz", gzip.compress(header) + gzip.compress(bytes(1 << 24)) * 64)
    code = """
        import resource, glob
        pf.load("shapes")[0]
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        for path in sorted(glob.glob(sys.argv[1] + "/*")):
            try:
                pf.load(path)[0]
            except pf.DataError as error:
                print(os.path.basename(path) in str(error) and "limit" in str(error))
    """
    assert (
        python(code, tmp_path, OPENBLAS_NUM_THREADS="1", PIXFEED_MAX_EXPANSION="100").split()
        == ["True"] * 3
    )
