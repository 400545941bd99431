"""The names that the guides show. To update: `python tests/test_api.py > tests/api.txt`."""

import contextlib
import inspect
import re
from pathlib import Path

import pixfeed as pf

ROOT = Path(__file__).parents[1]
MODULES = [pf, pf.transforms, pf.shift, pf.federated, pf.catalog, pf.formats, pf.draws]
MODULES += [getattr(pf.recipes, name) for name in pf.recipes.__all__]


def public():
    for module in MODULES:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, value
            if inspect.isclass(value) and not issubclass(value, pf.transforms.Transform):
                for base in value.__mro__:
                    for member, found in (
                        vars(base).items() if base.__module__.startswith("pixfeed") else ()
                    ):
                        if not member.startswith("_") and (
                            inspect.isfunction(found) or isinstance(found, property | classmethod)
                        ):
                            yield f"{path}.{member}", getattr(value, member)


def guides():
    """The code that the README and the guides show, in blocks or in a line."""
    others = ("architecture", "benchmarks", "changelog", "contributing", "api")
    pages = [ROOT / "README.md", *(p for p in ROOT.glob("docs/**/*.md") if p.stem not in others)]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    return "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.S))


def surface():
    shown = guides()
    for path, value in public():
        owner, name = path.split(".")[-2:]
        is_helper = owner in ("Member", "Source") and f"{owner.lower()}.{name}" not in shown
        if is_helper or not re.search(rf"[.`]{name}\b", shown):
            continue
        text = ""
        is_made_by_users = re.search(rf"\b{name}\(", shown) or owner == "transforms"
        if inspect.isroutine(value) or (inspect.isclass(value) and is_made_by_users):
            with contextlib.suppress(ValueError):
                found = inspect.signature(value)
                bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
                text = str(found.replace(parameters=bare, return_annotation=found.empty))
        yield path + text
    import typer

    from pixfeed.cli import app

    for name, command in typer.main.get_command(app).commands.items():
        yield f"pixfeed {name} " + " ".join(option for p in command.params for option in p.opts)


def test_names_and_signatures_are_pinned():
    assert sorted(surface()) == (ROOT / "tests/api.txt").read_text().splitlines()


def is_documented(value):
    """A dataclass with no docstring is given its signature as one."""
    return bool(value.__doc__) and not value.__doc__.startswith(
        f"{getattr(value, '__name__', '')}("
    )


def test_every_public_name_has_a_docstring():
    described = (inspect.isroutine, inspect.isclass, inspect.ismodule, inspect.isdatadescriptor)
    assert [
        path
        for path, value in public()
        if any(test(value) for test in described) and not is_documented(value)
    ] == []


def documented_arguments(value):
    section = re.search(r"^Args:\n((?:    .*\n?)+)", inspect.getdoc(value) or "", re.MULTILINE)
    entries = (
        re.findall(r"^    (\w+): (.*(?:\n        .*)*)", section[1], re.MULTILINE)
        if section
        else []
    )
    return dict(entries)


def test_each_documented_argument_exists_and_says_more_than_its_name():
    """An argument needs no entry. One that has an entry needs a reason for it."""
    empty = set(re.findall(r"\w+", "a an the its it of for each in this that which how to is are"))
    stale, filler = [], []
    for path, value in public():
        if inspect.isroutine(value) or (inspect.isclass(value) and documented_arguments(value)):
            names = inspect.signature(value).parameters if documented_arguments(value) else ()
            is_open = any(it.kind == it.VAR_KEYWORD for it in dict(names).values())
            for name, text in documented_arguments(value).items():
                stale += [] if name in names or is_open else [(path, name)]
                words = set(re.findall(r"\w+", text.lower())) - empty - set(name.split("_"))
                filler += [] if len(words) > 1 else [(path, name)]
    assert (stale, filler) == ([], [])


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
