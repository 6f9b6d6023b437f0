"""The framework's end of an agent."""

import contextlib
import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import HighwayError

AGENT = Path(__file__).with_name("agent.py").read_bytes()
BOOTSTRAP = f"import sys; exec(sys.stdin.buffer.read({len(AGENT)}))"


class RunError(HighwayError):
    """A step failed. That ends its run, and the experiment goes on."""


class Host:
    """`wrapper` is a command that starts the agent in a namespace, and `ssh` one that reaches another machine."""

    def __init__(self, name: str, wrapper: Sequence[str] = (), ssh: Sequence[str] = ()) -> None:
        self.name = name
        self.ssh = list(ssh)
        python = ["python3" if ssh else sys.executable, "-I", "-c", BOOTSTRAP]
        # In a session of its own it does not get the terminal's Ctrl-C, and so can finish cleaning up.
        self._process = subprocess.Popen(
            self._command([*wrapper, *python]), stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(AGENT)
            self._requests.flush()
        # A login script may print first.
        for line in self._replies:
            if line.startswith(b'{"agent"'):
                greeting = json.loads(line)["agent"]
                self.pid: int = greeting["pid"]
                self.python: str = greeting["python"]
                return
        self.close()
        need = "ssh without a password, and Python 3.11 there" if ssh else "root, or unprivileged user namespaces"
        raise HighwayError(f"cannot start on the {name} host, which needs {need}")

    def _command(self, argv: Sequence[str]) -> list[str]:
        return [*self.ssh, shlex.join(argv)] if self.ssh else list(argv)

    def call(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of `agent.Agent`."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(json.dumps([name, arguments, options]).encode() + b"\n")
            self._requests.flush()
        line = self._replies.readline()
        if not line:
            raise HighwayError(f"lost the {self.name} host")
        reply = json.loads(line)
        if "error" in reply:
            raise RunError(f"{self.name}: {reply['error']}")
        return reply["value"]

    def run(self, *argv: object) -> str:
        return str(self.call("run", list(map(str, argv))))

    def _copy(self, pack: list[str], unpack: list[str]) -> None:
        with subprocess.Popen(pack, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as packer:
            status = subprocess.run(unpack, stdin=packer.stdout, check=False).returncode
        if status or packer.returncode:
            raise RunError(f"cannot copy files to or from the {self.name} host")

    def share(self, path: Path) -> str:
        """Returns where the host has this file or folder, after copying it if the host is another machine."""
        if not self.ssh:
            return str(path)
        folder = self.call("make_folder", None)
        pack = ["tar", "-chf", "-", "-C", str(path.parent), f"./{path.name}"]
        self._copy(pack, self._command(["tar", "-xf", "-", "--no-same-owner", "-C", folder]))
        return f"{folder}/{path.name}"

    def fetch(self, folder: str, destination: Path) -> None:
        destination.mkdir(parents=True)
        unpack = ["tar", "-xf", "-", "--no-same-owner", "-C", str(destination)]
        self._copy(self._command(["tar", "-cf", "-", "-C", folder, "."]), unpack)

    def close(self) -> None:
        """Returns when the agent has undone everything."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._replies.read()
        self._replies.close()
        self._process.wait()
