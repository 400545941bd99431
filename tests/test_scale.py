import collections
import os
import shutil
import socket
import subprocess
import sys
import uuid

import numpy as np
import pytest
from helpers import (
    ROOT,
    encoded,
    finish,
    noise,
    put,
    python,
    same_batches,
    start,
    write_cifar,
    write_records,
)

import pixfeed as pf


def test_a_gloo_job_is_killed_and_resumes_on_more_ranks_from_a_copy(ds, tmp_path):
    def job(world, name, data, *die):
        (tmp_path / name).mkdir(exist_ok=True)
        script = ROOT / "tests/distributed_job.py"
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        ranks = [
            subprocess.Popen(
                [sys.executable, script, str(rank), str(world), tmp_path / name, data, *die],
                stdout=subprocess.PIPE,
                text=True,
                env=env,
            )
            for rank in range(world)
        ]
        outputs = [rank.communicate(timeout=400)[0] for rank in ranks]
        assert [rank.returncode != 0 for rank in ranks] == [bool(die)] * world
        return outputs[0].splitlines()

    pf.pack(ds[:47], tmp_path / "data")
    alone, before = job(1, "alone", tmp_path / "data"), job(2, "job", tmp_path / "data", "6")
    shutil.move(tmp_path / "data", tmp_path / "staged")
    assert (
        len(before) == 6
        and before + job(3, "job", tmp_path / "staged") == alone
        and len(alone) == 13
    )


def test_ray_writes_the_same_bytes_and_survives_a_killed_worker(tmp_path):
    code = """
        import ray
        from ray.cluster_utils import Cluster

        out, driver = sys.argv[1], os.getpid()
        node = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        assert len(ray.nodes()) == 2

        def fragile(image):
            if os.getpid() != driver and not os.path.exists(f"{out}/killed"):
                open(f"{out}/killed", "w").close()
                os.kill(os.getpid(), 9)
            return image

        ds = pf.load("shapes")[:90].map(T.RandomCrop(20), T.Apply(fragile), seed=3)
        for engine in ("local", "ray"):
            pf.pack(ds, f"{out}/{engine}/pack", codec="jpeg", shard_rows=25, engine=engine)
            pf.shift.write(ds, f"{out}/{engine}/c", types="fog", severities=[1, 2], engine=engine)
        from pixfeed.cli import app

        for engine in ("local", "ray"):
            words = ["pack", "shapes", f"{out}/cli-{engine}", "--split", "train[:9]"]
            app([*words, "--engine", engine], standalone_mode=False)
        rows = ds.to_ray().take_all()
        assert (np.stack([row["image"] for row in rows]) == ds.column("image")).all()
        ray.shutdown()
        cluster.shutdown()
    """
    python(code, tmp_path, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    local, remote = (
        {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}
        for root in (tmp_path / "local", tmp_path / "ray")
    )
    assert (tmp_path / "killed").exists() and len(local) == 19 and local == remote
    manifests = [(tmp_path / f"cli-{e}/manifest.json").read_text() for e in ("local", "ray")]
    assert "sha256" in manifests[0] and manifests[0] == manifests[1]


def test_ranks_are_found_in_a_real_jax_job():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    code = """
        import jax

        jax.config.update("jax_cpu_collectives_implementation", None)
        jax.distributed.initialize(
            sys.argv[1], 2, int(sys.argv[2]), cluster_detection_method="deactivate",
            coordinator_bind_address=sys.argv[1], initialization_timeout=120,
        )
        loader = pf.Loader(pf.from_arrays(label=np.arange(8)), 2, distributed=True)
        print(loader.peek()["index"].tolist())
    """
    ranks = [start(code, address, rank, JAX_PLATFORMS="cpu") for rank in (0, 1)]
    assert [*map(finish, ranks)] == ["[0, 1]", "[2, 3]"]


@pytest.fixture
def bucket(monkeypatch):
    """The file system of a real S3 server, and the URL of a new bucket on it."""
    if not (endpoint := os.environ.get("PIXFEED_TEST_S3")):
        pytest.skip("PIXFEED_TEST_S3 names no S3 server; .ci/run starts one")
    assert endpoint.startswith("http://127.0.0.1:")
    import s3fs

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "dummy-key",
        "SECRET_ACCESS_KEY": "dummy-secret",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    system = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
    name = f"b{uuid.uuid4().hex}"
    system.mkdir(name)
    return system, f"s3://{name}"


def test_s3_pack_and_load(bucket, ds, home):
    system, url = bucket
    visible = []

    def watch(image):
        visible.append(system.exists(f"{url}/d/manifest.json"))
        return image

    pf.pack(ds.map(pf.transforms.Apply(watch)), f"{url}/d", shard_rows=20)
    assert visible and not any(visible) and len(system.find(f"{url}/d")) == 7
    assert b"dummy" not in system.cat(f"{url}/d/manifest.json")
    children = [
        start("print(pf.load(sys.argv[1]).column('image').sum())", f"{url}/d") for _ in range(2)
    ]
    assert [*map(finish, children)] == [str(ds.column("image").sum())] * 2
    (shard,) = home.glob("remote/*/d/image-00001.npy")
    shard.write_bytes(bytes(shard.stat().st_size))
    same_batches(pf.Loader(pf.load(f"{url}/d"), 8, shuffle=True), pf.Loader(ds, 8, shuffle=True))
    with pytest.raises(pf.ConfigError, match="overwrite"):
        pf.pack(ds, f"{url}/d")
    pf.pack(ds[:5], f"{url}/d", overwrite=True)
    assert len(pf.load(f"{url}/d")) == 5
    system.pipe(f"{url}/d/label-00000.npy", bytes(system.size(f"{url}/d/label-00000.npy")))
    shutil.rmtree(home / "remote")
    with pytest.raises(pf.DownloadError, match=r"label-00000\.npy.*checksum"):
        pf.load(f"{url}/d")


def test_s3_folders_globs_and_data_dir(bucket, tmp_path, home, monkeypatch, ds):
    system, url = bucket
    images, _ = write_cifar(tmp_path)
    for split, k in [("train", 0), ("train", 1), ("test", 0)]:
        write_records(
            tmp_path / f"r/{split}-{k}-of-{1 + (split == 'train')}",
            [{"image": encoded(images[k]), "label": k}],
        )
    system.put(f"{tmp_path}/", url, recursive=True)
    assert pf.load(f"{url}/r", "train").column("label").tolist() == [0, 1] and not list(
        home.glob("remote/*/r/test*")
    )
    assert len(pf.load(f"{url}/r/train-*")) == 2
    np.testing.assert_array_equal(
        pf.load("cifar10", "test", data_dir=url).column("image"), images[50:]
    )
    pf.shift.write(ds, f"{url}/c", types=["contrast"], severities=[1, 2])
    assert len(pf.load(f"{url}/c", "contrast_2")) == 50
    with pytest.raises(pf.DataError, match="nothing does not exist"):
        pf.load(f"{url}/nothing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(pf.DownloadError, match=f"{url}/r") as caught:
        pf.load(f"{url}/r")
    assert "wrong-secret" not in str(caught.value) and "dummy-key" not in str(caught.value)


def test_s3_overwrite_keeps_other_files_and_refuses_the_source(bucket, ds):
    system, url = bucket
    pf.pack(ds, f"{url}/d", shard_rows=20)
    system.pipe({f"{url}/d/NOTES.txt": b"mine", f"{url}/d/val/manifest.json": b"{}"})
    with pytest.raises(pf.ConfigError, match="that ds is read from"):
        pf.pack(pf.load(f"{url}/d")[:5], f"{url}/d", overwrite=True)
    pf.pack(ds[:5], f"{url}/d", overwrite=True)
    assert sorted(name.split("/d/")[1] for name in system.find(f"{url}/d")) == [
        "NOTES.txt", "image-00000.npy", "label-00000.npy", "manifest.json", "val/manifest.json",
    ]  # fmt: skip


def test_s3_reads_a_large_file_by_ranges(bucket, tmp_path):
    system, url = bucket
    np.save(tmp_path / "a.npy", images := noise(6000, 32, 32, 3))
    system.put(str(tmp_path / "a.npy"), f"{url}/a.npy")
    np.testing.assert_array_equal(pf.load(f"{url}/a.npy").column("image"), images)


def test_an_s3_server_that_stalls_is_retried_then_named(monkeypatch):

    monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {
            "endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "key": "dummy-key",
            "secret": "dummy-secret",
            "config_kwargs": {"retries": {"total_max_attempts": 2}},
        }
        with pytest.raises(pf.DownloadError, match=r"s3://b/a\.npy.*ReadTimeout"):
            pf.load("s3://b/a.npy", storage_options=options)


def test_http_stores_files_and_folders(server, ds, monkeypatch):
    pf.pack(ds, server.root / "s", shard_rows=20)
    np.save(server.root / "a b.npy", noise(3, 4, 4))
    for k in range(3):
        put(server.root / f"pets/c {k}/{k}.png", encoded(noise(4, 4, 3)))
    same_batches(
        pf.Loader(pf.load(f"{server.url}/s"), 8, shuffle=True), pf.Loader(ds, 8, shuffle=True)
    )
    assert len(pf.load(f"{server.url}/a%20b.npy?token=1")) == 3 and pf.load(
        f"{server.url}/pets"
    ).classes == ["c 0", "c 1", "c 2"]
    np.save(server.root / "a b.npy", noise(5, 4, 4))
    assert len(pf.load(f"{server.url}/a%20b.npy")) == 5
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    server.requests.clear()
    assert len(pf.load(f"{server.url}/s")) == 50 and not server.requests


@pytest.mark.parametrize("fault", ["drop", "stall"])
def test_a_bad_server_is_retried_then_named_without_secrets(server, home, monkeypatch, fault):
    monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
    np.save(server.root / "a.npy", noise(300, 32, 32))
    url = server.url.replace("//", "//me:hunter2@") + "/a.npy?signature=hunter3"
    server.faults = [None] + [fault] * 9
    with pytest.raises(pf.DownloadError, match=r"127\.0\.0\.1:\d+/a\.npy.*3 attempts") as caught:
        pf.load(url)
    assert "hunter" not in str(caught.value) and not list(home.glob("remote/*/*/a.npy"))
    server.faults = [None, fault]
    assert (
        "hunter" not in repr(found := pf.load(url)) + found.column("path")[0] and len(found) == 300
    )


def test_too_little_disk_is_said_first(server, monkeypatch, home):
    np.save(server.root / "a.npy", noise(300, 32, 32))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(1000)
    )
    with pytest.raises(pf.DataError, match=r"needs .* of disk space"):
        pf.load(f"{server.url}/a.npy")
    assert not list(home.glob("remote/*/*/*"))
