"""The effect of the rarer arguments of datasets, readers, the catalogue and studies."""

import hashlib
import types

import google_crc32c
import numpy as np
import pytest
from helpers import (
    column,
    distance,
    encoded,
    idx,
    noise,
    photo,
    pillow,
    put,
    save,
    write_clients,
    write_mnist,
    write_records,
)
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.catalog import Entry, File, Layout
from pixfeed.formats.containers.text_files import text_of
from pixfeed.recipes import dsprites, federated_cifar100, uncertainty, vtab

X = noise(4, 8, 8, 3)


@pytest.fixture
def register(monkeypatch):
    """Adds an entry to the catalogue for one test."""
    from pixfeed.catalog import entry

    return lambda it: monkeypatch.setitem(entry._table(), it.name, it)


def test_tfds_order_hashes_the_keys_given(ds):
    keys = [f"{k}.jpg" for k in range(50)]
    expected = sorted(range(50), key=lambda k: hashlib.md5(f"test{keys[k]}".encode()).digest())
    assert ds.in_tfds_order("test", keys=keys).indices.tolist() == expected


def test_a_small_alpha_blends_little_and_a_large_one_evenly():
    ds = pf.from_arrays(image=np.repeat(np.uint8([0, 200] * 16), 48).reshape(32, 4, 4, 3))
    little, evenly = (pf.blend(ds, 1, alpha=it, seed=0).column("image") for it in (1e-4, 1e5))
    assert set(np.unique(little)) <= {0, 1, 199, 200}
    assert {99, 100} & set(np.unique(evenly)) and np.abs((evenly + 50) % 100 - 50.0).max() <= 2


def test_buckets_resize_with_the_filter_given(tmp_path):
    save(tmp_path / "a/0.png", X[0])
    batch = pf.Loader(pf.bucketed(pf.load(tmp_path), [(16, 16)], filter="nearest"), 1).peek()
    assert distance(batch["image"][0], X[0].repeat(2, 0).repeat(2, 1)) == 0


def test_files_can_be_read_as_bytes_or_as_grey(tmp_path):
    deep = save(tmp_path / "deep.png", X[0, ..., 0].astype(np.uint16) * 257)
    image = pf.from_arrays(image=pf.files([deep], channels=1, dtype="uint8"))[0]["image"]
    assert image.dtype == np.uint8 and distance(image, X[0, ..., :1]) == 0


def test_an_indexable_source_can_be_read_as_grey():
    picture = Image.fromarray(X[0])
    image = pf.from_indexable([(picture, 0)], channels=1)[0]["image"]
    assert distance(image[..., 0], picture.convert("L")) == 0 and image.shape[2] == 1


def test_a_sheet_has_the_columns_and_class_names_given():
    batch, names = {"image": X, "label": np.arange(4)}, ["ant", "bee", "cat", "dog"]
    wide, square = (pf.show(batch, columns=columns, size=50) for columns in (4, 2))
    assert (wide.width // 50, square.width // 50) == (4, 2) and square.height > wide.height
    named = pf.show(batch, classes=names)
    assert distance(named, pf.show(pf.from_arrays(**batch).with_classes(names))) == 0
    assert distance(named, pf.show(batch)) > 0


def test_label_offset_is_taken_from_each_label(tmp_path):
    rows = [{"image": encoded(X[0]), "label": label} for label in (3, 5)]
    path = write_records(tmp_path / "a.tfrecord", rows)
    assert pf.load(path, label_offset=2).column("label").tolist() == [1, 3]


def test_file_column_chooses_among_columns_of_paths(tmp_path):
    for k in range(2):
        save(tmp_path / f"{k}.png", X[k])
    table = put(tmp_path / "a.csv", "before,after,label\n0.png,1.png,cat\n")
    for k, name in enumerate(["before", "after"]):
        assert distance(pf.load(table, file_column=name)[0]["image"], X[k]) == 0


@pytest.mark.parametrize(("format", "corners"), [("xyxy", [1, 2, 4, 5]), ("xywh", [1, 2, 5, 7])])
def test_boxes_are_read_from_the_columns_and_in_the_format_given(tmp_path, format, corners):
    save(tmp_path / "0.png", X[0])
    table = put(tmp_path / "a.csv", "file,label,d,c,b,a\n0.png,cat,5,4,2,1\n")
    ds = pf.load(table, box_columns=["a", "b", "c", "d"], box_format=format)
    assert ds[0]["boxes"].tolist() == [corners]


def test_a_published_layout_is_chosen_by_its_dataset(tmp_path):
    for name, labels in (("letters", [1, 26]), ("digits", [3, 4])):
        put(tmp_path / f"emnist-{name}-test-images-idx3-ubyte", idx(noise(2, 28, 28)))
        put(tmp_path / f"emnist-{name}-test-labels-idx1-ubyte", idx(np.uint8(labels)))
    for name, labels in (("letters", [0, 25]), ("digits", [3, 4])):  # letters count from 1
        ds = pf.load(tmp_path, "test", format="published", dataset=f"emnist/{name}")
        assert ds.column("label").tolist() == labels


@pytest.mark.parametrize("count", [1, 3])
def test_a_client_has_as_many_classes_as_shards_of_one_class(count):
    ds = pf.from_arrays(label=np.arange(8 * count) // 2, image=noise(8 * count, 2, 2, 1))
    clients = pf.federated.partition(ds, "shards", clients=4, shards_per_client=count)
    assert np.count_nonzero(clients.label_counts(), axis=1).tolist() == [count] * 4


def test_pachinko_picks_a_coarse_class_and_then_by_beta_its_fine_ones():
    labels = np.arange(800) % 4
    ds = pf.from_arrays(image=noise(800, 1, 1, 1), label=labels, parity=labels % 2)
    options = {"clients": 4, "size": 30, "coarse": "parity", "alpha": 1e-4}
    even, skewed = (
        pf.federated.partition(ds, "pachinko", beta=beta, **options).label_counts() > 0
        for beta in (1e4, 1e-4)
    )
    assert {tuple(np.flatnonzero(held)) for held in even} <= {(0, 2), (1, 3)}
    assert skewed.sum(axis=1).tolist() == [1] * 4


def test_a_source_and_its_members_read_text_in_the_encoding_given(tmp_path):
    path = put(tmp_path / "a.txt", "é".encode("cp437"))
    members = [pf.formats.Member.of(path, encoding="cp437")]
    members += pf.formats.Source.at(tmp_path, encoding="cp437").files
    assert [text_of(member) for member in members] == ["é", "é"]


def test_an_entry_gives_its_reader_options_and_its_dataset_a_description(register, tmp_path):
    about = {"description": "Dots.", "version": "2", "homepage": "here", "citation": "Us, 2020"}
    register(Entry("dots", {"train": ["d"]}, format="raw", options={"shape": (8, 8, 3)}, **about))
    put(tmp_path / "d", X.tobytes())
    ds = pf.load("dots", "train", data_dir=tmp_path)
    assert distance(ds.column("image"), X) == 0
    assert {name: getattr(ds.info, name) for name in about} == about


def test_an_entry_is_found_in_its_folders_and_other_layouts(register, tmp_path):
    layouts = [Layout("numpy", {"train": ["other.npy"]})]
    register(Entry("dots", {"train": ["dots.npz"]}, folders=["inner"], layouts=layouts))
    (tmp_path / "inner").mkdir()
    np.save(tmp_path / "inner/other.npy", X)
    assert distance(pf.load("dots", "train", data_dir=tmp_path).column("image"), X) == 0


def test_an_entry_is_found_under_its_tfds_name(register, tmp_path):
    put(tmp_path / "spots/1.0.0/dataset_info.json", "{}")
    for name, is_held in (("spots", True), (None, False)):
        register(Entry("dots", {"train": ["dots.npz"]}, tfds=name))
        assert pf.catalog.holds("dots", "train", tmp_path) == is_held


def test_a_manual_entry_says_how_to_get_it(register, tmp_path):
    register(Entry("dots", {"train": ["dots.npz"]}, manual="Ask the authors"))
    with pytest.raises(pf.DataError, match="Ask the authors, and put them there"):
        pf.load("dots", "train", data_dir=tmp_path)


def test_an_entrys_optional_files_come_from_a_server_too(register, server, home):
    np.save(server.root / "dots.npy", X)
    for name in ("wanted.txt", "unwanted.txt"):
        put(server.root / name, name)
    register(Entry("dots", {"train": ["dots.npy"]}, optional=["wanted.txt", "absent.txt"]))
    assert len(pf.load("dots", "train", data_dir=server.url)) == 4
    assert [path.name for path in home.rglob("*wanted.txt")] == ["wanted.txt"]


def test_an_entry_with_its_own_classes_lists_those_that_it_has(register, tmp_path):
    for name in "bd":
        save(tmp_path / f"all/{name}/0.png", X[0])
    register(Entry("dots", {"test": ["all"]}, classes=list("abcd"), own_classes=True))
    ds = pf.load("dots", "test", data_dir=tmp_path)
    assert ds.column("label").tolist() == list(ds.info.category_ids) == [1, 3]


@pytest.mark.parametrize(
    "known",
    [{"md5": hashlib.md5(b"good").hexdigest()}, {"crc32c": f"{google_crc32c.value(b'good'):08x}"}],
)
def test_a_file_in_a_data_dir_is_checked_by_its_checksum(register, tmp_path, known):
    register(Entry("dots", {"train": ["a"]}, {"a": File(**known)}))
    for data, is_wrong in ((b"good", False), (b"evil", True)):
        put(tmp_path / "a", data)
        ((path, verdict),) = pf.catalog.verify("dots", data_dir=tmp_path)
        assert (path, "instead of" in verdict) == (tmp_path / "a", is_wrong)


def test_a_suite_and_its_files_take_a_family_and_a_jpeg_save(tmp_path):
    image = photo(16, 16)
    ds, mean = pf.from_arrays(image=image[None], label=[0]), image.mean(axis=(0, 1))
    chosen = {"types": ["contrast"], "severities": [1], "family": "imagenet"}
    plain = pf.shift.suite(ds, **chosen, jpeg=False)["contrast_1"][0]["image"]
    assert distance(plain, (image - mean) * 0.4 + mean) <= 1
    saved = pf.shift.suite(ds, **chosen, jpeg=True)["contrast_1"][0]["image"]
    assert distance(saved, pillow(encoded(plain, "JPEG", quality=85))) == 0
    pf.shift.write(ds, tmp_path / "c", **chosen, jpeg=False)
    assert distance(pf.load(tmp_path / "c", "contrast_1")[0]["image"], plain) == 0


def test_a_suite_reads_stored_sets_from_a_data_dir(tmp_path):
    stored = noise(10, 32, 32, 3)
    np.save(tmp_path / "fog.npy", stored)
    np.save(tmp_path / "labels.npy", np.arange(10) % 2)
    ds = pf.from_arrays(image=stored[:2], label=[0, 1])
    sets = pf.shift.suite(ds, types=["fog"], severities=[3], stored="cifar10_c", data_dir=tmp_path)
    assert distance(sets["fog_3"].column("image"), stored[4:6]) == 0


@pytest.fixture
def report(ds):
    """Always 60% sure of class 0, which a fifth of the rows have."""
    return pf.shift.evaluate(
        lambda images: np.tile([0.6, 0.1, 0.1, 0.1, 0.1], (len(images), 1)),
        pf.shift.suite(ds, types=[], rolls=[1, 2]),
        keep_probabilities=True,
    )


def test_an_intervals_seed_fixes_its_resamples(report):
    found = [report.interval("clean", resamples=10, seed=seed) for seed in (1, 1, 2)]
    assert found[0] == found[1] != found[2] and all(low < 0.2 < high for low, high in found)


def test_plots_draw_the_sets_that_are_named(report, tmp_path):
    figures = [
        report.plot_entropy(path=tmp_path / "entropy.svg", sets=["roll_2"]),
        report.plot_confidence(path=tmp_path / "confidence.svg", sets=["roll_2"]),
        report.plot_risk_coverage(sets=["roll_2"]),
        report.plot_reliability(sets=["roll_2"]),
        pf.shift.compare({"": report}, kind="reliability", sets=["roll_2"]),
    ]
    for figure in figures:
        assert [text.get_text() for text in figure.axes[-1].get_legend().texts] == ["roll_2"]
    assert distance(figures[-1].axes[0].lines[-1].get_xydata(), [[0.6, 0.2]]) < 1e-6
    assert ["<svg" in path.read_text() for path in tmp_path.glob("*.svg")] == [True, True]


@pytest.mark.parametrize("cut", [pf.federated.batches, pf.federated.shuffle_repeat_batches])
def test_a_clients_short_last_batch_can_be_dropped(ds, cut):
    assert [len(batch["label"]) for batch in cut(ds, 20, drop_remainder=True)] == [20, 20]
    assert len(list(cut(ds, 20))) == 3


def test_the_seed_of_padded_batches_fixes_their_flips(ds):
    flipped, images = ds.map(T.RandomFlip()), ds.column("image")
    made = [column(pf.federated.padded_batches(flipped, 25, seed=k), "image") for k in (1, 1, 2)]
    assert distance(made[0], made[1]) == 0 < distance(made[0], made[2])
    assert ((made[2] == images) | (made[2] == images[:, :, ::-1])).all()


def test_a_client_dataset_takes_a_preprocessor_and_hparams():
    client = pf.federated.ClientDataset(
        {"x": np.arange(5)}, preprocessor=lambda batch: {"x": batch["x"] * 2}
    )
    hparams = types.SimpleNamespace(batch_size=4, drop_remainder=True, num_batch_size_buckets=2)
    assert [it["x"].tolist() for it in client.batch(hparams=hparams)] == [[0, 2, 4, 6]]
    assert [it["x"].tolist() for it in client.padded_batch(hparams=hparams)][1] == [8, 0]


def test_a_federated_split_is_read_from_its_cache_dir(tmp_path):
    (name,) = pf.catalog.get("fed_cifar100").splits["test"]
    client = {"image": noise(2, 32, 32, 3), "label": np.array([7, 9])}
    write_clients(tmp_path / name.removesuffix(".lzma"), {b"a": client})
    ((_, found),) = federated_cifar100.load_split("test", cache_dir=tmp_path).clients()
    assert found.all_examples()["label"].tolist() == [7, 9]


def test_dsprites_is_shuffled_by_its_seed_and_only_training_is_transformed(tmp_path):
    images, factors = noise(10, 64, 64) % 2, np.zeros((10, 6), int)
    path = tmp_path / "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
    np.savez(path, imgs=images, latents_classes=factors, latents_values=factors)
    train, _, test = dsprites.vtab(seed=5, train_transform=np.flipud, data_dir=tmp_path)
    expected = images[np.random.default_rng(5).permutation(10)] * 255
    assert distance(train.column("image")[..., 0], expected[:8, ::-1]) == 0
    assert distance(test.column("image")[..., 0], expected[9:]) == 0


def test_fake_data_needs_no_files():
    config = uncertainty.DataConfig("test")
    images = uncertainty.build_mnist(config, fake_data=True).column("image")
    assert distance(images, np.random.RandomState(0).rand(99, 28, 28, 1)) < 1e-6
    images, _ = uncertainty.build_imagenet(config, 1, fake_data=True).peek()
    assert distance(images, np.random.RandomState(0).rand(1, 224, 224, 3)) < 1e-6


def test_mnist_is_not_augmented_even_in_training(tmp_path):
    images, _ = write_mnist(tmp_path)["train"]
    ds = uncertainty.build_mnist(
        uncertainty.DataConfig("train"), is_training=True, data_dir=tmp_path
    )
    assert distance(ds.column("image")[..., 0], images[:50] / 255) < 1e-6


def test_a_vtab_task_has_its_own_cuts_keys_and_labels(monkeypatch, tmp_path):
    write_mnist(tmp_path)
    task = vtab.Task(
        "mnist",
        "natural",
        12,
        cuts=vtab.TASKS["cifar"].cuts,
        keys=lambda ds, split: [f"k{k}" for k in range(len(ds))],
        labels=lambda ds: np.arange(len(ds)),
    )
    monkeypatch.setitem(vtab.TASKS, "digits", task)
    expected = sorted(range(12), key=lambda k: hashlib.md5(f"testk{k}".encode()).digest())
    assert vtab.load("digits", "test", tmp_path).column("label").tolist() == expected
