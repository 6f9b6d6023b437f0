"""Command line: runs the chosen jobs, prints the matrix, and fails if any job did."""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatchcase
from pathlib import Path

from . import plan
from .endpoints import ENDPOINTS, ROOT
from .execute import Job, Outcome, Verdict, execute


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m interop.runner", description="Runs the interop matrix.")
    parser.add_argument("patterns", nargs="*", metavar="CLIENT:SERVER:CASE", help="only these; * is a wildcard")
    parser.add_argument("--quick", action="store_true", help="only the subset that CI runs")
    parser.add_argument("--pair", nargs=2, choices=ENDPOINTS, metavar=("CLIENT", "SERVER"), help="any two, gaps too")
    parser.add_argument("--jobs", type=int, default=6, help="cases at once (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="of the files and the faults (default: %(default)s)")
    parser.add_argument("--logs", type=Path, default=ROOT / "target/interop", help="default: target/interop")
    return parser.parse_args()


def select(arguments: argparse.Namespace) -> list[plan.Table]:
    def wanted(job: Job) -> bool:
        named = not arguments.patterns or any(fnmatchcase(job.name, pattern) for pattern in arguments.patterns)
        return named and (plan.is_quick(job) or not arguments.quick)

    tables = [plan.pair(*arguments.pair)] if arguments.pair else plan.tables()
    return [plan.Table(table.title, jobs) for table in tables if (jobs := list(filter(wanted, table.jobs)))]


def run(jobs: list[Job], arguments: argparse.Namespace) -> dict[str, Outcome]:
    outcomes = {}
    with ProcessPoolExecutor(arguments.jobs) as pool:
        pending = {}
        for job in sorted(jobs, key=lambda job: -job.case.seconds):
            folder = arguments.logs.resolve() / job.name.replace(":", "_")
            seed = random.Random(f"{arguments.seed} {job.name}").getrandbits(32)
            pending[pool.submit(execute, job, folder, seed)] = job, folder
        for future in as_completed(pending):
            job, folder = pending[future]
            outcome = outcomes[job.name] = future.result()
            logs = f" (see {folder})" if outcome.verdict is Verdict.FAILED else ""
            print(f"{outcome.verdict.value:4} {job.name} {outcome.remark}{logs}".rstrip(), flush=True)
    return outcomes


def print_table(table: plan.Table, outcomes: dict[str, Outcome]) -> None:
    pairs = list(dict.fromkeys((job.client.name, job.server.name) for job in table.jobs))
    rows = [["client", *(client for client, _ in pairs)], ["server", *(server for _, server in pairs)]]
    for case in dict.fromkeys(job.case.name for job in table.jobs):
        cells = (outcomes.get(f"{client}:{server}:{case}") for client, server in pairs)
        rows.append([case, *(cell.verdict.value if cell else "" for cell in cells)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{table.title}")
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def main() -> int:
    arguments = parse_arguments()
    tables = select(arguments)
    if not tables:
        sys.exit("no job matches; a pattern looks like 'revquic:ngtcp2:*'")
    outcomes = run([job for table in tables for job in table.jobs], arguments)
    for table in tables:
        print_table(table, outcomes)

    print("\nok: passed. n/a: unsupported by the peer. Blank: not planned for this pair.")
    gaps = {(name.split(":")[2], o.remark) for name, o in outcomes.items() if o.verdict is Verdict.UNSUPPORTED}
    for case, reason in sorted(gaps):
        print(f"n/a  {case}: {reason}")
    for name, outcome in sorted(outcomes.items()):
        if outcome.verdict is Verdict.FAILED:
            print(f"FAIL {name}: {outcome.remark}")
    count = Counter(outcome.verdict for outcome in outcomes.values())
    passed, failed, unsupported = (count[verdict] for verdict in Verdict)
    print(f"interop: {passed} passed, {failed} failed, {unsupported} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
