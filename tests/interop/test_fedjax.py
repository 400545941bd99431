"""Databases that FedJAX and TensorFlow wrote, and the adapter beside FedJAX itself."""

import functools
import itertools
import lzma
import sqlite3

import numpy as np
import pytest
from helpers import distance, noise, put, same_batches, write_clients

import pixfeed as pf
from pixfeed import federated
from pixfeed.recipes import federated_cifar100 as recipe

SIZES = {"0": 7, "1": 20, "10": 1, "2": 13}


@pytest.fixture
def database(tmp_path):
    from fedjax.core.sqlite_federated_data import SQLiteFederatedDataBuilder

    for split in recipe.SPLITS:
        with SQLiteFederatedDataBuilder(
            str(tmp_path / f"federated_cifar100_{split}.sqlite")
        ) as builder:
            builder.add_many(
                (
                    client,
                    {
                        "image": noise(n, 32, 32, 3, seed=n) // (1 + n % 4 * 3),
                        "label": np.arange(n),
                        "coarse_label": np.arange(n) // 5,
                    },
                )
                for client, n in SIZES.items()
            )
    return tmp_path / "federated_cifar100_train.sqlite"


def theirs(path):
    from fedjax.core.sqlite_federated_data import SQLiteFederatedData

    return SQLiteFederatedData.new(str(path))


def same_as_fedjax(ours, path):
    expected = [
        (c.decode() if isinstance(c, bytes) else c, d.all_examples())
        for c, d in theirs(path).clients()
    ]
    assert list(ours) == [client for client, _ in expected]
    same_batches((ds.read() for ds in ours.values()), (columns for _, columns in expected))


def test_files_that_fedjax_wrote(database):
    same_as_fedjax(federated.load(database), database)
    assert federated.load(database.parent, "test").sizes == SIZES
    assert (
        federated.load("fed_cifar100", "train", data_dir=database.parent)["1"].classes[0] == "apple"
    )


def test_the_reference_files(written):
    for split in recipe.SPLITS:
        path = written / f"fedjax-cifar100/{split}.sqlite"
        same_as_fedjax(federated.load(path), path)
        same_as_fedjax(
            federated.load("fed_cifar100", split, data_dir=written / "tff-cifar100"), path
        )
    same_as_fedjax(
        federated.load(written / "fedjax-bytes-ids.sqlite"), written / "fedjax-bytes-ids.sqlite"
    )


def test_tffs_schema(tmp_path):
    import tensorflow as tf

    with sqlite3.connect(tmp_path / "a") as db:
        db.execute(
            "CREATE TABLE examples (split_name TEXT, client_id TEXT, serialized_example_proto BLOB)"
        )
        for k, (split, client) in enumerate(
            [("all_train", "f2"), ("all_test", "f2"), ("all_train", "f10"), ("all_train", "f2")]
        ):
            example = tf.train.Example()
            example.features.feature["pixels"].float_list.value.extend([k / 4] * 784)
            example.features.feature["label"].int64_list.value.append(k)
            db.execute(
                "INSERT INTO examples VALUES (?, ?, ?)",
                (split, client, example.SerializeToString()),
            )
    put(tmp_path / "d/emnist_all.sqlite.lzma", lzma.compress((tmp_path / "a").read_bytes()))
    found = federated.load("fed_emnist", "train", data_dir=tmp_path / "d")
    assert found.sizes == {"f10": 1, "f2": 2} and found["f2"].column("label").tolist() == [0, 3]
    assert found["f10"][0]["pixels"].shape == (28, 28, 1) and found["f10"][0]["pixels"].max() == 0.5


def test_bad_databases(database, tmp_path):
    with sqlite3.connect(database) as db:
        db.execute("UPDATE federated_data SET data = substr(data, 1, 50) WHERE client_id = '10'")
    with pytest.raises(pf.DataError, match="client '10' has a damaged blob"):
        federated.load(database)
    with sqlite3.connect(tmp_path / "other.db") as db:
        db.execute("CREATE TABLE notes (text)")
    with pytest.raises(pf.DataError, match=r"other\.db has the tables \['notes'\]"):
        federated.load(tmp_path / "other.db")


def test_the_adapter_behaves_as_fedjax(database):
    import fedjax
    from fedjax.datasets import cifar100

    ours = recipe.load_data(cache_dir=database.parent)[0]
    real = theirs(database).preprocess_client(cifar100.preprocess_client)
    assert (
        list(ours.client_sizes()) == list(real.client_sizes())
        and ours.slice("1", "2").num_clients() == 2
    )
    assert [c for c, _ in itertools.islice(ours.shuffled_clients(3, 1), 12)] == [
        c for c, _ in itertools.islice(real.shuffled_clients(3, 1), 12)
    ]
    for call in (
        lambda d: d.batch(batch_size=6),
        lambda d: d[2:].batch(batch_size=6, drop_remainder=True),
        lambda d: d.padded_batch(batch_size=12, num_batch_size_buckets=4),
        lambda d: d.shuffle_repeat_batch(
            fedjax.ShuffleRepeatBatchHParams(batch_size=5, num_epochs=2, seed=3)
        ),
        lambda d: d.shuffle_repeat_batch(batch_size=30, num_epochs=None, num_steps=3, seed=1),
    ):
        same_batches(call(ours.get_client("2")), call(real.get_client("2")))
    same_batches(
        *(fedjax.padded_batch_federated_data(data, batch_size=16) for data in (ours, real))
    )
    train = ours.preprocess_batch(functools.partial(recipe.preprocess_batch, is_train=True))
    batch = train.get_client("1").all_examples()
    assert batch["x"].dtype == np.float32 and batch["y"].dtype == np.int32
    assert (batch["x"] != train.get_client("1").all_examples()["x"]).any()


def test_legacy_pixels_are_fedjaxs_and_the_default_is_tensorflows(database):
    import tensorflow as tf
    from fedjax.datasets import cifar100

    x = federated.load(database).pooled().column("image")
    for seed, flag in itertools.product(range(4), (False, True)):
        for name, arguments in (
            ("preprocess_image", (flag,)),
            ("preprocess_image_tff", (21, 24, flag)),
        ):
            np.random.seed(seed)
            expected = getattr(cifar100, name)(x, *arguments)
            assert (
                distance(
                    getattr(recipe, name)(x, *arguments, np.random.RandomState(seed), True),
                    expected,
                )
                < 1e-5
            )
    expected = tf.image.per_image_standardization(x[:, 4:28, 4:28])
    assert distance(recipe.preprocess_image_tff(x, 24, 24, False), expected) < 1e-5
    crops = recipe.preprocess_image(x[:1].repeat(3000, 0), True, rng=0)
    assert len(np.unique(crops.reshape(3000, -1), axis=0)) == 9 * 9 * 2
    assert (
        "Krizhevsky" in recipe.cite()
        and distance(recipe.CIFAR100_PIXELS_INVERSE_STDDEV, cifar100.CIFAR100_PIXELS_INVERSE_STDDEV)
        < 1e-6
    )


def test_fedjax_reads_what_the_light_tests_write(tmp_path):
    from fedjax.core.sqlite_federated_data import SQLiteFederatedData

    clients = {b"a": {"image": noise(3, 4, 4, 3), "label": np.arange(3)}}
    write_clients(tmp_path / "a.sqlite", clients)
    found = SQLiteFederatedData.new(str(tmp_path / "a.sqlite")).get_client(b"a").all_examples()
    np.testing.assert_equal(found, clients[b"a"])
