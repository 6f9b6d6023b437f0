"""Runs the in-memory receive benchmarks of benches/ under criterion, one at a time."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from . import BUILT, HighwayError
from .experiment import Experiment, Job
from .host import Host, RunError
from .results import Run

FOLDER = BUILT / "criterion"


class Criterion:
    def __init__(self, experiment: Experiment, host: Host) -> None:
        self.options = experiment.options
        self.host = host

    def describe(self) -> dict[str, Any]:
        programs = {
            f"criterion, {build}": {
                "version": (FOLDER / "VERSION").read_text().strip(),
                "sha256": hashlib.sha256((FOLDER / build).read_bytes()).hexdigest(),
            }
            for build in self.options["builds"]
        }
        return {"hardware": {"host": self.host.call("describe")}, "programs": programs}

    def measure(self, job: Job, logs: Path) -> Run:
        run, duration = Run(job.labels, job.repetition), self.options["duration"]
        name = f"{job.labels['scenario']}/recv/{job.labels['contender']}"
        argv = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), str(FOLDER / job.labels["build"])]
        argv += ["--bench", "--noplot", "--exact", name, "--sample-size=10", "--nresamples=2000"]
        argv += [f"--warm-up-time={duration / 3}", f"--measurement-time={duration}"]
        logs.mkdir(parents=True)
        try:
            output = self.host.call("run", argv, {"CRITERION_HOME": str(logs.resolve())}, timeout=120 + 20 * duration)
        except RunError as error:
            run.fail(str(error))
            return run
        (logs / "output.log").write_text(output)
        for estimates in logs.glob("**/new/estimates.json"):
            nanoseconds = json.loads(estimates.read_text())["mean"]["point_estimate"]
            size = json.loads(estimates.with_name("benchmark.json").read_text())["throughput"]["Bytes"]
            run.metrics = {"throughput": size * 8 / nanoseconds, "nanoseconds": nanoseconds}
        if not run.metrics:
            run.fail(f"there is no benchmark {name}")
        return run


@contextmanager
def open_criterion(experiment: Experiment) -> Iterator[Criterion]:
    for build in experiment.options["builds"]:
        if not (FOLDER / build).exists():
            raise HighwayError(f"the {build} benchmarks are not built; run: make highway-build PARTS=criterion:{build}")
    with closing(Host("local")) as host:
        yield Criterion(experiment, host)
