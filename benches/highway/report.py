"""Writes the HTML report of one experiment or several."""

import os
import statistics
from collections import Counter
from html import escape
from pathlib import Path
from urllib.parse import quote

from . import SIDES, HighwayError, plots
from .plots import Table, number
from .results import Results, Run
from .runner import name_of

BUSY_PERCENT = 85
FULL_LINK = 0.85
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 60rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { margin-top: 3rem; border-bottom: 1px solid #ccc }
figure { margin: 1.5rem 0 } img { width: 100% }
.table { overflow-x: auto; margin: .5rem 0 }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: right; vertical-align: top }
th:first-child, td:first-child, .words th, .words td { text-align: left }
summary { cursor: pointer; color: #0b5cad } a { color: #0b5cad }
.facts { color: #555; font-size: 13px } .bad { color: #b3261e; font-weight: 600 }
"""


def limit(medians: dict[str, float], rate: float | None) -> str:
    """The likely bottleneck, from the medians of one configuration."""
    if rate and medians["goodput"] * 1e6 >= FULL_LINK * rate:
        return "the link"
    if "client.cpu_percent" not in medians:
        return "unknown without the cpu collector"
    causes = [f"{side} CPU" for side in SIDES if medians[f"{side}.cpu_percent"] >= BUSY_PERCENT]
    if medians.get("client.drops") or medians.get("host.drops"):
        causes.append("receive buffer")
    return ", ".join(causes) or "waiting: windows, loss or round trips"


def _table(rows: Table, style: str = "") -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
    )
    return f'<div class="table {style}"><table>{"".join(lines)}</table></div>'


def _details(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"


def _limits(runs: list[Run]) -> Table:
    columns = {"goodput": "Mbit/s", "client.cpu_percent": "Client CPU %", "server.cpu_percent": "Server CPU %"}
    columns |= {"client.drops": "Drops", "host.drops": "Drops", "client.packets_sent": "Client packets"}
    columns = {name: title for name, title in columns.items() if any(name in run.metrics for run in runs)}
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(name_of(run), []).append(run)
    rows = [["Medians", "Runs", "MiB", *columns.values(), "Likely limit"]]
    for name, group in groups.items():
        medians = {key: statistics.median(run.metrics[key] for run in group) for key in columns}
        figures = [number(value) for value in ((group[0].size or 0) / 2**20, *medians.values())]
        rows.append([name, str(len(group)), *figures, limit(medians, group[0].rate)])
    return rows


def _tally(results: Results) -> str:
    counts = Counter(run.status for run in results.runs) + Counter({"not run": results.planned - len(results.runs)})
    return ", ".join(
        f"{count} runs ok" if status == "ok" else f'<span class="bad">{count} {escape(status)}</span>'
        for status, count in counts.items()
    )


def _section(index: int, results: Results, folder: Path, page_folder: Path) -> str:
    def link(name: str) -> str:
        return quote(os.path.relpath(folder / name, page_folder))

    options = results.configuration["options"]
    facts = [results.started, options.get("hosts.kind", "in memory"), *["quick version"] * results.quick]
    facts += sorted({f"link by {run.emulator}" for run in results.runs if run.emulator not in (None, "none")})
    parts = [
        f'<h2 id="experiment-{index}">{escape(options["title"])}</h2><p>{escape(options["about"])}</p>',
        f'<p class="facts">{_tally(results)} · {escape(" · ".join(facts))} · '
        f'<a href="{link("results.json")}">JSON</a> · <a href="{link("results.csv")}">CSV</a></p>',
    ]
    (folder / "plots").mkdir(exist_ok=True)
    for position, plot in enumerate(results.plots, start=1):
        name = f"plots/{position}-{plot['kind']}.svg"
        if table := plots.draw(plot, results.runs, folder / name):
            image = f'<img src="{link(name)}" alt="{escape(plot["title"] or plot["metric"])}">'
            parts.append(f'<figure><a href="{link(name)}">{image}</a>{_details("Figures", _table(table))}</figure>')

    notes: dict[str, dict[str, None]] = {}
    for run in results.runs:
        for note in run.notes:
            notes.setdefault(note, {})[run.labels["pair"]] = None
    parts += [
        f'<p class="facts">Note: {escape(note)} ({escape(", ".join(pairs))}).</p>' for note, pairs in notes.items()
    ]
    if failed := [[name_of(run), run.status, run.error, run.logs] for run in results.runs if run.status != "ok"]:
        parts.append(_table([["Run", "Outcome", "Why", "Logs"], *failed], "words"))
    if transfers := [run for run in results.runs if "goodput" in run.metrics]:
        parts.append(_details("What limits each configuration", _table(_limits(transfers))))
    setup = [["What", "Version or hardware"], ["framework", results.revision]]
    setup += [[name, f"{each['version']} ({each['sha256'][:12]})"] for name, each in results.programs.items()]
    for name, hardware in results.hardware.items():
        setup.append([name, ", ".join(f"{key}: {value}" for key, value in hardware.items() if value is not None)])
    parts.append(_details("Versions and hardware", _table(setup, "words")))
    return "\n".join(parts)


def write(folder: Path) -> Path:
    """Reports on the results in the folder, or else on those in the folders within."""
    found = list(folder.glob("results.json")) or sorted(folder.glob("*/results.json"))
    if not found:
        raise HighwayError(f"there is no results.json in {folder} or in a folder within it")
    experiments = [(Results.load(path.parent), path.parent) for path in found]
    contents = "".join(
        f'<li><a href="#experiment-{index}">{escape(results.configuration["options"]["title"])}</a> '
        f'<span class="facts">{_tally(results)}</span></li>'
        for index, (results, _) in enumerate(experiments)
    )
    sections = "\n".join(_section(index, *each, folder) for index, each in enumerate(experiments))
    page = folder / "index.html"
    page.write_text(
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>QUIC measurements</title><style>{STYLE}</style>\n<h1>QUIC measurements</h1>"
        '<p class="facts">Boxes show the quartiles, a thick line the median and a triangle the mean. '
        "Bars show the mean with its 95% confidence interval. Failed runs are in no plot.</p>"
        f"{f'<ul>{contents}</ul>' if len(experiments) > 1 else ''}\n{sections}\n</html>\n",
        encoding="utf-8",
    )
    return page
