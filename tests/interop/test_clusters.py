"""Real jobs of torch.distributed, Ray and JAX."""

import os
import shutil
import socket
import subprocess
import sys

from helpers import (
    ROOT,
    finish,
    python,
    start,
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
        pf.pack(ds, f"{out}/records", format="tfrecord", codec="png", shard_rows=45)
        app(["index", f"{out}/records/*.tfrecord", "--engine", "ray"], standalone_mode=False)
        assert len(pf.load(f"{out}/records/*.tfrecord", stream=True)) == 90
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
