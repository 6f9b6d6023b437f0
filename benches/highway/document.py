"""Reads TOML as a flat list of keys that know their lines."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import HighwayError

Key = tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """A value, or an empty dict for a table's header. A table in an array has its index in the key."""

    key: Key
    value: Any
    place: str

    @property
    def name(self) -> str:
        return ".".join(self.key)

    def error(self, problem: str) -> HighwayError:
        return HighwayError(f"{self.place}: {self.name}: {problem}")


def _leaves(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _leaves((*key, name), inner)
    else:
        yield key, value


def _statements(text: str) -> Iterator[tuple[int, bool, dict[str, Any]]]:
    """tomllib reports no positions. But in a valid file, each statement is valid by itself."""
    pending, first = "", 1
    for number, line in enumerate(text.split("\n"), start=1):
        pending += line + "\n"
        try:
            parsed = tomllib.loads(pending)
        except tomllib.TOMLDecodeError:
            continue
        if parsed:
            yield first, pending.lstrip().startswith("["), parsed
        pending, first = "", number + 1


def read(path: Path) -> list[Entry]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise HighwayError(f"{path}: this is not UTF-8 text") from error
    except tomllib.TOMLDecodeError as error:
        raise HighwayError(f"{path}: {error}") from error

    entries = []
    table: Key = ()
    arrays: Counter[str] = Counter()
    for line, is_header, parsed in _statements(text):
        if is_header:
            ((table, value),) = _leaves((), parsed)
            if isinstance(value, list):
                if len(table) > 1:
                    raise Entry(table, value, f"{path}:{line}").error("this cannot be an array of tables")
                arrays[table[0]] += 1
            if table[0] in arrays:
                table = (table[0], str(arrays[table[0]]), *table[1:])
            parsed = {}
        entries += [Entry(key, value, f"{path}:{line}") for key, value in _leaves(table, parsed)]
    return entries


def from_argument(argument: str) -> list[Entry]:
    """Reads KEY=VALUE. A value that is not TOML counts as a string."""
    key, is_assignment, value = argument.partition("=")
    if not is_assignment or not key.strip():
        raise HighwayError(f"--set {argument}: expected KEY=VALUE")
    try:
        return [Entry(*leaf, "--set") for leaf in _leaves((), tomllib.loads(argument))]
    except tomllib.TOMLDecodeError:
        return [Entry(tuple(key.strip().split(".")), value, "--set")]
