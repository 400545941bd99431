"""What the recipes' users need in order to finish a job."""

import json

import numpy as np
import pytest
from helpers import finish, start, write_cifar

import pixfeed as pf
from pixfeed.recipes import glow, uncertainty


def test_glow_resumes_on_two_ranks(tmp_path):
    write_cifar(tmp_path, rows=60)
    code = """
        import json, pathlib, zlib
        rank, steps, saved = int(os.environ["RANK"]), int(sys.argv[2]), pathlib.Path(sys.argv[3])
        sizes = 8, 8, 16, 32
        train = pf.recipes.glow.get_data("cifar10", 2, rank, 2, *sizes, data_dir=sys.argv[1])[0]
        if saved.exists():
            train.load_state_dict(json.loads(saved.read_text()))
        print(json.dumps([zlib.crc32(train()[0].tobytes()) for _ in range(steps)]))
        saved.write_text(json.dumps(train.state_dict()))
    """

    def run(steps, name):
        ranks = [
            start(code, tmp_path, steps, tmp_path / f"{name}{k}", RANK=str(k), WORLD_SIZE="2")
            for k in (0, 1)
        ]
        return np.array([json.loads(finish(rank)) for rank in ranks])

    whole = run(14, "whole")
    assert (np.hstack([run(7, "halves"), run(7, "halves")]) == whole).all()
    assert len(np.unique(whole)) == 28


def test_small_departures_from_the_originals():
    fake = uncertainty.build_cifar(uncertainty.DataConfig("test"), fake_data=True)
    assert fake[0]["image"].dtype == np.float32
    config = uncertainty.DataConfig.from_name("corrupt-value-gaussian_noise-1e-05")
    assert config.corruption_value == 1e-5
    assert glow.downsample(np.arange(8).reshape(1, 2, 4, 1), 2).ravel().tolist() == [
        0.5,
        2.5,
        4.5,
        6.5,
    ]


def test_a_clients_preprocessor_can_be_appended_to(ds):
    client = pf.federated.FederatedData(pf.federated.partition(ds, "iid", clients=2)).get_client(
        "0"
    )
    longer = client.preprocessor.append(lambda batch: batch | {"ones": np.ones(25)})
    assert "ones" in type(client)(client.raw_examples, longer).all_examples()
    assert "ones" not in client.all_examples()


def test_grouped_given_and_continuous_partitions(ds):
    ds = ds.with_columns(patient=np.arange(50) // 5, age=np.arange(50.0)[::-1])

    def values(name, scheme, **options):
        return [
            sorted(set(it.column(name)))
            for it in pf.federated.partition(ds, scheme, **options).values()
        ]

    assert values("patient", "grouped", clients=3, column="patient") == [
        [0, 1, 2],
        [3, 4, 5],
        [6, 7, 8, 9],
    ]
    assert values("age", "continuous", clients=2, column="age") == [[*range(25)], [*range(25, 50)]]
    assert max(values("age", "continuous", clients=2, column="age", strictness=0.3)[0]) > 25
    made = pf.federated.partition(ds, "distribution", weights=[[1, 0, 3, 1, 0], [1, 5, 7, 0, 1]])
    assert made.label_counts().tolist() == [[5, 0, 3, 10, 0], [5, 10, 7, 0, 10]]
    with pytest.raises(pf.ConfigError, match="2 clients x 5 classes"):
        pf.federated.partition(ds, "distribution", weights=[[1], [2]])
