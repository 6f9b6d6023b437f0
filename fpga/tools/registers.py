"""Writes the constants of registers.toml for each language, or with --check reports stale copies."""

import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FPGA = Path(__file__).resolve().parent.parent
NOTICE = "Generated from fpga/registers.toml by `make fpga-registers`. Do not edit."
MARKER = f"<!-- The rest of this page: {NOTICE} -->\n"


@dataclass
class Row:
    name: str
    value: int
    cells: list[str]

    def literal(self) -> str:
        return str(self.value) if self.value < 10 else hex(self.value)


@dataclass
class Group:
    prefix: str
    title: str
    columns: list[str]
    rows: list[Row]

    def constant(self, row: Row) -> str:
        return f"{self.prefix}_{row.name}".lstrip("_")


def load() -> list[Group]:
    groups = tomllib.loads((FPGA / "registers.toml").read_text())["group"]
    return [
        Group(group["prefix"], group["title"], group["columns"], [Row(r[0], r[1], r[2:]) for r in group["rows"]])
        for group in groups
    ]


def listing(groups: list[Group], heading: str, line: Callable[[str, Row], str]) -> str:
    return "".join(
        "\n" + heading.format(group.title) + "".join(line(group.constant(row), row) for row in group.rows)
        for group in groups
    )


def system_verilog(groups: list[Group]) -> str:
    body = listing(groups, "  // {}\n", lambda name, row: f"  localparam int {name} = 'h{row.value:x};\n")
    return f"// {NOTICE}\npackage rq_map;\n{body}\nendpackage\n"


def c_header(groups: list[Group]) -> str:
    body = listing(groups, "/* {} */\n", lambda name, row: f"#define RQ_{name} {row.literal()}\n")
    return (
        "/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */\n"
        f"/* {NOTICE} */\n#ifndef REVQUIC_MAP_H\n#define REVQUIC_MAP_H\n{body}\n#endif\n"
    )


def rust(groups: list[Group]) -> str:
    body = listing(groups, "// {}\n", lambda name, row: f"pub const {name}: usize = {row.literal()};\n")
    return f"//! The register map and the ring format.\n//!\n//! {NOTICE}\n#![allow(missing_docs)]\n{body}"


def markdown(groups: list[Group], page: str) -> str:
    text = page[: page.index(MARKER)] + MARKER
    for group in groups:
        text += f"\n### {group.title}\n\n| {' | '.join(group.columns)} |\n{'|---' * len(group.columns)}|\n"
        for row in group.rows:
            is_offset = group.columns[1].startswith("Offset")
            value = f"0x{row.value:02x}" if is_offset or row.value >= 4096 else str(row.value)
            text += f"| `{row.name}` | {value} | {' | '.join(row.cells)} |\n"
    return text


def main() -> None:
    groups, page = load(), FPGA.parent / "docs/fpga-interface.md"
    outputs = {
        FPGA / "rtl/rq_map.sv": system_verilog(groups),
        FPGA / "driver/revquic_map.h": c_header(groups),
        FPGA / "host/src/map.rs": rust(groups),
        page: markdown(groups, page.read_text()),
    }
    stale = [path for path, text in outputs.items() if not path.exists() or path.read_text() != text]
    if stale and sys.argv[1:] == ["--check"]:
        sys.exit(f"Out of date, run `make fpga-registers`: {', '.join(map(str, stale))}")
    for path in stale:
        path.write_text(outputs[path])


if __name__ == "__main__":
    main()
