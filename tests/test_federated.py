import functools
import itertools
import lzma
import sqlite3

import numpy as np
import pytest
from helpers import column, distance, noise, put, same_batches

import pixfeed as pf
from pixfeed import federated
from pixfeed import transforms as T
from pixfeed.recipes import federated_cifar100 as recipe

SIZES = {"0": 7, "1": 20, "10": 1, "2": 13}
SCHEMES = {
    "iid": {},
    "dirichlet": {"alpha": 0.001, "min_size": 3},
    "dirichlet_balanced": {"alpha": 0.001},
    "shards": {},
    "classes": {"k": 3},
    "pachinko": {},
    "quantity": {"alpha": 0.1},
}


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


@pytest.fixture
def table():
    labels = np.random.default_rng(0).integers(0, 10, 3000)
    return pf.from_arrays(
        label=labels, coarse_label=labels // 5, site=np.array(list("cab"))[labels % 3]
    )


@pytest.fixture
def clients(ds):
    return federated.partition(ds, "quantity", sizes=[7, 0, 23, 20])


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


def test_clients(clients, ds):
    assert clients.sizes == {"0": 7, "1": 0, "2": 23, "3": 20} and list(
        clients.slice("1", "3")
    ) == ["1", "2"]
    assert sorted(clients.pooled().indices) == list(range(50)) and list(
        clients.subset(["3", b"0"])
    ) == ["3", "0"]
    with pytest.raises(KeyError, match="no client 2"):
        clients[2]
    train, test = clients.split(0.8)
    assert (train.sizes["3"], test.sizes["3"]) == (16, 4)
    assert sorted([*train["3"].indices, *test["3"].indices]) == sorted(clients["3"].indices)
    cut = clients.preprocess(lambda client, data: data[: int(client)]).map(T.CenterCrop(2))
    assert cut.pooled().column("image").shape == (5, 2, 2, 3)
    chosen = clients.corrupt({"2": T.Corrupt("contrast", 5)})
    assert chosen["2"].column("image").std() < 20 < chosen["3"].column("image").std()
    same_batches(
        *(
            [c.read() for c in clients.corrupt(["fog", "contrast"], (1, 5)).values()]
            for _ in range(2)
        )
    )


def test_clients_and_rounds_draw_apart_with_no_threads(table):
    many = federated.partition(table, "iid", clients=100)
    assert (
        list(many.sample(5, round=3))
        == list(many.sample(5, round=3))
        != list(many.sample(5, round=4))
    )
    same = pf.from_arrays(image=noise(1, 99, 99, 3).repeat(600, 0))
    pair = federated.partition(same, "iid", clients=2).map(T.RandomCrop(60))
    loaders = [
        pf.Loader(c[client][:], 8)
        for c in (pair, pair.sample(2, round=1), pair.sample(2, round=2))
        for client in "01"
    ]
    assert len({loader.peek()["image"].tobytes() for loader in loaders}) == 6 and not any(
        loader.threads for loader in loaders
    )


def test_batching(clients):
    data = clients["2"]
    assert [len(b["index"]) for b in federated.batches(data, 10)] == [10, 10, 3]
    for buckets, size in ((1, 10), (2, 5), (4, 5)):
        last = list(federated.padded_batches(data, 10, buckets=buckets))[-1]
        assert (
            last["mask"].tolist() == [True] * 3 + [False] * (size - 3)
            and not last["image"][3:].any()
        )
    rows = column(federated.shuffle_repeat_batches(data, 10, epochs=2), "index")
    assert (
        len(rows) == 50
        and sorted(rows[:23]) == sorted(rows[23:46]) == list(range(23))
        and (rows[:23] != rows[23:46]).any()
    )
    assert len(list(federated.shuffle_repeat_batches(data, 10, epochs=None, steps=9))) == 9
    assert list(federated.shuffle_repeat_batches(clients["1"], 4, epochs=None)) == []


def test_cohort(clients):
    cohort = clients.map(T.ToFloat()).cohort(5, round=1, steps=4)
    assert cohort["image"].shape == (4, 4, 5, 11, 14, 3) and cohort["mask"].sum(
        axis=(1, 2)
    ).tolist() == [7, 0, 20, 20]
    real = cohort["mask"][0]
    assert (
        distance(
            cohort["image"][0][real], clients["0"][cohort["index"][0][real]].column("image") / 255
        )
        < 1e-7
    )
    assert not cohort["image"][~cohort["mask"]].any() and clients.cohort(5, round=1, epochs=2)[
        "mask"
    ].shape == (4, 10, 5)
    assert clients.cohort(5, round=0, steps=9, epochs=None)["mask"].sum() == 135
    assert (clients.cohort(5, round=2, steps=4)["index"] != cohort["index"]).any()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_partitions_are_seeded_disjoint_and_whole(table, scheme, tmp_path):
    first, again, other = (
        federated.partition(table, scheme, clients=30, seed=s, **SCHEMES[scheme]) for s in (1, 1, 2)
    )
    rows = first.pooled().indices
    assert (
        sorted(rows) == list(range(3000))
        and (rows == again.pooled().indices).all()
        and (rows != other.pooled().indices).any()
    )
    sizes, held = np.array([*first.sizes.values()]), np.count_nonzero(first.label_counts(), axis=1)
    assert {
        "iid": set(sizes) == {100} and held.min() > 8,
        "dirichlet": sizes.min() == 3 and np.median(held) == 1,
        "dirichlet_balanced": set(sizes) == {100} and np.median(held) <= 2,
        "shards": set(sizes) == {100} and held.max() <= 4,
        "classes": set(held) == {3},
        "pachinko": set(sizes) == {100}
        and np.median(first.label_counts().reshape(30, 2, 5).sum(2).max(1)) > 90,
        "quantity": sizes.min() >= 1 and sizes.max() > 400,
    }[scheme]
    first.save(tmp_path / "p")
    back = federated.load_partition(tmp_path / "p", table)
    assert back.sizes == first.sizes and (back.pooled().indices == rows).all()
    with pytest.raises(pf.ConfigError, match="another dataset"):
        federated.load_partition(tmp_path / "p", table[::-1])


@pytest.mark.parametrize("alpha", [0.1, 1, 20])
def test_dirichlet_skew_is_that_of_the_distribution(alpha):
    table = pf.from_arrays(label=np.arange(200_000) % 200)
    shares = federated.partition(table, "dirichlet", clients=10, alpha=alpha).label_counts() / 1000
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)


def test_natural_ids_and_like(table):
    assert list(federated.partition(table, "column", column="site")) == ["a", "b", "c"]
    train = federated.partition(table, "dirichlet", clients=8, alpha=0.3)
    test = federated.partition(table[:1000], like=train).label_counts()
    assert abs(test - train.label_counts() / train.label_counts().sum(0) * test.sum(0)).max() < 1


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        (
            "dirichlet",
            {"clients": 400, "min_size": 10},
            "400 clients x 10 .* = 4000 rows are needed, but there are 3000",
        ),
        ("iid", {"clients": 3001}, "3001"),
        ("classes", {"clients": 2, "k": 2}, "cannot cover 10 classes"),
        ("quantity", {"sizes": [3000, 1]}, "3001"),
        ("dirichlet", {"clients": 2, "alpha": 0}, "alpha"),
        ("iid", {"clients": 2, "alpha": 1}, "no option 'alpha'"),
        ("random", {}, "scheme"),
    ],
)
def test_impossible_partitions(table, scheme, options, message):
    with pytest.raises(pf.ConfigError, match=message):
        federated.partition(table, scheme, **options)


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


def test_the_recipes_bad_arguments():
    for call, message in [
        (lambda: recipe.load_split("valid"), "split"),
        (lambda: recipe.load_split("test", "tff"), "mode"),
        (lambda: recipe.load_data("tff", "here"), "cache_dir"),
        (lambda: recipe.transforms_tff(33), "crop_height"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            call()
