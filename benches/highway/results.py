"""An experiment's results, as JSON and CSV."""

import csv
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import HighwayError

FORMAT = 1


@dataclass
class Run:
    labels: dict[str, str]
    repetition: int
    status: str = "ok"
    error: str = ""
    size: int | None = None
    # The link's, in bits a second.
    rate: float | None = None
    emulator: str | None = None
    logs: str = ""
    notes: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)

    def fail(self, error: str, status: str = "failed") -> None:
        """A run that failed has no figures, so none can reach a plot."""
        self.status, self.metrics = status, {}
        self.error = f"{self.error}; {error}" if self.error else error


@dataclass
class Results:
    started: str
    revision: str
    quick: bool
    planned: int
    configuration: dict[str, Any]
    plots: list[dict[str, Any]]
    hardware: dict[str, Any]
    programs: dict[str, Any]
    runs: list[Run] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> "Results":
        path = folder / "results.json"
        try:
            stored = dict(json.loads(path.read_text(encoding="utf-8-sig")))
            if (version := stored.pop("format", None)) != FORMAT:
                raise HighwayError(f"{path} has format {version}, and this version reads format {FORMAT}")
            stored["runs"] = [Run(**run) for run in stored["runs"]]
            return cls(**stored)
        except (ValueError, TypeError, KeyError) as error:
            raise HighwayError(f"{path} is damaged: {error}") from error

    def save(self, folder: Path) -> None:
        """The file is replaced at once, so an interruption leaves the last whole one."""
        partial = folder / "results.json.partial"
        stored = {"format": FORMAT} | vars(self) | {"runs": [vars(run) for run in self.runs]}
        partial.write_text(json.dumps(stored) + "\n")
        partial.replace(folder / "results.json")

    def save_csv(self, folder: Path) -> None:
        rows = []
        for run in self.runs:
            fields = asdict(run) | {"notes": "; ".join(run.notes)}
            del fields["labels"], fields["metrics"]
            # A sweep over sizes has both a label and a figure of that name.
            labels = {f"{name}_label" if name in fields else name: label for name, label in run.labels.items()}
            rows.append({"format": FORMAT} | labels | fields | run.metrics)
        with (folder / "results.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows({name: _not_a_formula(value) for name, value in row.items()} for row in rows)


def _not_a_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value
