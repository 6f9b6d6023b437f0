"""Draws a plot of an experiment as SVG, and gives its figures as a table."""

import math
import statistics
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from . import SIDES, metrics
from .experiment import Settings, under
from .results import Run

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#999999", "#d55e00", "#f0e442")
STYLE: dict[Any, Any] = {
    "svg.hashsalt": "highway",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}
# Student's t for a two-sided 95% interval, by degrees of freedom. One in between takes the wider value.
_T_95 = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26, 14: 2.14, 19: 2.09, 49: 2.01}

Table = list[list[str]]


@dataclass
class Grid:
    """Runs by their place on the x axis and their series. Runs of different settings never share a cell."""

    x_name: str
    series_name: str
    cells: dict[tuple[str, str], list[Run]]

    @property
    def xs(self) -> list[str]:
        return list(dict.fromkeys(x for x, _ in self.cells))

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(series for _, series in self.cells))

    def values(self, x: str, series: str, metric: str) -> list[float]:
        return [run.metrics[metric] for run in self.cells.get((x, series), ()) if metric in run.metrics]

    def gap(self, x: str, series: str) -> str:
        """What to show where there is no figure."""
        return "/".join(sorted({run.status for run in self.cells.get((x, series), ())} - {"ok"}))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 200 or value == round(value) else f"{value:.{1 if value >= 100 else 2}f}"


def _arrange(plot: Settings, runs: list[Run]) -> Grid:
    only = under(plot, "only.")
    runs = [run for run in runs if all(run.labels[name] in wanted for name, wanted in only.items())]
    names = list(runs[0].labels) if runs else []
    x, series = plot["x"], plot["series"]
    if plot["kind"] == "heatmap" and "pair" in names:
        x, series = x or "server", series or "client"
    covered = {"pair"} if {x, series} & set(SIDES) else set(SIDES)
    varying = [name for name in names if len({run.labels[name] for run in runs}) > 1]
    rest = [name for name in varying if name not in {x, series, *covered}]
    if plot["kind"] == "breakdown":
        x_names, series_names = [name for name in (x, series, *rest) if name], []
    else:
        x_names = [x] if x else rest[-1:]
        series_names = [name for name in (series, *rest) if name and name not in x_names]
    x_names = x_names or names[:1]
    cells: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        place, kind = (", ".join(run.labels[name] for name in part) for part in (x_names, series_names))
        cells.setdefault((place, kind), []).append(run)
    return Grid(", ".join(x_names).replace("_", " "), ", ".join(series_names).replace("_", " "), cells)


def _margin(values: list[float]) -> float:
    if len(values) < 2:
        return 0
    t = _T_95[max(known for known in _T_95 if known < len(values))]
    return t * statistics.stdev(values) / math.sqrt(len(values))


def _legend(axes: Axes, names: list[str], title: str) -> None:
    patches = [Patch(color=COLOURS[index % len(COLOURS)]) for index in range(len(names))]
    axes.legend(patches, names, title=title, alignment="left", loc="upper left", bbox_to_anchor=(1, 1))


def _side_by_side(axes: Axes, grid: Grid, metric: str, as_bars: bool) -> None:
    xs, all_series = grid.xs, grid.series
    width = 0.8 / len(all_series)
    for index, series in enumerate(all_series):
        colour = COLOURS[index % len(COLOURS)]
        for place, x in enumerate(xs):
            at = place - 0.4 + width * (index + 0.5)
            values = grid.values(x, series, metric)
            if not values:
                axes.text(at, 0, f" {grid.gap(x, series)}", rotation=90, ha="center", va="bottom", color=colour)
            elif as_bars:
                axes.bar(at, statistics.mean(values), width * 0.9, yerr=_margin(values), color=colour, ecolor="#333")
            else:
                line = {"color": colour, "linewidth": 1.2}
                axes.boxplot(
                    [values],
                    positions=[at],
                    widths=min(width * 0.8, 0.4),
                    patch_artist=True,
                    manage_ticks=False,
                    showmeans=True,
                    boxprops={"facecolor": f"{colour}44", "edgecolor": colour},
                    medianprops=line | {"linewidth": 2},
                    whiskerprops=line,
                    capprops=line,
                    flierprops={"markeredgecolor": colour, "markersize": 3},
                    meanprops={"markerfacecolor": colour, "markeredgecolor": colour, "markersize": 4},
                )
    if len(xs) > 10:
        axes.set_xticks(range(len(xs)), xs, rotation=45, ha="right")
    else:
        axes.set_xticks(range(len(xs)), [textwrap.fill(x, 90 // len(xs), break_long_words=False) for x in xs])
    axes.set_xticks([place + 0.5 for place in range(len(xs) - 1)], minor=True)
    axes.tick_params(axis="x", which="minor", length=0)
    axes.grid(axis="x", which="minor")
    axes.grid(axis="y")
    axes.set(xlim=(-0.5, len(xs) - 0.5), xlabel=grid.x_name, ylabel=metrics.ALL[metric].label)
    axes.set_ylim(0, max(axes.dataLim.y1, 0) * 1.06 or 1)
    if grid.series_name:
        _legend(axes, all_series, grid.series_name)


def _heatmap(axes: Axes, grid: Grid, metric: str) -> None:
    xs, all_series = grid.xs, grid.series
    rows = [[statistics.median(grid.values(x, series, metric) or [math.nan]) for x in xs] for series in all_series]
    top = max((value for row in rows for value in row if not math.isnan(value)), default=0) or 1
    mesh = axes.pcolormesh(rows, cmap="Blues", vmin=0, vmax=top, edgecolors="white", linewidth=1)
    for y, (series, row) in enumerate(zip(all_series, rows, strict=True)):
        for at, (x, value) in enumerate(zip(xs, row, strict=True)):
            text = grid.gap(x, series) if math.isnan(value) else number(value)
            axes.text(at + 0.5, y + 0.5, text, ha="center", va="center", color="white" if value > 0.6 * top else "#111")
    axes.set_xticks([at + 0.5 for at in range(len(xs))], [textwrap.fill(x, 10, break_long_words=False) for x in xs])
    axes.set_yticks([y + 0.5 for y in range(len(rows))], all_series)
    axes.set(xlabel=grid.x_name, ylabel=grid.series_name)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.figure.colorbar(mesh, ax=axes, label=f"{metrics.ALL[metric].label}, median")


def _breakdown(axes: Axes, grid: Grid, metric: str) -> Table:
    table = [[f"Mean % of samples, by {grid.x_name}", *metrics.CATEGORIES.values()]]
    for y, x in enumerate(grid.xs):
        shares = [statistics.mean(grid.values(x, "", f"{metric}.{name}") or [0]) for name in metrics.CATEGORIES]
        table.append([x, *(f"{share:.1f}" if any(shares) else grid.gap(x, "") for share in shares)])
        axes.text(0, y, f" {grid.gap(x, '')}" if not any(shares) else "", va="center")
        for index, share in enumerate(shares):
            left = sum(shares[:index])
            axes.barh(y, share, 0.7, left=left, color=COLOURS[index])
            if share >= 4:
                colour = "white" if index in (0, 2) else "#111"
                axes.text(left + share / 2, y, f"{share:.0f}", ha="center", va="center", color=colour)
    axes.set_yticks(range(len(grid.xs)), grid.xs)
    axes.set(xlim=(0, 100), xlabel=f"Share of the {metric.partition('.')[0]}'s perf samples (%)")
    axes.invert_yaxis()
    _legend(axes, list(metrics.CATEGORIES.values()), "")
    return table


def _table(grid: Grid, metric: str, as_bars: bool) -> Table:
    def cell(x: str, series: str) -> str:
        values = grid.values(x, series, metric)
        if not values:
            return grid.gap(x, series)
        if as_bars:
            return number(statistics.mean(values)) + (f" ± {number(_margin(values))}" if len(values) > 1 else "")
        return number(statistics.median(values))

    header = [f"{'Mean and 95% interval' if as_bars else 'Median'}, by {grid.x_name}", *grid.xs]
    return [header, *([series, *(cell(x, series) for x in grid.xs)] for series in grid.series)]


def draw(plot: Settings, runs: list[Run], path: Path) -> Table | None:
    """Returns None, and draws nothing, if none of the plot's runs has been made yet."""
    grid, kind, metric = _arrange(plot, runs), plot["kind"], plot["metric"]
    if not grid.cells:
        return None
    rows = {"heatmap": len(grid.series), "breakdown": len(grid.xs)}.get(kind, 5)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 1.3 + 0.42 * rows), layout="constrained")
        axes = figure.subplots()
        axes.set_title(plot["title"], loc="left", fontweight="bold")
        if kind == "breakdown":
            table = _breakdown(axes, grid, metric)
        else:
            table = _table(grid, metric, kind == "bars")
            if kind == "heatmap":
                _heatmap(axes, grid, metric)
            else:
                _side_by_side(axes, grid, metric, kind == "bars")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return table
