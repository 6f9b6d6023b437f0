"""Runs downloads, by the contract of the Highway paper's runner."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from interop.runner.certificates import write_chain

from . import BUILT, SIDES, HighwayError, link
from .collectors import COLLECTORS, Side
from .experiment import Experiment, Job, under
from .host import Host, RunError
from .results import Run
from .testbed import Testbed, open_testbed

UNSUPPORTED = 127
SETUP_PATIENCE = 3600


class UnsupportedError(RunError):
    """An implementation cannot do what the run asks."""


def _fingerprint(folder: Path) -> dict[str, str]:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
            with path.open("rb") as file:
                digest.update(bytes(name) + hashlib.file_digest(file, "sha256").digest())
    version = folder / "VERSION"
    text = version.read_text(errors="replace").strip() if version.exists() else "unknown"
    return {"version": text, "sha256": digest.hexdigest()}


def _ended(side: Side, status: int) -> RunError:
    output = " ".join((side.host.call("read", f"{side.logs}/output.log") or "")[-300:].split())
    how = f"exited with {status}" if status >= 0 else f"died of signal {-status}"
    return (UnsupportedError if status == UNSUPPORTED else RunError)(f"the {side.name} {how}: {output}")


class Transfers:
    def __init__(self, experiment: Experiment, testbed: Testbed, certificates: Path) -> None:
        self.experiment = experiment
        self.testbed = testbed
        self.collectors = experiment.options["collectors"]
        self.certificates = testbed.nodes["server"].share(certificates)
        self.www = f"{testbed.nodes['server'].scratch}/www"
        testbed.nodes["server"].host.call("empty", self.www)
        self.digests: dict[int, list[Any]] = {}
        # What the set-up of an implementation ran with, by side and name.
        self.environments: dict[tuple[str, str], dict[str, str]] = {}

    def set_up(self) -> None:
        """A namespace has no way to fetch packages, so only other machines run their own set-up."""
        done: dict[tuple[Host, str], dict[str, str]] = {}
        with closing(Host("local")) as local:
            for pair in self.experiment.pairs:
                for (side, node), name in zip(self.testbed.nodes.items(), pair, strict=True):
                    source, host = self.experiment.folders[name], node.host if node.host.ssh else local
                    if (source / "setup-env.sh").exists() and (host, name) not in done:
                        # The paper's scripts call pip, and count on the runner to have activated an environment.
                        is_ours = source.is_relative_to(BUILT)
                        variables = {"PYTHON": host.python} if is_ours else node.host.call("make_venv")
                        host.call("run", ["./setup-env.sh"], variables, node.share(source), timeout=SETUP_PATIENCE)
                        done[host, name] = variables
                    self.environments[side, name] = done.get((host, name), {})

    def describe(self) -> dict[str, Any]:
        hardware = {}
        for side, node in self.testbed.nodes.items():
            hardware[side] = node.host.call("describe")
            for name in ("rmem_default", "rmem_max", "wmem_max"):
                hardware[side][name] = (node.host.call("read", f"/proc/sys/net/core/{name}") or "").strip() or None
        programs = {name: _fingerprint(folder) for name, folder in self.experiment.folders.items()}
        return {"hardware": hardware, "programs": programs}

    def _file(self, size: int) -> str:
        host, name = self.testbed.nodes["server"].host, f"file-{size}"
        if size not in self.digests:
            host.call("generate", f"{self.www}/{name}", size)
            self.digests[size] = host.call("digest", f"{self.www}/{name}")
        return name

    def _variables(self, side: Side, name: str, file: str) -> dict[str, str]:
        """Folders end in a slash, which some of the paper's scripts cut off unseen."""
        address = self.testbed.address
        variables = {"TESTCASE": "goodput", "LOGS": side.logs, "SSLKEYLOGFILE": f"{side.logs}/keys.log"}
        variables |= {"ROLE": side.name, "INTERFACE": side.node.interface, "PYTHON": side.host.python}
        if "qlog" in self.collectors:
            variables["QLOGDIR"] = f"{side.logs}/qlog/"
            side.host.call("empty", variables["QLOGDIR"])
        if side.name == "server":
            variables |= {"WWW": f"{self.www}/", "CERTS": f"{self.certificates}/"}
            variables |= {"IP": address, "PORT": str(side.port), "SERVERNAME": "server"}
        else:
            variables["DOWNLOADS"] = f"{side.node.scratch}/downloads/"
            variables["REQUESTS"] = f"https://{f'[{address}]' if ':' in address else address}:{side.port}/{file}"
            side.host.call("empty", variables["DOWNLOADS"])
        # The link is what is measured, whatever proxy the shell names.
        return variables | {"no_proxy": "*"} | self.environments[side.name, name] | under(side.settings, "env.")

    def _prepare(self, side: Side, variables: dict[str, str]) -> None:
        for name, value in under(side.settings, "sysctl.").items():
            # One agent undoes all changes to one machine's settings, so that they are undone in order.
            is_own = self.testbed.kind == "ssh" or (side.node.namespace and name.startswith("net."))
            (side.host if is_own else self.testbed.nodes["server"].host).call("sysctl", name, value)
        if side.settings["offloads"] is not None:
            link.set_offloads(side.node, side.settings["offloads"])
        # Post-scripts are booked first, so that they also follow a pre-script that fails.
        for script in reversed(side.settings["post"]):
            side.host.call("on_unwind", [side.node.share(Path(script))], variables)
        for script in side.settings["pre"]:
            side.host.call("run", [side.node.share(Path(script))], variables, lingers=True)

    def _start(self, side: Side, name: str, variables: dict[str, str]) -> None:
        sockets = {} if side.settings["batching"] else {"HIGHWAY_UNBATCHED": "1"}
        if side.settings["receive_buffer"]:
            sockets["HIGHWAY_RECEIVE_BUFFER"] = str(side.settings["receive_buffer"])
        if sockets:
            sockets["LD_PRELOAD"] = side.node.share(link.tool("libhighway_preload.so"))
            sockets["HIGHWAY_SOCKET_LOG"] = f"{side.logs}/sockets.log"
        folder, log = side.node.share(self.experiment.folders[name]), f"{side.logs}/output.log"
        argv, cpus = [f"./run-{side.name}.sh"], side.settings["cpus"]
        side.pid = side.host.call("start", argv, variables | sockets, folder, log, cpus, held=side.name == "client")

    def _check_sockets(self, side: Side) -> None:
        wanted = side.settings["receive_buffer"]
        if not wanted and side.settings["batching"]:
            return
        sizes = [int(size) for size in (side.host.call("read", f"{side.logs}/sockets.log") or "").split()]
        if not sizes:
            setting = "receive_buffer" if wanted else "batching"
            side.notes.append(f"{setting} had no effect on the {side.name}, which opens no UDP socket through libc")
        elif wanted:
            if min(sizes) < wanted - 1:
                raise RunError(
                    f"the system caps the {side.name}'s receive buffer at {min(sizes)} bytes; raise the cap with: "
                    f"sudo sysctl -w net.core.rmem_max={wanted}"
                )
            side.record("receive_buffer", min(sizes))

    def _duration(self, client: Side, outer: float) -> float:
        times = client.read_json("time.json")
        if times is None:
            return outer
        start, end = times.get("start"), times.get("end")
        if not (isinstance(start, int | float) and isinstance(end, int | float) and 0 < end - start < 1.01e9 * outer):
            raise RunError(f"time.json must have a start and an end in nanoseconds, within the run; it has {times}")
        return (end - start) / 1e9

    def _download(self, job: Job, client: Side, server: Side, run: Run) -> None:
        size = job.settings["size"]
        file = self._file(size)
        if self.testbed.middle:
            run.emulator = link.connect(self.testbed, under(job.settings, "link."), job.repetition)
        variables = {side.name: self._variables(side, job.labels[side.name], file) for side in (client, server)}
        for side in (server, client):
            self._prepare(side, variables[side.name])
        self._start(server, job.labels["server"], variables["server"])
        if (status := server.host.call("await_port", server.pid, server.port)) is not None:
            raise _ended(server, status)
        self._start(client, job.labels["client"], variables["client"])

        with ExitStack() as stack:
            for name in filter(self.collectors.__contains__, COLLECTORS):
                for side in (client, server):
                    stack.enter_context(COLLECTORS[name](side))
            end = client.host.call("release", client.pid, job.settings["timeout"])
            if status := server.host.call("status", server.pid):
                raise _ended(server, status)
            if end["status"] is None:
                raise RunError(f"the client was not done after {job.settings['timeout']:g} s")
            if end["status"]:
                raise _ended(client, end["status"])

        received = client.host.call("digest", variables["client"]["DOWNLOADS"] + file)
        if received is None:
            raise RunError("the client saved no file")
        if received != self.digests[size]:
            raise RunError(f"the file arrived damaged: {received[0]} bytes for {size}, with another SHA-256")
        seconds = self._duration(client, end["seconds"])
        if "cpu" in self.collectors:
            client.record("cpu_seconds", end["cpu_seconds"])
        for side in (client, server):
            self._check_sockets(side)
            if "cpu" in self.collectors:
                side.record("cpu_percent", 100 * side.metrics[f"{side.name}.cpu_seconds"] / end["seconds"])
        run.metrics = {"goodput": size * 8 / seconds / 1e6, "seconds": seconds} | client.metrics | server.metrics
        run.notes = client.notes + server.notes

    def measure(self, job: Job, logs: Path) -> Run:
        """Any other exception than a RunError ends the experiment, and the agents then unwind as they close."""
        testbed = self.testbed
        run = Run(job.labels, job.repetition, size=job.settings["size"], rate=job.settings["link.rate"] or None)
        port = testbed.nodes["server"].host.call("free_port")
        client, server = (
            Side(name, testbed.nodes[name], under(job.settings, f"{name}."), port, testbed.kind == "loopback")
            for name in SIDES
        )
        for side in (client, server):
            side.host.call("empty", side.logs)
        try:
            self._download(job, client, server, run)
        except RunError as error:
            run.fail(str(error), "unsupported" if isinstance(error, UnsupportedError) else "failed")
        for host in testbed.hosts:
            for problem in host.call("unwind"):
                run.fail(f"after the run, on the {host.name}: {problem}")
        for side in (client, server):
            side.host.fetch(side.logs, logs / side.name)
            for name, text in side.files.items():
                (logs / side.name / name).write_text(text)
        return run


@contextmanager
def open_transfers(experiment: Experiment) -> Iterator[Transfers]:
    for name, folder in experiment.folders.items():
        if not folder.is_dir():
            raise HighwayError(f"{name} is not built; run: make highway-build PARTS={name}")
    with tempfile.TemporaryDirectory(prefix="highway-") as certificates, open_testbed(experiment.options) as testbed:
        write_chain(Path(certificates), 1)
        transfers = Transfers(experiment, testbed, Path(certificates))
        transfers.set_up()
        yield transfers
