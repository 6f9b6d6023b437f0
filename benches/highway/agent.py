"""Acts on one host for the framework, which sends this file to the host's Python and then calls it in JSON lines.

Whatever it changes or starts, it notes how to undo. It does so when told, and when its input ends. So a host is put
right even if the framework is killed or the ssh connection breaks. It needs only the standard library.
"""

import contextlib
import hashlib
import json
import os
import platform
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

PATIENCE = 120.0
# A measured program must not inherit these from the shell that started the framework.
NOT_INHERITED = ("QLOGDIR", "CERTS", "CIPHER", "BUILD", "OPTIONS")


class Abandoned(BaseException):
    """The framework has gone, or this process was told to end."""


def members(session: int) -> Iterator[int]:
    """The living processes of a session."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            if int(fields[3]) == session and fields[0] != b"Z":
                yield int(name)


def last_words(output: bytes) -> str:
    return " ".join(output[-400:].decode(errors="replace").split())


class Agent:
    def __init__(self) -> None:
        self.undo: list[Callable[[], object]] = []
        self.folders: list[str] = []
        # Each leads a session. It is reaped only after the rest are gone, so its number cannot be reused meanwhile.
        self.children: dict[int, subprocess.Popen[bytes]] = {}
        self.is_unwinding = False

    def describe(self) -> dict[str, Any]:
        lines = Path("/proc/cpuinfo").read_text().splitlines() + Path("/proc/meminfo").read_text().splitlines()
        facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
        flags = facts.get("flags", facts.get("Features", "")).split()
        return {
            "cpu": facts.get("model name", platform.machine()),
            "cpus": os.cpu_count(),
            "aes": "aes" in flags,
            "virtual": "hypervisor" in flags,
            "governor": governor.read_text().strip() if governor.exists() else None,
            "memory": facts["MemTotal"],
            "kernel": f"{platform.system()} {platform.release()} {platform.machine()}",
        }

    def hold(self, namespace: str) -> str:
        """Keeps a namespace alive as long as this process, and returns a path to it."""
        return f"/proc/{os.getpid()}/fd/{os.open(namespace, os.O_RDONLY)}"

    # Files

    def make_folder(self, parent: str | None) -> str:
        """A folder that lasts as long as this process."""
        self.folders.append(tempfile.mkdtemp(prefix="highway-", dir=parent))
        return self.folders[-1]

    def make_venv(self) -> dict[str, str]:
        """Makes a Python environment that lasts as long as this process. Returns the variables that activate it."""
        folder = self.make_folder(None)
        self.run([sys.executable, "-m", "venv", folder])
        return {"VIRTUAL_ENV": folder, "PATH": f"{folder}/bin:{os.environ['PATH']}", "PYTHON": f"{folder}/bin/python"}

    def empty(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        os.makedirs(path)

    def read(self, path: str) -> str | None:
        try:
            return Path(path).read_text(errors="replace")
        except FileNotFoundError:
            return None

    def list_folder(self, path: str) -> list[str]:
        return os.listdir(path)

    def generate(self, path: str, size: int) -> None:
        if shutil.disk_usage(os.path.dirname(path)).free < size:
            raise RuntimeError(f"no room for {size} bytes at {path}; choose a smaller size or another hosts.scratch")
        with open(path, "wb") as file:
            for start in range(0, size, 1 << 24):
                file.write(os.urandom(min(1 << 24, size - start)))

    def digest(self, path: str) -> list[Any] | None:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return [os.path.getsize(path), hashlib.file_digest(file, "sha256").hexdigest()]

    # Processes

    def _spawn(self, argv: list[str], env: dict[str, str], cpus: list[int], **options: Any) -> int:
        if missing := set(cpus) - os.sched_getaffinity(0):
            raise RuntimeError(f"this host has no CPU {min(missing)}")
        pin = (lambda: os.sched_setaffinity(0, cpus)) if cpus else None
        options = {"stdin": subprocess.DEVNULL} | options
        child = subprocess.Popen(argv, env=os.environ | env, start_new_session=True, preexec_fn=pin, **options)
        self.children[child.pid] = child
        return child.pid

    def _wait(self, pid: int, timeout: float) -> int | None:
        """The exit status, or None if it still runs. Requests never overlap, so input now can only be its end."""
        handle = os.pidfd_open(pid)
        try:
            ready, _, _ = select.select([handle] if self.is_unwinding else [handle, 0], [], [], timeout)
        finally:
            os.close(handle)
        if 0 in ready:
            raise Abandoned
        status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return None if status is None else status.si_status * (1 if status.si_code == os.CLD_EXITED else -1)

    def stop(self, pid: int, number: int = signal.SIGTERM, grace: float = 2) -> float:
        """Ends a process and its session. Returns the CPU seconds of it and of the children that it waited for."""
        deadline = time.monotonic() + grace
        told: set[int] = set()
        while (living := set(members(pid))) and time.monotonic() < deadline + 5:
            is_late = time.monotonic() > deadline
            for member in living if is_late else living - told:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(member, signal.SIGKILL if is_late else number)
            told |= living
            time.sleep(0.005)
        _, status, usage = os.wait4(pid, 0)
        self.children.pop(pid).returncode = os.waitstatus_to_exitcode(status)
        return usage.ru_utime + usage.ru_stime

    def run(self, argv: list[str], env: dict[str, str] | None = None, cwd: str | None = None, **options: Any) -> str:
        """Returns the output of a command that must succeed. With `lingers`, what it started stays until `unwind`."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            pid = self._spawn(argv, env or {}, [], cwd=cwd, stdout=output, stderr=errors)
            status = self._wait(pid, options.get("timeout", PATIENCE))
            if not options.get("lingers"):
                self.stop(pid)
            output.seek(0)
            errors.seek(0)
            if status != 0:
                outcome = "timed out" if status is None else f"exited with {status}"
                raise RuntimeError(f"{shlex.join(argv)} {outcome}: {last_words(errors.read() or output.read())}")
            return output.read().decode(errors="replace")

    def start(self, argv: list[str], env: dict[str, str], cwd: str, log: str, cpus: list[int], held: bool) -> int:
        """Starts a program that `unwind` will end. One that is `held` waits for `release`, so perf can attach."""
        gate = ["sh", "-c", 'read -r _ && exec "$@" </dev/null', "sh"] if held else []
        stdin = subprocess.PIPE if held else subprocess.DEVNULL
        with open(log, "wb") as output:
            pid = self._spawn(gate + argv, env, cpus, cwd=cwd, stdin=stdin, stdout=output, stderr=output)
        self.undo.append(lambda: pid in self.children and self.stop(pid))
        return pid

    def release(self, pid: int, timeout: float) -> dict[str, Any]:
        """Lets a held program run to its end."""
        gate = self.children[pid].stdin
        assert gate
        start = time.monotonic()
        gate.write(b"\n")
        gate.close()
        status = self._wait(pid, timeout)
        return {"status": status, "seconds": time.monotonic() - start, "cpu_seconds": self.stop(pid)}

    def status(self, pid: int) -> int | None:
        return self._wait(pid, 0)

    def session(self, pid: int) -> list[int]:
        return list(members(pid))

    def cpu_seconds(self, pid: int) -> float:
        """Of a running session. The clock's number is what clock_getcpuclockid(3) would give."""
        total = 0.0
        for member in members(pid):
            with contextlib.suppress(OSError):
                total += time.clock_gettime(~member << 3 | 2)
        return total

    def _await(self, pid: int, is_ready: Callable[[], bool]) -> int | None:
        """Returns None once it is ready, or the exit status if it ends first."""
        deadline = time.monotonic() + 30
        while (status := self._wait(pid, 0.005)) is None and not is_ready():
            if time.monotonic() > deadline:
                raise RuntimeError(f"{self.children[pid].args!r} was not ready after 30 s")
        return status

    def await_text(self, pid: int, log: str, text: str) -> None:
        if self._await(pid, lambda: text.encode() in Path(log).read_bytes()) is not None:
            raise RuntimeError(f"{self.children[pid].args!r} ended: {last_words(Path(log).read_bytes())}")

    def await_port(self, pid: int, port: int) -> int | None:
        def is_bound() -> bool:
            tables = (self.read(f"/proc/net/{name}") or "" for name in ("udp", "udp6", "tcp", "tcp6"))
            rows = (row.split() for table in tables for row in table.splitlines()[1:])
            # 07 is an unconnected UDP socket, and 0A a listening TCP socket.
            return any(row[1].endswith(f":{port:04X}") and row[3] in ("07", "0A") for row in rows)

        return self._await(pid, is_bound)

    def free_port(self) -> int:
        for _ in range(100):
            with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp, contextlib.suppress(OSError):
                tcp.bind(("", 0))
                udp.bind(tcp.getsockname())
                return int(udp.getsockname()[1])
        raise RuntimeError("no port is free")

    # Changes

    def on_unwind(self, argv: list[str], env: dict[str, str] | None = None) -> None:
        self.undo.append(lambda: self.run(argv, env))

    def sysctl(self, name: str, value: str) -> None:
        path = Path("/proc/sys", *name.split("."))
        before = path.read_text()
        try:
            path.write_text(value)
        except OSError as error:
            hint = "it needs root, and a namespace cannot change a setting of the whole machine"
            raise RuntimeError(f"cannot set {name}: {hint if isinstance(error, PermissionError) else error}") from error
        if path.read_text() != before:
            self.undo.append(lambda: path.write_text(before))

    def unwind(self) -> list[str]:
        """Undoes everything, last first, and returns what could not be undone."""
        problems = []
        # A step that is cut short would be left half done.
        self.is_unwinding = True
        while self.undo:
            try:
                self.undo.pop()()
            except (OSError, RuntimeError) as error:
                problems.append(str(error))
        for pid in list(self.children):
            self.stop(pid)
        self.is_unwinding = False
        return problems


def end_input(*_: object) -> None:
    """Takes a signal to end as the end of the input, which is noticed only where it is safe to stop."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def send(message: object) -> None:
    with open(1, "wb", closefd=False) as output:
        output.write(json.dumps(message).encode() + b"\n")


def main() -> None:
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    for name in NOT_INHERITED:
        os.environ.pop(name, None)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, end_input)
    agent = Agent()
    try:
        send({"agent": {"pid": os.getpid(), "python": sys.executable}})
        for line in sys.stdin.buffer:
            name, arguments, options = json.loads(line)
            try:
                reply = {"value": getattr(agent, name)(*arguments, **options)}
            except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                reply = {"error": str(error)}
            send(reply)
    except (Abandoned, BrokenPipeError):
        pass
    finally:
        problems = agent.unwind()
        for folder in agent.folders:
            shutil.rmtree(folder, ignore_errors=True)
        for problem in problems:
            print(f"not undone: {problem}", file=sys.stderr)


if __name__ == "__main__":
    main()
