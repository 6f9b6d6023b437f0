"""Runs the framework as a user does."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import ROOT

EXPERIMENTS = ROOT / "benches/highway/experiments"
MOCK = f"""
implementations.mock = "{Path(__file__).with_name("mock")}"
pairs = ["mock"]
size = "64K"
"""


def script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def command(folder: Path, text: str, *options: str) -> list[str]:
    (folder / "test.toml").write_text(text)
    return [sys.executable, "-m", "benches.highway", "run", f"{folder}/test.toml", f"--output={folder}/out", *options]


def run(argv: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=900)


def stored_runs(folder: Path) -> list[dict[str, Any]]:
    return list(json.loads((folder / "out/test/results.json").read_text())["runs"])


def measure(folder: Path, text: str, *options: str, status: int = 0) -> list[dict[str, Any]]:
    ended = run(command(folder, text, *options))
    assert ended.returncode == status, ended.stdout + ended.stderr
    return stored_runs(folder)


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)
