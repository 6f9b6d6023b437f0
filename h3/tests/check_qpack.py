"""Decodes the output of the qpack_interop example with pylsqpack.

Usage: check_qpack.py QIF_DIR ENCODED_DIR
"""

import struct
import sys
from pathlib import Path

import pylsqpack

Section = list[tuple[bytes, bytes]]


def read_qif(path: Path) -> list[Section]:
    """Returns the field sections that a .qif file lists."""
    sections: list[Section] = [[]]
    for line in path.read_bytes().splitlines():
        if not line:
            sections.append([])
        elif not line.startswith(b"#"):
            name, _, value = line.partition(b"\t")
            sections[-1].append((name, value))
    return [section for section in sections if section]


def decode(data: bytes, capacity: int, blocked: int) -> list[Section]:
    """Returns the field sections of an encoded file, in the order of their streams."""
    decoder = pylsqpack.Decoder(capacity, blocked)
    sections: dict[int, Section] = {}
    position = 0
    while position < len(data):
        stream, length = struct.unpack_from(">QI", data, position)
        position += 12 + length
        record = data[position - length : position]
        if stream == 0:
            for unblocked in decoder.feed_encoder(record):
                sections[unblocked] = decoder.resume_header(unblocked)[1]
            continue
        try:
            sections[stream] = decoder.feed_header(stream, record)[1]
        except pylsqpack.StreamBlocked:
            continue
    return [sections[stream] for stream in sorted(sections)]


def main() -> None:
    """Checks every encoded file, and exits with a message at the first that differs."""
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    qifs, encoded = Path(sys.argv[1]), Path(sys.argv[2])
    paths = sorted(encoded.glob("*.out.*"))
    if not paths:
        sys.exit(f"no encoded files in {encoded}")
    for path in paths:
        name, _, setup = path.name.partition(".out.")
        capacity, blocked, _ = map(int, setup.split("."))
        if decode(path.read_bytes(), capacity, blocked) != read_qif(qifs / f"{name}.qif"):
            sys.exit(f"pylsqpack decodes {path} to other fields")
        print(f"pylsqpack decoded {path.name}")


if __name__ == "__main__":
    main()
