"""Flattens nested records into columns with dotted names."""

from collections.abc import Mapping
from typing import Any


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, Mapping) for v in value)


def flattened(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Flatten a nested record, joining the keys with dots.

    {"a": {"b": 1}} gives {"a.b": 1}, and {"a": [{"b": 1}, {"b": 2}]} gives {"a.b": [1, 2]}.
    """
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if _is_list_of_records(value):
            entries = [flattened(entry) for entry in value]
            fields = dict.fromkeys(field for entry in entries for field in entry)
            flat |= {f"{name}.{field}": [entry.get(field) for entry in entries] for field in fields}
        elif isinstance(value, Mapping):
            flat |= {f"{name}.{field}": inner for field, inner in flattened(value).items()}
        else:
            flat[name] = value
    return flat
