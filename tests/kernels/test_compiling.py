"""The cache of kernels: who fills it, what is said, and that it is hit."""

import ast

import pytest
from helpers import ROOT, python, start

from pixfeed.kernels.core.numba_internals import TESTED_NUMBA
from pixfeed.warming import compile_for

SHUFFLE = """
    from pixfeed.kernels.order import permute
    rows = pf.from_arrays(label=np.arange(5)).shuffled().indices.tolist()
    print(sum(permute.stats.cache_misses.values()), rows)
"""


def ended(child):
    out, errors = child.communicate()
    assert child.returncode == 0, errors
    return out.strip(), errors


@pytest.mark.slow
def test_ranks_compile_once_and_say_so_once(tmp_path):
    wait = """
        from pixfeed.kernels.order import permute
        open(f"{sys.argv[1]}/ready-{os.getpid()}", "w").close()
        while sum(name.startswith("ready") for name in os.listdir(sys.argv[1])) < 3:
            __import__("time").sleep(0.01)
    """
    code = wait.replace("\n    ", "\n") + SHUFFLE
    ranks = [start(code, tmp_path, PIXFEED_HOME=str(tmp_path)) for _ in range(3)]
    outs, errors = zip(*map(ended, ranks), strict=True)
    assert sorted(out[0] for out in outs) == ["0", "0", "1"]
    assert {out[2:] for out in outs} == {"[0, 2, 4, 3, 1]"}
    assert "".join(errors).count("compiling") == 1
    assert ended(start(SHUFFLE, PIXFEED_HOME=str(tmp_path))) == (min(outs), "")


@pytest.mark.parametrize(
    "moved",
    [
        "del numba.core.compiler.CompileResult._rebuild, numba.core.compiler.CompileResult._reduce",
        "numba.njit(lambda: 1)(); del numba.core.cpu.CPUContext",
        "import pixfeed.kernels.core.numba_internals as n; "
        "library, fail = numba.core.codegen.CPUCodeLibrary, lambda *_: 1 / 0; "
        "n.PATCHES.append(lambda: [(library, '_optimize_functions', fail)])",
    ],
    ids=["cache", "a patch that is not installed", "a patch that fails in the compile"],
)
def test_a_numba_that_has_moved_its_insides_gives_the_same_with_a_warning(tmp_path, moved):
    head = f"    import numba; {moved}"
    out, errors = ended(start(head + SHUFFLE, PIXFEED_HOME=str(tmp_path)))
    assert out[2:] == python(SHUFFLE)[2:] and errors.count("pixfeed cannot") == 1


def test_an_unknown_array_layout_is_refused_before_a_kernel_runs():
    child = start(
        """
        from numba.core.datamodel import models
        usual = models.StructModel.__init__
        def with_a_new_field(self, manager, kind, members):
            usual(self, manager, kind, [("flags", members[2][1]), *members])
        from pixfeed.kernels.core import numba_internals
        models.StructModel.__init__ = with_a_new_field
        numba_internals.pack_array(np.zeros((1,) * 7, "u1"))
        """
    )
    assert "lays out its arrays in a way that pixfeed does not know" in child.communicate()[1]


def test_the_tested_versions_of_numba_are_the_ones_that_are_installed():
    assert f'"{TESTED_NUMBA}"' in (ROOT / "pyproject.toml").read_text()


def test_a_compile_leaves_the_collector_and_the_users_numba_as_they_were(tmp_path):
    after = """
    import gc, numba
    from numba.np import arraymath
    assert gc.isenabled() and arraymath._HAVE_BLAS
    print(numba.njit(lambda x: (x * 2 + 1) @ x)(np.arange(3.0)))
    """
    assert python(SHUFFLE.rstrip(" ") + after, PIXFEED_HOME=str(tmp_path)).endswith("13.0")


def test_a_child_forked_while_a_thread_compiles_can_compile(tmp_path):
    code = """
        import gc, signal, threading, time, numba.core.event
        from pixfeed.kernels.images.carrying import drop_boxes

        class Slow(numba.core.event.Listener):
            def on_start(self, event):
                if not started.is_set():
                    started.set()
                    time.sleep(0.5)

            def on_end(self, event):
                pass

        started = threading.Event()
        numba.core.event.register("numba:compile", Slow())
        threading.Thread(target=lambda: drop_boxes.kernel.address).start()
        started.wait()
        if not (child := os.fork()):
            signal.alarm(120)
            rows = pf.from_arrays(label=np.arange(5)).shuffled().indices.tolist()
            print(bool(drop_boxes.geometry.address), gc.isenabled(), rows, flush=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    found = python(code, PIXFEED_HOME=str(tmp_path))
    assert found.splitlines() == ["True True [0, 2, 4, 3, 1]", "0"]


def test_code_for_a_family_of_cpus_serves_this_one(tmp_path):
    family = python("""
        from pixfeed.kernels.core.numba_internals import target
        from pixfeed.kernels.targets import portable_target
        print(*portable_target(target()[2]), sep="|")
    """).split("|")
    home = {"PIXFEED_HOME": str(tmp_path)}
    first = python(SHUFFLE, NUMBA_CPU_NAME=family[0], NUMBA_CPU_FEATURES=family[1], **home)
    assert (first[0], python(SHUFFLE, **home)) == ("1", "0" + first[1:])


def test_a_helper_compiles_what_it_is_sent(tmp_path):
    code = """
        from pixfeed.kernels.core import helpers
        from pixfeed.kernels.images.color import solarize
        helpers.start(1)
        (helper,) = helpers._waiting
        helpers.send([solarize.kernel.name])
        print(helper.wait(), bool(solarize.kernel.address))
        print(sum(solarize.kernel.function.stats.cache_hits.values()))
    """
    assert python(code, PIXFEED_HOME=str(tmp_path), PIXFEED_COMPILERS="2").split() == [
        "0",
        "True",
        "1",
    ]


@pytest.mark.interop
def test_compile_leaves_out_no_kernel(home):
    """With the other slow tests, by which time most are in the cache already."""
    code = """
        from pixfeed import warming
        from pixfeed.kernels.core.cache import KernelFiles
        asked, read = set(), KernelFiles.read
        KernelFiles.read = lambda self, arguments: asked.add(self.name) or read(self, arguments)
        warming.fill(False)
        print(*asked)
    """
    cached = {
        f"{path.stem}.{node.name}"
        for path in ROOT.glob("src/pixfeed/kernels/**/*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(it).startswith(("entry", "op(", "by_")) for it in node.decorator_list)
    }
    only_linked_or_for_tests = {"machine.needs", "op._geometry_at"}
    assert cached - set(python(code).split()) <= only_linked_or_for_tests
    assert compile_for("native", True) == "native"
