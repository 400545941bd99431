"""Every optional argument, reader option and command flag is named in some test."""

import ast
import collections
import contextlib
import importlib
import inspect
import re
import textwrap

import typer
from helpers import ROOT
from test_api import public

from pixfeed.cli import app
from pixfeed.formats import readers

# Only pixfeed makes these, so their constructors' arguments are not a user's.
MADE_BY_PIXFEED = ("Dataset", "Sampled", "Member", "Source")


def nodes(tree):
    """With those of the code that a test holds as text, for a child process."""
    for node in ast.walk(tree):
        yield node
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n " in node.value:
            with contextlib.suppress(SyntaxError, ValueError):
                yield from ast.walk(ast.parse(textwrap.dedent(node.value)))


def test_every_optional_argument_and_flag_is_named_in_a_test():
    commands = typer.main.get_command(app).commands
    names, positions, flags = set(), collections.Counter(), collections.defaultdict(set)
    for path in ROOT.glob("tests/**/*.py"):
        for node in nodes(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Dict):
                names |= {key.value for key in node.keys if isinstance(key, ast.Constant)}
            elif isinstance(node, ast.Call):
                names |= {keyword.arg for keyword in node.keywords}
                called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
                positions[called] = max(positions[called], len(node.args))
        # A flag counts for each command that its file names.
        words = set(re.findall(r"""["']([\w-]+)["'=]""", path.read_text("utf-8")))
        for name in words & commands.keys():
            flags[name] |= words

    missing = []
    for path, value in public():
        called = path.rpartition(".")[2]
        if callable(value) and called not in MADE_BY_PIXFEED:
            with contextlib.suppress(ValueError):  # an exception has no signature
                own = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
                missing += [
                    f"{path}({p.name}=)"
                    for place, p in enumerate(own)
                    if p.default is not p.empty and p.name not in names
                    if p.kind == p.KEYWORD_ONLY or place >= positions[called]
                ]
    guides = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    for name in set(readers.MODULES.values()):
        read = importlib.import_module(f"{readers.__name__}.{name}").read
        options = set(list(inspect.signature(read).parameters)[1:]) - names
        missing += [f"load({it}=)" for it in options if re.search(f"`{it}[`=]", guides)]
    for name, command in commands.items():
        spellings = [p.opts for p in command.params if p.opts[0].startswith("-")]
        missing += [f"{name} {it[0]}" for it in spellings if flags[name].isdisjoint(it)]
    assert missing == []
