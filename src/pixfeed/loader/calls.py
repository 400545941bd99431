"""Reads a trainer's settings from its running call, where it has no hook that tells a dataset."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any


def running_method(owner: type, *names: str) -> Mapping[str, Any]:
    """The variables of the innermost running method of `owner` with one of these names, if any."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in names and isinstance(frame.f_locals.get("self"), owner):
            return frame.f_locals
        frame = frame.f_back
    return {}
