"""A name in the data is shown as text, and never reaches the terminal as a command."""

import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import noise, put, save

import pixfeed as pf
from pixfeed.base import errors
from pixfeed.base.progress import progress

NAME = "a\x1b[2J\x07\r\x9b\u202eb"
SHOWN = r"a\x1b[2J\x07\r\x9b\u202eb"


def output_of(*arguments):
    command = [sys.executable, "-m", "pixfeed", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True)
    return (done.stdout + done.stderr).decode()


def is_escaped(text):
    return SHOWN in text and all(line.isprintable() for line in text.split("\n"))


@pytest.fixture
def folder(tmp_path):
    for name in (NAME, "猫\u3000é"):
        save(tmp_path / NAME / name / "1.png", noise(4, 4, 3))
    return tmp_path / NAME


def test_commands_escape_names_and_json_keeps_them(folder, tmp_path):
    shown = output_of("info", folder)
    assert f"{SHOWN}: 1, 猫\u3000é: 1" in shown and is_escaped(shown.replace("\u3000", ""))
    assert (
        NAME in json.loads(output_of("info", folder, "--json"))["splits"]["train"]["class_counts"]
    )
    assert is_escaped(output_of("pack", folder, tmp_path / f"{NAME}.pack"))
    assert is_escaped(output_of("info", tmp_path / f"{NAME}.missing"))
    assert is_escaped(output_of("cache"))


def test_a_file_name_cannot_add_a_line_to_a_report(folder):
    put(folder / NAME / "x\n0 problems.png", b"junk")
    shown = output_of("verify", folder)
    assert is_escaped(shown) and r"x\n0 problems.png" in shown


@pytest.mark.parametrize("kind", [errors.DataError, errors.UnknownKeyError, errors.Mismatch])
def test_errors_escape_names_and_keep_their_lines(kind):
    error = pickle.loads(pickle.dumps(kind(f"no {NAME}\nC:\\data")))
    assert str(error) == f"no {SHOWN}\nC:\\data"
    assert str(kind(f"again: {error}")) == f"again: {error}"


def test_warnings_and_datasets_escape_names():
    with pytest.warns(pf.PixfeedWarning) as caught:
        errors.warn(NAME)
    assert str(caught[0].message) == SHOWN
    assert is_escaped(repr(pf.from_arrays(**{NAME: np.arange(3)})))


def test_a_progress_bar_escapes_its_title(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with progress(NAME, 1) as advance:
        advance(1)
    assert SHOWN in terminal.getvalue() and "\x1b[2J" not in terminal.getvalue()
