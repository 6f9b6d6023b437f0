"""Runs one case between one client and one server, and judges it."""

import os
import random
import shutil
import signal
import socket
import string
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from . import checks, page
from .cases import Case
from .certificates import write_chain
from .checks import CheckError, require
from .endpoints import Command, Endpoint, Setting
from .relay import Address, Relay
from .wire.frames import MalformedError
from .wire.protection import Version
from .wire.tls import read_key_log
from .wire.trace import Trace

STARTUP_SECONDS = 30


class Verdict(Enum):
    PASSED = "ok"
    FAILED = "FAIL"
    UNSUPPORTED = "n/a"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    remark: str = ""


@dataclass(frozen=True)
class Job:
    case: Case
    client: Endpoint
    server: Endpoint
    wire: str = "auto"  # what revquic is given as a client
    version: Version = Version.V1  # what the connection must end in, unless the case says

    @property
    def name(self) -> str:
        return f"{self.client.name}:{self.server.name}:{self.case.name}"

    def unsupported(self) -> str | None:
        for endpoint, gaps in (self.client, self.client.no_client), (self.server, self.server.no_server):
            if self.case.name in gaps:
                return f"{endpoint.name}: {gaps[self.case.name]}"
        return None


def execute(job: Job, folder: Path, seed: int) -> Outcome:
    """Leaves the logs and a packet trace in `folder`, and after a failure the files too."""
    if reason := job.unsupported():
        return Outcome(Verdict.UNSUPPORTED, reason)
    shutil.rmtree(folder, ignore_errors=True)
    case = job.case
    host = "::1" if case.link.ipv6 else "127.0.0.1"
    setting = Setting(
        case,
        folder,
        alpn="h3" if case.http3 or job.client.http3_only or job.server.http3_only else "hq-interop",
        wire=job.wire,
        server=_free_address(host),
        preferred=_free_address("127.0.0.2") if case.testcase == "connectionmigration" else None,
    )
    try:
        remark = _run(job, setting, seed)
    except (CheckError, MalformedError, OSError) as error:
        return Outcome(Verdict.FAILED, str(error))
    except (LookupError, ValueError) as error:
        return Outcome(Verdict.FAILED, f"the trace lacks what the check looks for: {error!r}")
    for bulky in setting.www, setting.downloads, folder / "profile":
        shutil.rmtree(bulky, ignore_errors=True)
    return Outcome(Verdict.PASSED, remark or "")


def _run(job: Job, setting: Setting, seed: int) -> str | None:
    case, folder = job.case, setting.folder
    names = _write_files(setting, random.Random(seed))
    write_chain(folder, case.certificates)

    with (
        _started(job.server.server(setting), folder, "server") as server,
        Relay(case.link, setting.server, setting.preferred, seed) as relay,
    ):
        _await_listening(server, setting.server)
        trouble = _run_clients(job.client.clients(setting, relay.address, names), setting, relay, server)

    secrets = read_key_log("\n".join(path.read_text() for path in folder.glob("*.keys")))
    trace = Trace(relay.datagrams, secrets)
    with (folder / "packets.txt").open("w") as listing:
        listing.writelines(trace.lines())

    # A close on the wire says more about the cause than an exit status does.
    checks.no_error_close(trace)
    if trouble:
        raise CheckError(trouble)
    if case.name == "page":
        page.check_page((folder / "client.log").read_text(errors="replace"), len(case.files))
    else:
        compare_files(setting.www, setting.downloads)
    evidence = checks.Evidence(trace, case.link, case.files, job.server.name.startswith("revquic"))
    checks.basics(evidence, case.connections, case.version or job.version, setting.alpn, upload=case.name == "upload")
    return case.check(evidence)


def _run_clients(commands: list[Command], setting: Setting, relay: Relay, server: subprocess.Popen[bytes]) -> str:
    """Returns what went wrong, if anything."""
    deadline = time.monotonic() + setting.case.seconds
    for command in commands:
        if setting.case.testcase == "zerortt":
            _await_next_second(relay)
        with _started(command, setting.folder, "client") as client:
            relay.run(lambda: client.poll() is not None or server.poll() is not None or time.monotonic() > deadline)
            if server.poll() is not None:
                return f"the server exited with {server.returncode}"
            if client.poll() is None:
                return f"not done after {setting.case.seconds} s"
            if client.returncode:
                return f"the client exited with {client.returncode}"
    # The client's last datagrams may still wait in the socket.
    settled = time.monotonic() + 0.1
    relay.run(lambda: time.monotonic() > settled)
    return ""


def _await_next_second(relay: Relay) -> None:
    """A client that counts a ticket's age in whole seconds now overstates it, which GnuTLS refuses."""
    start = int(time.time())
    relay.run(lambda: int(time.time()) != start)


def _write_files(setting: Setting, rng: random.Random) -> list[str]:
    case = setting.case
    setting.www.mkdir(parents=True)
    setting.downloads.mkdir()
    if case.name == "page":
        page.write_page(setting.www, case.files)
        return []
    names = ["".join(rng.choices(string.ascii_lowercase, k=case.name_length)) for _ in case.files]
    for name, size in zip(names, case.files, strict=True):
        (setting.www / name).write_bytes(rng.randbytes(size))
    return names


def compare_files(www: Path, downloads: Path) -> None:
    served, saved = ({path.name for path in folder.iterdir()} for folder in (www, downloads))
    require(served == saved, f"{len(served - saved)} files are missing and {len(saved - served)} are extra")
    for name in served:
        require((www / name).read_bytes() == (downloads / name).read_bytes(), f"{name} differs")


def _free_address(host: str) -> Address:
    """Picks below the ephemeral ports, so that no client takes the port before the server binds it."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for port in random.SystemRandom().sample(range(10000, 32000), 100):
            with suppress(OSError):
                probe.bind((host, port))
                return host, port
    raise OSError(f"cannot bind any port of {host}")


def _await_listening(server: subprocess.Popen[bytes], address: Address) -> None:
    table = Path("/proc/net/udp6" if ":" in address[0] else "/proc/net/udp")
    deadline = time.monotonic() + STARTUP_SECONDS
    while not any(row.split()[1].endswith(f":{address[1]:04X}") for row in table.read_text().splitlines()):
        require(server.poll() is None, f"the server exited with {server.returncode}")
        require(time.monotonic() < deadline, "the server did not start")
        time.sleep(0.02)


@contextmanager
def _started(command: Command, folder: Path, role: str) -> Iterator[subprocess.Popen[bytes]]:
    # Some programs truncate their key log, so each process gets its own.
    key_log = folder / f"{role}-{time.monotonic_ns()}.keys"
    with (folder / f"{role}.log").open("ab") as log:
        process = subprocess.Popen(
            command.arguments,
            env=os.environ | {"SSLKEYLOGFILE": str(key_log)} | command.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
