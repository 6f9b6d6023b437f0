"""Measures QUIC clients against servers. docs/measuring.md is the manual."""

import argparse
import signal
import sys
from pathlib import Path

from . import BUILT, SIDES, HighwayError, experiment, runner
from .experiment import Experiment


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benches.highway", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about in {
        "run": "run experiments and write their report",
        "check": "check experiments and count their runs",
        "parts": "name what must be built for experiments",
    }.items():
        command = commands.add_parser(name, help=about)
        command.add_argument("files", type=Path, nargs="+", metavar="EXPERIMENT.toml")
        command.add_argument("--quick", action="store_true", help="apply each file's [quick] table")
        command.add_argument("--hosts", type=Path, metavar="FILE", help="take the [hosts] table from this file")
        command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a key")
        output = "each experiment gets a folder in here (target/highway/results)"
        command.add_argument("--output", type=Path, default=BUILT / "results", metavar="FOLDER", help=output)
        existing = command.add_mutually_exclusive_group()
        for choice, about in {"resume": "go on from earlier results", "overwrite": "replace earlier results"}.items():
            existing.add_argument(f"--{choice}", dest="existing", action="store_const", const=choice, help=about)
    commands.add_parser("report", help="write the report of a folder again").add_argument("folder", type=Path)
    return parser


def _parts(each: Experiment) -> set[str]:
    """In the words of build.sh."""
    if each.options["kind"] == "criterion":
        return {f"criterion:{build}" for build in each.options["builds"]}
    parts = {"tools", *({"perf", "capture"} & set(each.options["collectors"]))}
    for job in each.jobs():
        for side in SIDES:
            if each.folders[job.labels[side]].is_relative_to(BUILT):
                parts.add(f"{job.labels[side]}:{job.settings.get(f'{side}.env.BUILD', 'release')}")
    return parts


def _write_report(folder: Path) -> None:
    # matplotlib takes a second to load, which the other commands need not pay.
    from . import report

    print(f"The report is {report.write(folder)}")


def _interrupt(*_: object) -> None:
    """Only the first signal counts, so that the clean-up is waited for."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _run(experiments: dict[Path, Experiment], arguments: argparse.Namespace) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup ignores SIGHUP, and that is to stay so.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    bad = 0
    for path, each in experiments.items():
        print(f"== {each.options['title']}", flush=True)
        results = runner.execute(each, arguments.output / path.stem, arguments.quick, arguments.existing or "refuse")
        bad += sum(run.status != "ok" for run in results.runs)
    _write_report(arguments.output)
    if bad:
        print(f"{bad} runs did not succeed", file=sys.stderr)
    return 1 if bad else 0


def _main(arguments: argparse.Namespace) -> int:
    if arguments.command == "report":
        _write_report(arguments.folder)
        return 0
    files = arguments.files
    if len({path.stem for path in files}) < len(files):
        raise HighwayError("two experiments have the same file name, and would share a folder")
    experiments = {path: experiment.load(path, arguments.quick, arguments.hosts, arguments.set) for path in files}
    if arguments.command == "run":
        return _run(experiments, arguments)
    if arguments.command == "parts":
        print(*sorted(set().union(*map(_parts, experiments.values()))))
    else:
        for path, each in experiments.items():
            print(f"{path}: {sum(1 for _ in each.jobs())} runs")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(_main(_parser().parse_args()))
    except (HighwayError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted. The hosts are as they were; --resume goes on from here.", file=sys.stderr)
        sys.exit(130)
