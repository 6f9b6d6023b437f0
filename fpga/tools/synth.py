"""Synthesizes the RTL for Xilinx 7-series with yosys, and prints what each module needs.

Usage: synth.py FOLDER, which takes the log. Fails if the design does not fit a Zynq-7020.
"""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

RTL = Path(__file__).resolve().parent.parent / "rtl"
TOP = "revquic_offload"
ZYNQ_7020 = {"LUTs": 53_200, "Flip-flops": 106_400, "RAMB36": 140}
# Modules below the top's own that get a row too.
DETAILED = {"rq_gcm", "rq_keystream", "rq_ghash", "rq_aes_block"}

# What a primitive takes. Distributed RAM and shift registers are made of LUTs.
COSTS: dict[str, tuple[str, float]] = {
    **{name: ("LUTs", 1) for name in ["LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6", "INV", "SRL16E", "SRLC32E"]},
    **{name: ("LUTs", 4) for name in ["RAM32M", "RAM64M"]},
    **{name: ("Flip-flops", 1) for name in ["FDRE", "FDSE"]},
    "RAMB36E1": ("RAMB36", 1),
    "RAMB18E1": ("RAMB36", 0.5),
}
# These come with the slices that hold the LUTs.
FREE = {"MUXF7", "MUXF8", "CARRY4"}

Design = dict[str, Counter[str]]


def synthesize(folder: Path) -> Design:
    """The cells of each module."""
    script = (
        f"read_verilog -sv {' '.join((RTL / 'files.f').read_text().split())}; "
        f"synth_xilinx -family xc7 -top {TOP} -noiopad -noclkbuf -nodsp; check -assert; stat"
    )
    log = folder / "synth.log"
    # The library of yosys has wider ports on its block RAMs than the primitives.
    subprocess.run(["yosys", "-q", "-w", "Resizing cell port", "-l", log, "-p", script], cwd=RTL, check=True)
    report = log.read_text().rpartition("Printing statistics.")[2].partition("=== design hierarchy ===")[0]
    parts = re.split(r"^=== (\S+) ===$", report, flags=re.MULTILINE)
    return {
        name: Counter({cell: int(count) for cell, count in re.findall(r"^ {5}(\S+) +(\d+)$", text, re.MULTILINE)})
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def usage(design: Design, module: str) -> dict[str, float]:
    """What a module takes, with all that is inside it."""
    total = dict.fromkeys(ZYNQ_7020, 0.0)
    for cell, count in design[module].items():
        if cell in design:
            for resource, amount in usage(design, cell).items():
                total[resource] += count * amount
        elif cell in COSTS:
            total[COSTS[cell][0]] += count * COSTS[cell][1]
        elif cell not in FREE:
            sys.exit(f"{module} has a cell of unknown cost: {cell}")
    return total


def print_row(name: str, amounts: dict[str, float]) -> None:
    print(f"| {name} | {' | '.join(f'{amount:,g}' for amount in amounts.values())} |")


def print_parts(design: Design, module: str, depth: int) -> None:
    for cell in design[module]:
        if cell in design and (depth == 0 or cell in DETAILED):
            print_row(f"{'- ' * depth}`{cell}`", usage(design, cell))
            print_parts(design, cell, depth + 1)


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    design = synthesize(folder)
    total = usage(design, TOP)
    print(f"| Module | {' | '.join(ZYNQ_7020)} |\n|---|--:|--:|--:|")
    print_parts(design, TOP, 0)
    print_row("Total", total)
    print(f"| Of a Zynq-7020 | {' | '.join(f'{total[name] / limit:.0%}' for name, limit in ZYNQ_7020.items())} |")
    if not all(0 < total[name] <= limit for name, limit in ZYNQ_7020.items()):
        sys.exit("The design does not fit a Zynq-7020, or the report of yosys was not understood.")


if __name__ == "__main__":
    main()
