"""Works through an experiment's runs, showing progress and saving after each."""

import json
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from . import ROOT, HighwayError
from .criterion import open_criterion
from .experiment import Experiment
from .results import Results, Run
from .transfer import open_transfers


def _revision() -> str:
    if not shutil.which("git"):
        return "unknown"
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    return described.stdout.strip() or "unknown"


def name_of(run: Run) -> str:
    return ", ".join(label for name, label in run.labels.items() if name not in ("client", "server"))


def _outcome(run: Run) -> str:
    if run.status != "ok":
        # An implementation's output must not drive the terminal.
        return f"{run.status.upper()}: {''.join(c if c.isprintable() else '?' for c in run.error)}"
    if "goodput" in run.metrics:
        return f"{run.metrics['goodput']:,.1f} Mbit/s"
    return f"{run.metrics['nanoseconds']:,.0f} ns"


def _take_over(results: Results, folder: Path) -> None:
    """Runs are comparable only if nothing has changed in between."""
    earlier = Results.load(folder)
    for part in ("configuration", "programs", "hardware"):
        if getattr(earlier, part) != json.loads(json.dumps(getattr(results, part))):
            raise HighwayError(f"cannot resume {folder}: it was run with other {part}; use --overwrite")
    results.started, results.runs = earlier.started, earlier.runs


def execute(experiment: Experiment, folder: Path, quick: bool, existing: str) -> Results:
    """`existing` says what to do about earlier results in the folder: refuse, resume or overwrite."""
    has_results = (folder / "results.json").exists()
    if has_results and existing == "refuse":
        raise HighwayError(f"{folder} has results already; add --resume or --overwrite, or choose another --output")
    if not has_results and folder.exists() and any(folder.iterdir()):
        raise HighwayError(f"{folder} holds other files than results; choose another --output")
    jobs = list(experiment.jobs())
    configuration = {"options": experiment.options, "settings": experiment.settings, "axes": experiment.axes}
    opener = open_criterion if experiment.options["kind"] == "criterion" else open_transfers
    with opener(experiment) as bench:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        results = Results(started, _revision(), quick, len(jobs), configuration, experiment.plots, **bench.describe())
        if has_results and existing == "resume":
            _take_over(results, folder)
        else:
            for part in ("runs", "plots"):
                shutil.rmtree(folder / part, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        results.save(folder)

        done_before, start = len(results.runs), time.monotonic()
        try:
            for number, job in enumerate(jobs[done_before:], start=done_before + 1):
                logs = f"runs/{number:05}"
                shutil.rmtree(folder / logs, ignore_errors=True)
                run = bench.measure(job, folder / logs)
                run.logs = logs
                results.runs.append(run)
                results.save(folder)
                pace = (time.monotonic() - start) / (number - done_before)
                left = timedelta(seconds=round(pace * (len(jobs) - number)))
                print(f"[{number}/{len(jobs)}, {left} left] {name_of(run)}: {_outcome(run)}", flush=True)
        finally:
            results.save_csv(folder)
    return results
