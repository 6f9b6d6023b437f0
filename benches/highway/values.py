"""The kinds of value in an experiment. Each reader returns the value or raises ValueError."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any

Reader = Callable[[Any], Any]


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"expected one of {', '.join(choices)}"


def _quantity(value: Any, units: dict[str, float], example: str, most: float) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(\S*)", str(value))
    if not match or match[2] not in units:
        raise ValueError(f"expected {example}, not {value!r}")
    amount = float(match[1]) * units[match[2]]
    if amount > most:
        raise ValueError(f"{value} is too much")
    return amount


def size(value: Any) -> int:
    units = {"": 1.0} | {name + tail: 1024.0**n for n, name in enumerate("KMG", 1) for tail in ("", "iB")}
    amount = int(_quantity(value, units, 'a size such as "208K", "2.5M" or "8G"', 2**40))
    if amount == 0:
        raise ValueError("must be at least one byte")
    return amount


def buffer_size(value: Any) -> int:
    if not 4096 <= size(value) <= 2**30:
        raise ValueError("must be from 4K to 1G")
    return size(value)


def rate(value: Any) -> float:
    amount = _quantity(value, {"kbit": 1e3, "Mbit": 1e6, "Gbit": 1e9}, 'a rate such as "100Mbit" or "1Gbit"', 1e12)
    if amount < 1e4:
        raise ValueError("must be at least 10kbit")
    return amount


def seconds(value: Any) -> float:
    return _quantity(value, {"us": 1e-6, "ms": 1e-3, "s": 1}, 'a time such as "500us", "15ms" or "60s"', 86400)


def positive_seconds(value: Any) -> float:
    if seconds(value) == 0:
        raise ValueError("must be more than zero")
    return seconds(value)


def share(value: Any) -> float:
    return _quantity(value, {"%": 0.01}, 'a share such as "0.5%"', 1)


def whole(least: int, most: int) -> Reader:
    def read(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise ValueError(f"expected a whole number from {least} to {most}, not {value!r}")
        return value

    return read


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, not {value!r}")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"expected a string, not {value!r}")
    return value


def scalar(value: Any) -> str:
    """Any single value, as a program or a label would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else text(value)


def word(value: Any) -> str:
    """A name that cannot be taken for an option or a path."""
    if not re.fullmatch(r"\w[\w.@:%+-]*", text(value)):
        raise ValueError(f"expected a name without spaces or slashes, not {value!r}")
    return str(value)


def one_of(*choices: str) -> Reader:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is unknown; {suggest(str(value), choices)}")
        return str(value)

    return read


def list_of(item: Reader) -> Reader:
    def read(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError(f"expected a list in [ ], not {value!r}")
        return [item(each) for each in value]

    return read
