import os
import signal
import threading

import pytest
from helpers import finish, python, start

from pixfeed.base import threads
from pixfeed.base.threads import ordered_map


def test_no_more_jobs_are_in_hand_than_allowed():
    started = []
    results = ordered_map(
        lambda job: job, (started.append(k) or k for k in range(50)), 16, lambda: 3
    )
    assert [len(started) - job for job in results][:48] == [3] * 48


def test_closing_does_not_wait_for_a_job_that_never_ends():
    never = threading.Event()
    results = ordered_map(lambda job: job and never.wait(), range(5), 2)
    assert next(results) == 0
    results.close()
    assert any(thread.name == "pixfeed" for thread in threading.enumerate())
    never.set()


@pytest.mark.parametrize(
    "stuck",
    [
        "list(pf.Loader(ds.map(T.Apply(stuck)), 2, threads=2))",
        "from pixfeed.kernels import order; order.permute._compiler.compile = stuck; ds.shuffled()",
    ],
    ids=["batch", "compile"],
)
def test_ctrl_c_ends_a_process_whose_work_never_does(stuck, tmp_path):
    child = start(
        f"""
        import ctypes, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def stuck(*_):
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # as compiled code ignores it
            print(flush=True)
            ctypes.CDLL(None).sleep(10_000)
        ds = pf.from_arrays(image=np.zeros((8, 4, 4), "u1")).map(T.Crop(0, 0, 2, 2))[::1]
        try:
            {stuck.replace("stuck)", "lambda image: stuck())")}
        except KeyboardInterrupt:
            print("interrupted")
        """,
        **({"PIXFEED_HOME": str(tmp_path)} if "order" in stuck else {}),
    )
    child.stdout.readline()
    child.send_signal(signal.SIGINT)
    assert finish(child).endswith("interrupted")


def test_a_forked_child_carries_on_with_its_parents_iterator():
    code = """
        import warnings; warnings.simplefilter("ignore")
        batches = iter(pf.Loader(pf.from_arrays(label=np.arange(30_000)), 64, threads=2))
        first = next(batches)["label"].sum()
        child = os.fork()
        total = first + sum(batch["label"].sum() for batch in batches)
        child and os.waitpid(child, 0)
        print(total, flush=True)
        os._exit(0)
    """
    assert python(code).split() == [str(sum(range(30_000)))] * 2


def test_a_nested_quota_of_cgroup_version_1(tmp_path):
    for folder, quota in (("cpu", -1), ("cpu/slurm", 300_000), ("cpu/slurm/job", -1)):
        os.makedirs(tmp_path / folder)
        (tmp_path / folder / "cpu.cfs_quota_us").write_text(f"{quota}\n")
        (tmp_path / folder / "cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "own").write_text("5:memory:/other\n4:cpu,cpuacct:/slurm/job\n")
    assert threads.cgroup_quota(tmp_path, tmp_path / "own") == 3
