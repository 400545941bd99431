"""Rules about the source that no linter holds."""

import ast
import re
from pathlib import Path

import pixfeed as pf
from pixfeed.kernels.core import cache

SOURCE = Path(pf.__file__).parent
TREES = {
    path.relative_to(SOURCE): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
    if not path.name.endswith("_pb2.py")
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "attr", None) or getattr(node, "id", "")


def test_no_private_name_is_used_across_packages():
    owners = {}
    for path, tree in TREES.items():
        for name in filter(is_private, defined_names(tree)):
            owners.setdefault(name, set()).add(path.parts[0])
    strays = []
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pixfeed"):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
                names = [node.attr]
            else:
                continue
            foreign = [n for n in names if n in owners and path.parts[0] not in owners[n]]
            strays += [(str(path), name) for name in foreign if name not in ("_replace", "_fields")]
    assert strays == []


def test_one_module_has_all_private_uses_of_numba():
    public = {"numba", "numba.extending"}
    for path, tree in TREES.items():
        for node in ast.walk(tree) if path.name != "numba_internals.py" else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("numba"):
                assert node.module in public, path


# Every function that may warn, and the cost that it reports. A doubtful result is an error instead.
WARNINGS = {
    "base/home.py:_temporary_home": "a cache in a temporary folder is filled again by later runs",
    "kernels/core/numba_internals.py:_warn_once": "compiling takes longer",
    "streaming/prefetch.py:_shares_for": "hosts fetch the same shards",
    "dataset/caching.py:cached_node": "no later run can reuse the copy",
    "packing/targets.py:_clear_replaced": "the old pack takes disk space",
    "streaming/counting.py:_footer": "each footer costs a whole file",
    "streaming/index.py:_save": "other hosts must index again",
}


def test_a_warning_reports_only_a_cost():
    found = {
        f"{path.as_posix()}:{function.name}"
        for path, tree in TREES.items()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef) and function.name != "warn"
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("warn", "warnings.warn")
    }
    assert found == WARNINGS.keys()


def test_only_the_system_modules_ask_which_system_it_is():
    asking = [
        path
        for path, tree in TREES.items()
        if re.search(r"sys\.platform|os\.name\b|IS_WINDOWS", ast.unparse(tree))
    ]
    assert {path.name for path in asking} == {"system.py"}


NO_KERNELS = ("__init__.py", "cache.py", "helpers.py", "kernel.py", "numba_internals.py", "user.py")


def test_kernels_take_constants_only_from_files_that_key_their_cache():
    allowed = {f"pixfeed.base.{name}" for name in cache.SHARED_CONSTANTS}
    for path, tree in TREES.items():
        is_compiled = path.parts[0] == "kernels" and path.name not in NO_KERNELS
        for node in ast.walk(tree) if is_compiled else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pixfeed"):
                names = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                assert node.module.startswith("pixfeed.kernels") or names & allowed, path
