"""Masks as people save them, in folders and in containers."""

import io

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, photo, put, save, tar
from PIL import Image
from support.reading import advice

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")

IDS = np.zeros((32, 48), "u1")
IDS[8:24, :16], IDS[:8, 32:] = 1, 2
SHAPE = (IDS == 1).astype("u1")
COLOURS = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 64]])


def with_masks(root, mask, suffix=".png"):
    for k in range(3):
        save(root / f"images/{k}.jpg", photo(32, 48, k))
        save(root / f"masks/{k}{suffix}", mask)
    return root


@pytest.mark.parametrize(
    ("mask", "suffix", "expected"),
    [
        (IDS, ".png", IDS),
        (np.dstack([IDS] * 3), ".png", IDS),
        (SHAPE * 255, ".png", SHAPE),
        (SHAPE * 255, ".jpg", SHAPE),
        (SHAPE.astype(bool), ".png", SHAPE),
        (np.dstack([SHAPE * 0] * 3 + [SHAPE * 255]), ".png", SHAPE),
        (COLOURS[SHAPE], ".png", SHAPE),
        (IDS.astype("u2") * 300, ".png", IDS.astype("u2") * 300),
    ],
    ids=["ids", "grey_rgb", "white", "jpeg", "one_bit", "alpha", "one_colour", "16_bit"],
)
def test_each_form_gives_class_ids_that_follow_a_flip_and_a_pack(tmp_path, mask, suffix, expected):
    ds = pf.load(with_masks(tmp_path / "set", mask, suffix))
    pf.pack(ds, tmp_path / "pack")
    for source in (ds, pf.load(tmp_path / "pack")):
        batch = pf.Loader(source.map(T.RandomFlip(1)), 3).peek()
        np.testing.assert_array_equal(batch["segmentation"], [expected[:, ::-1]] * 3)


def test_black_and_white_is_decided_once(tmp_path):
    for k in range(60):
        save(tmp_path / f"images/{k:02}.png", photo(32, 48, k))
        save(tmp_path / f"masks/{k:02}.png", SHAPE * (7 if k == 1 else 255))
    with pytest.raises(pf.DataError, match=r"01\.png.*has the value 7.*palette=False"):
        pf.load(tmp_path)[1]
    assert [row["segmentation"].max() for row in pf.load(tmp_path, palette=False)[:2]] == [255, 7]


def test_colours_need_a_table_or_a_palette(tmp_path):
    (seen,) = advice("masks are in colours", with_masks(tmp_path, COLOURS[IDS]))
    assert pf.load(tmp_path, **seen)[0]["segmentation"][[30, 0, 10], [0, 40, 0]].tolist() == [
        0,
        1,
        2,
    ]
    named = dict(zip(["void", "cat", "grass"], map(tuple, COLOURS.tolist()), strict=True))
    table = "name,r,g,b\n" + "".join(f"{k},{r},{g},{b}\n" for k, (r, g, b) in named.items())
    for palette in (COLOURS, named, None):
        put(tmp_path / "class_dict.csv", table) if palette is None else None
        ds = pf.load(tmp_path, palette=palette)
        np.testing.assert_array_equal(ds[0]["segmentation"], IDS)
    assert ds.classes == list(named)
    with pytest.raises(pf.DataError, match=r"colour \(0, 128, 64\), which its palette lacks"):
        pf.load(tmp_path, palette=COLOURS[:2])[0]
    with pytest.raises(pf.ConfigError, match="palette is for masks"):
        pf.load(tmp_path / "images", palette=COLOURS)


def test_a_palette_png_keeps_its_indices(tmp_path):
    mask = Image.fromarray(SHAPE * 255)
    mask.putpalette([k for k in range(256) for _ in range(3)])
    for k in range(3):
        mask.save(with_masks(tmp_path, SHAPE) / f"masks/{k}.png") if k == 0 else None
        mask.save(tmp_path / f"masks/{k}.png")
    np.testing.assert_array_equal(pf.load(tmp_path)[0]["segmentation"], SHAPE * 255)


def test_kaggles_run_lengths_go_down_the_columns(tmp_path):
    def runs(mask):
        edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0, append=0)).reshape(-1, 2)
        return " ".join(f"{start + 1} {stop - start}" for start, stop in edges)

    for name in "ab":
        save(tmp_path / f"train_images/{name}.jpg", photo(32, 48))
    rows = [f"a.jpg,{k},{runs((k == IDS).astype(int))}" for k in (1, 2)] + ["b.jpg,1,"]
    put(tmp_path / "train.csv", "\n".join(["ImageId,ClassId,EncodedPixels", *rows]))
    np.testing.assert_array_equal(pf.load(tmp_path).column("segmentation"), [IDS, IDS * 0])


def in_parquet(path, images, masks):
    def cells(arrays):
        return [{"bytes": encoded(array), "path": None} for array in arrays]

    pq.write_table(pa.table({"image": cells(images), "annotation": cells(masks)}), path)
    return "annotation"


def in_webdataset(path, images, masks):
    fields = {"png": images, "mask.png": masks}
    files = {f"{k}.{name}": encoded(it[k]) for k in range(3) for name, it in fields.items()}
    put(path, tar(files))
    return "mask.png"


def in_npz(path, images, masks):
    np.savez(file := io.BytesIO(), images=images, masks=masks)
    put(path, file.getvalue())
    return "masks"


def in_hdf5(path, images, masks):
    with h5py.File(path, "w") as file:
        file["x"], file["y"] = images, masks
    return "label"


@pytest.mark.parametrize("write", [in_parquet, in_webdataset, in_npz, in_hdf5])
def test_masks_in_containers_have_their_role(tmp_path, write):
    name = write(tmp_path / "set", [photo(32, 48, k) for k in range(3)], [IDS] * 3)
    ds = pf.load(tmp_path / "set")
    assert ds.roles == {name: "mask"}
    np.testing.assert_array_equal(ds.map(T.RandomFlip(1))[2][name], IDS[:, ::-1])


def test_a_streamed_mask_is_read_as_a_local_one(tmp_path):
    in_parquet(tmp_path / "a.parquet", [photo(32, 48, k) for k in range(3)], [SHAPE * 255] * 3)
    for stream in (False, True):
        ds = pf.load(tmp_path / "a.parquet", stream=stream).map(T.RandomFlip(1))
        np.testing.assert_array_equal(ds[1]["annotation"], SHAPE[:, ::-1])


def test_a_second_image_in_parquet_follows_unless_some_rows_lack_it(tmp_path):
    images = [photo(32, 48, k) for k in range(3)]
    cells = [{"bytes": encoded(image), "path": None} for image in images]
    columns = {"image": cells, "conditioning_image": cells, "crop": [None, *cells[1:]]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    ds = pf.load(tmp_path / "a.parquet")
    assert list(ds.spare) == ["crop"]
    row = ds.map(T.RandomFlip(1))[1]
    np.testing.assert_array_equal(row["conditioning_image"], images[1][:, ::-1])


def test_parquet_keeps_depth_and_lays_alpha_on_white(tmp_path):
    deep, clear = IDS.astype("u2") * 3000, np.dstack([IDS * 0] * 3 + [SHAPE * 255])
    for pixels, expected in ((deep, deep), (clear, 255 - SHAPE * 255)):
        pq.write_table(pa.table({"image": [encoded(pixels)]}), tmp_path / "a.parquet")
        np.testing.assert_array_equal(pf.load(tmp_path)[0]["image"][..., 0], expected)
