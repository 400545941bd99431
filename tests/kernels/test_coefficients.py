"""`codec="coefficients"`, and the four Huffman streams that original files are read with."""

import contextlib
import io
import json
import struct

import numpy as np
import pytest
from helpers import ROOT, encoded, noise, pattern, photo, pillow, put
from PIL import Image, ImageOps

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.codecs import image_files

pytestmark = pytest.mark.kernels
CROP = T.RandomResizedCrop(24, scale=(0.01, 1))
SIZES = [(1, 1), (7, 33), (17, 16), (97, 131), (150, 300)]


def source(folder, files):
    return pf.from_arrays(image=pf.files([put(folder / f"{k}", it) for k, it in enumerate(files)]))


def packed(folder, files, **options):
    pf.pack(source(folder, files), folder / "pack", codec="coefficients", **options)
    return pf.load(folder / "pack")


def stored_files(pack):
    files = json.loads((pack / "manifest.json").read_text())["shards"][0]["files"]["image"]
    data, ends = (np.load(pack / files[piece]["name"]) for piece in ("data", "ends"))
    return [part.tobytes() for part in np.split(data, ends[:-1])]


def assert_same(found, wanted, *chains):
    rows = np.arange(3 * len(found)) % len(found)
    for chain in chains or ([], [CROP]):
        for ours, theirs in zip(found[rows].map(chain), wanted[rows].map(chain), strict=True):
            for name in theirs:
                np.testing.assert_array_equal(ours[name], theirs[name])


def jpegs(sampling, **options):
    images = [*(photo(*size) for size in SIZES), noise(70, 90, 3), np.zeros((40, 40, 3), "u1")]
    if sampling == "grey":
        images = [image[..., 0] for image in images]
    else:
        options["subsampling"] = sampling
    return [encoded(it, "JPEG", quality=q, **options) for it in images for q in (30, 100)]


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
def test_the_pixels_are_pillows(tmp_path, sampling, progressive):
    files = jpegs(sampling, progressive=progressive)
    ds = packed(tmp_path, files)
    assert all(file.startswith(b"pixcoef") for file in stored_files(tmp_path / "pack"))
    assert_same(ds, pf.from_arrays(image=[*map(pillow, files)]))
    assert ds.column("size").tolist() == [list(pillow(file).shape[:2]) for file in files]


@pytest.mark.parametrize(
    "options", [{"restart_marker_blocks": 3}, {"restart_marker_rows": 1}, {"optimize": True}, {}]
)
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:0", "grey"])
def test_four_streams_give_pillows_pixels(tmp_path, sampling, options, monkeypatch):
    files = jpegs(sampling, **options)[6:12]
    pf.pack(source(tmp_path, files), tmp_path / "pack", codec="original")
    monkeypatch.setattr(image_files, "decode", None)  # so that nothing is left to Pillow
    assert_same(pf.load(tmp_path / "pack"), pf.from_arrays(image=[*map(pillow, files)]))


def test_it_follows_every_way_of_reading_the_originals(tmp_path):
    files = []
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        files.append(encoded(photo(150, 220, orientation), "JPEG", exif=exif))
    ds, originals = packed(tmp_path, files, shard_rows=3), source(tmp_path, files)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(files[5])))
    np.testing.assert_array_equal(ds[5]["image"], upright)
    views = T.Views(image=[CROP], other=[CROP])
    assert_same(
        ds, originals, [], [views], [T.Resize(16, reduce=True)], [T.Resize(70, reduce=True)]
    )
    assert_same(pf.load(tmp_path / "pack", stream=True), originals, [CROP])
    for options in ({"channels": 1}, {"channels": 4}, {"dtype": "float32"}, {"exif": False}):
        loose = pf.load([tmp_path / f"{k}" for k in range(8)], **options).select("image")
        assert_same(pf.load(tmp_path / "pack", **options), loose, [])
    for format in ("store", "tfrecord"):
        pf.pack(ds, tmp_path / format, format=format)
        assert_same(pf.load(tmp_path / format), originals, [])


def test_other_files_stay_and_options_encode_first(tmp_path):
    cmyk = io.BytesIO()
    Image.fromarray(photo(20, 30)).convert("CMYK").save(cmyk, "JPEG")
    files = [encoded(photo(20, 30)), cmyk.getvalue(), encoded(photo(90, 60), "JPEG")]
    assert_same(packed(tmp_path, files), source(tmp_path, files))
    assert stored_files(tmp_path / "pack")[:2] == files[:2]
    pf.pack(source(tmp_path, files), tmp_path / "jpeg", codec="jpeg", max_side=40)
    assert_same(packed(tmp_path, files, max_side=40, overwrite=True), pf.load(tmp_path / "jpeg"))
    with pytest.raises(pf.ConfigError, match="quality=90"):
        pf.pack(pf.from_arrays(image=noise(2, 8, 8, 3)), tmp_path / "no", codec="coefficients")


def read_by_the_manual(file):
    """The luma plane of a coefficient file, from docs/reference/store.md alone."""
    height, width, components, tall, wide, _ = struct.unpack_from(">HH4B", file, 8)
    down, across = -(-height // (8 * tall)), -(-width // (8 * wide))
    counts = [-(-down * across * each // 8) for each in (tall * wide, 1, 1)[:components]]
    lengths = np.frombuffer(file, ">u2", sum(counts), 16 + 64 * components).astype(int)
    starts = 16 + 64 * components + 2 * sum(counts) + np.cumsum(lengths) - lengths
    blocks = np.zeros((counts[0], 8, 64))
    for group, at in zip(blocks, starts.tolist(), strict=False):
        pairs = [p for p in range(32) if int.from_bytes(file[at : at + 4], "little") >> p & 1]
        widths, at = file[at + 4 : at + 4 + len(pairs)], at + 4 + len(pairs)
        for pair, both in zip(pairs, widths, strict=True):
            for frequency, bits in ((2 * pair, both % 16), (2 * pair + 1, both // 16)):
                run, at = int.from_bytes(file[at : at + bits], "little"), at + bits
                values = np.array([run >> k * bits & (1 << bits) - 1 for k in range(8)])
                group[:, frequency] = values - (2 * values >> bits << bits)
    zigzag = sorted(
        range(64), key=lambda k: (k // 8 + k % 8, k // 8 * (-1) ** (k // 8 + k % 8 + 1))
    )
    blocks[..., zigzag] *= np.frombuffer(file, "u1", 64, 16)
    waves = np.cos((2 * np.arange(8)[:, None] + 1) * np.arange(8) * np.pi / 16) / 2
    waves[:, 0] /= np.sqrt(2)
    pixels = waves @ blocks.reshape(-1, 8, 8)[: down * across * tall * wide] @ waves.T + 128
    plane = pixels.reshape(down, across, tall, wide, 8, 8).transpose(0, 2, 4, 1, 3, 5)
    return plane.reshape(down * tall * 8, -1)[:height, :width].clip(0, 255)


@pytest.mark.parametrize("sampling", ["4:2:0", "4:2:2", "grey"])
def test_the_manual_specifies_the_format(tmp_path, sampling):
    packed(tmp_path, files := jpegs(sampling))
    for jpeg, file in zip(files, stored_files(tmp_path / "pack"), strict=True):
        image = Image.open(io.BytesIO(jpeg))
        image.draft("L", image.size)  # libjpeg then gives the luma plane itself
        np.testing.assert_allclose(read_by_the_manual(file), np.asarray(image), atol=1)


def test_a_damaged_file_gives_pixels_or_an_error(tmp_path):
    packed(tmp_path, jpegs("4:2:0")[2:8] + jpegs("grey")[2:4])
    rng, damaged = np.random.default_rng(0), []
    for file in stored_files(tmp_path / "pack") * 60:
        data = np.frombuffer(file, "u1").copy()
        places = rng.integers(8, min(len(data), rng.choice([16, 300, len(data)])), 3)
        data[places] = rng.integers(256, size=3)
        damaged.append(data[: rng.choice([len(data)] * 5 + [rng.integers(8, len(data))])].tobytes())
    ds, survived = source(tmp_path / "damaged", damaged), 0
    for view in (ds, ds.map(CROP), ds.map(T.Resize(4, reduce=True))):
        for row in range(len(ds)):
            with contextlib.suppress(pf.DataError):
                survived += view[row]["image"].ndim == 3
    assert 0 < survived < 3 * len(ds)
    with pytest.raises(pf.DataError, match=r"row 0.*coefficients are damaged"):
        source(tmp_path / "cut", [stored_files(tmp_path / "pack")[0][:-1]])[0]


def test_a_store_of_version_3_opens():
    folder = ROOT / "tests/fixtures/version3"
    wanted = pillow(folder / "original.jpg")
    assert np.abs(wanted.astype(int) - pattern(20, 28, 3)).mean() < 40
    np.testing.assert_array_equal(pf.load(folder / "store")[0]["image"], wanted)


def test_exif_after_the_frame_header_still_turns_the_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    file, block = encoded(photo(40, 60), "JPEG"), exif.tobytes()
    scan, segment = file.index(b"\xff\xda"), b"\xff\xe1" + (len(block) + 2).to_bytes(2, "big")
    path = put(tmp_path / "a.jpg", file[:scan] + segment + block + file[scan:])
    ds = pf.from_arrays(image=pf.files([path]))
    pf.pack(ds, tmp_path / "pack", codec="coefficients")
    wanted = ImageOps.exif_transpose(Image.open(path))
    np.testing.assert_array_equal(pf.load(tmp_path / "pack")[0]["image"], wanted)
    assert ds.column("size").tolist() == [[60, 40]]


def test_small_jpegs_that_the_cache_holds_decoded_are_packed_from_their_files(tmp_path):
    for k in range(6):
        put(tmp_path / f"in/{k % 2}/{k}.jpg", encoded(photo(32, 32, k), "JPEG"))
    ds = pf.load(tmp_path / "in")
    pf.pack(ds, tmp_path / "pack", codec="coefficients")
    np.testing.assert_array_equal(pf.load(tmp_path / "pack").read()["image"], ds.read()["image"])
    assert '"version": 3' in (tmp_path / "pack" / "manifest.json").read_text()
