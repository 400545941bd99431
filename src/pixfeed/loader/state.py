"""Saves and restores a loader's position in its data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest
from pixfeed.data.schema import Schema
from pixfeed.dataset.samplers import Sampler

VERSION = 1


class Cursor(NamedTuple):
    """The position of the next row that a loader will serve.

    A mix's sources carry on across epochs, at epoch * length + shift + position. The shift is 0
    until a resume with another global batch size changes the length of an epoch.
    """

    epoch: int = 0
    position: int = 0
    shift: int = 0

    def next_epoch(self) -> "Cursor":
        return Cursor(self.epoch + 1, 0, self.shift)


class RunIdentity(NamedTuple):
    """The data, order and batch size that a saved cursor refers to."""

    seed: int | None  # None accepts the seed that a state was saved with
    shuffle: bool | str
    fingerprint: str
    global_batch_size: int
    length: int


def class_digest(schema: Schema) -> str:
    """Hash the class names in their order, or return "" if the classes have no names."""
    shown = [(name, names) for name, names in schema.classes.items() if name in schema.names]
    return digest(sorted(shown)) if shown else ""


def save(identity: RunIdentity, classes: str, cursor: Cursor) -> dict[str, Any]:
    state = {"version": VERSION, **identity._asdict(), **cursor._asdict()}
    return state | {"classes": classes} if classes else state


def check_classes(state: Mapping[str, Any], schema: Schema) -> None:
    """Refuse a state whose labels meant other classes, which the resumed model would unlearn."""
    if "classes" not in state:
        if advice := schema.renumbering_advice():
            raise ConfigError(f"state was saved when the classes had other numbers. {advice}")
    elif state["classes"] and class_digest(schema) not in ("", state["classes"]):
        raise ConfigError(
            "state was saved when the classes had other names or another order, so a label may "
            "now mean another class. Load the data with classes= the list that it had then. If "
            "every class has kept its number, set state['classes'] = ''."
        )


def saved_cursor(state: Mapping[str, Any], identity: RunIdentity) -> Cursor:
    """Return the cursor as it was saved, after checking that the data and order match."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ConfigError(f"state must come from Loader.state_dict(), not be {state!r:.100}")
    if state["version"] != VERSION:
        raise ConfigError(f"state has version {state['version']!r}; upgrade pixfeed to load it")
    if missing := [name for name in (*RunIdentity._fields, *Cursor._fields) if name not in state]:
        raise ConfigError(f"state lacks {missing[0]!r}")
    for name in ("seed", "shuffle"):
        if getattr(identity, name) not in (state[name], None):
            raise ConfigError(
                f"state was saved with {name}={state[name]!r}, "
                f"but this loader has {name}={getattr(identity, name)!r}"
            )
    if state["fingerprint"] != identity.fingerprint:
        parts = "length, columns and views"
        if identity.shuffle == "blocks":
            parts += ", shards and window"
        raise ConfigError(f"state was saved from other data: its fingerprint (of {parts}) differs")
    length = checks.integer("state's length", state["length"], 0)
    epoch = checks.integer("state's epoch", state["epoch"], 0)
    position = checks.integer("state's position", state["position"], 0, length)
    return Cursor(epoch, position, checks.integer("state's shift", state["shift"]))


def restore(state: Mapping[str, Any], identity: RunIdentity, sampler: Sampler) -> Cursor:
    """Return the saved cursor, converted to the current global batch size."""
    epoch, position, shift = saved_cursor(state, identity)
    size = identity.global_batch_size
    if state["global_batch_size"] != size and sampler.depends_on_batch:
        if position:
            raise ConfigError(
                f"state was saved within an epoch, whose order depends on its global batch size of "
                f"{state['global_batch_size']}, not {size}. Keep that, or start at an epoch's end."
            )
    elif state["global_batch_size"] != size and sampler.always_full:
        served = epoch * state["length"] + shift + position
        position = min(position // size * size, identity.length - size)
        shift = served - epoch * identity.length - position
    return Cursor(epoch, position, shift)
