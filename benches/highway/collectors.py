"""Collectors. Each is entered when the server listens and the client is held, and left when the client has ended."""

import json
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import profile
from .experiment import Settings
from .host import Host, RunError
from .metrics import INTERFACE_COUNTERS
from .testbed import Node


@dataclass
class Side:
    """The client or the server during one run."""

    name: str
    node: Node
    settings: Settings
    port: int
    is_loopback: bool
    pid: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Texts to keep beside the logs, by file name.
    files: dict[str, str] = field(default_factory=dict)

    @property
    def host(self) -> Host:
        return self.node.host

    @property
    def logs(self) -> str:
        return f"{self.node.scratch}/logs"

    def record(self, name: str, value: float) -> None:
        self.metrics[f"{self.name}.{name}"] = value

    def read_json(self, name: str) -> dict[str, Any] | None:
        """A file that the implementation may have left among its logs."""
        text = self.host.call("read", f"{self.logs}/{name}")
        try:
            return None if text is None else dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise RunError(f"the {self.name}'s {name} is not a JSON object: {error}") from error


def _difference(read: Callable[[Side], dict[str, int]]) -> Callable[[Side], AbstractContextManager[None]]:
    """Makes a collector of a function that reads the kernel's counters."""

    @contextmanager
    def collect(side: Side) -> Iterator[None]:
        before = read(side)
        yield
        owner = "host" if side.is_loopback else side.name
        side.metrics |= {f"{owner}.{name}": value - before[name] for name, value in read(side).items()}

    return collect


def _drops(side: Side) -> dict[str, int]:
    names, counts = (row.split() for row in side.host.call("read", "/proc/net/snmp").splitlines() if row[:4] == "Udp:")
    ipv4 = dict(zip(names, counts, strict=True))
    ipv6 = dict(row.split() for row in (side.host.call("read", "/proc/net/snmp6") or "").splitlines())
    counters = {"drops": "RcvbufErrors", "send_drops": "SndbufErrors"}
    return {name: int(ipv4[counter]) + int(ipv6.get(f"Udp6{counter}", 0)) for name, counter in counters.items()}


def _interface(side: Side) -> dict[str, int]:
    for row in side.host.call("read", "/proc/net/dev").splitlines():
        name, _, rest = row.partition(":")
        if name.strip() == side.node.interface:
            counts = [int(count) for count in rest.split()]
            return dict(zip(INTERFACE_COUNTERS, counts[:4] + counts[8:12], strict=True))
    raise RunError(f"the {side.name} host has no interface {side.node.interface}")


def _packets(side: Side) -> dict[str, int]:
    queues = json.loads(side.host.run("tc", "-json", "-statistics", "qdisc", "show", "dev", side.node.interface))
    for queue in queues:
        if queue.get("root") and queue["kind"] != "noqueue":
            return {"packets_sent": queue["packets"], "queue_drops": queue["drops"]}
    raise RunError(f"{side.node.interface} on the {side.name} host has no qdisc to count packets at")


@contextmanager
def _cpu(side: Side) -> Iterator[None]:
    """The client's time is known only from its end, so the run records that."""
    before = side.host.call("cpu_seconds", side.pid)
    yield
    if side.name == "server":
        side.record("cpu_seconds", side.host.call("cpu_seconds", side.pid) - before)


@contextmanager
def _stats(side: Side) -> Iterator[None]:
    yield
    stats = {name: value for name, value in (side.read_json("stats.json") or {}).items() if type(value) is int}
    if "acks_sent" in stats:
        side.record("acks_sent", stats["acks_sent"])
    if total := stats.get("stream_bytes"):
        if "in_order_bytes" in stats:
            side.record("in_order_percent", 100 * stats["in_order_bytes"] / total)
        if "copied_bytes" in stats:
            # A byte that is moved twice counts twice, so this is a lower bound.
            side.record("not_copied_percent", max(0, 100 - 100 * stats["copied_bytes"] / total))


@contextmanager
def _perf(side: Side) -> Iterator[None]:
    host, folder, log = side.host, f"{side.node.scratch}/perf", f"{side.logs}/perf.log"
    host.call("empty", folder)
    processes = ",".join(map(str, host.call("session", side.pid)))
    # The kernel's call chains need no frame pointers in the program. The clock event works in virtual machines too.
    record = ["perf", "record", "--event=cpu-clock", "--freq=1999", "-g", "--no-buildid", "--no-bpf-event"]
    record += [f"--pid={processes}", "--output=data", "--delay=-1", "--control=fifo:control,answer"]
    host.run("mkfifo", f"{folder}/control", f"{folder}/answer")
    pid = host.call("start", record, {}, folder, log, [], held=False)
    host.call("await_text", pid, log, "Events disabled")
    host.call("run", ["sh", "-c", "echo enable >control && read -r _ <answer"], cwd=folder, timeout=30)
    yield
    host.call("stop", pid, signal.SIGINT, grace=60)
    script = host.call("run", ["perf", "script", "--input=data", "--fields=ip,sym,dso", "--no-inline"], cwd=folder)
    shares, side.files["functions.tsv"] = profile.summarise(script)
    if not shares["samples"]:
        raise RunError(f"perf took no sample of the {side.name}; choose a larger size")
    if "[kernel" not in script:
        side.notes.append("perf saw no kernel samples; run as root, or set kernel.perf_event_paranoid to 1")
    for name, value in shares.items():
        side.record(f"perf.{name}", value)


@contextmanager
def _qlog(side: Side) -> Iterator[None]:
    """The run sets QLOGDIR. A server may write its trace only as it stops, so only the client's is looked for."""
    yield
    if side.name == "client" and not side.host.call("list_folder", f"{side.logs}/qlog"):
        side.notes.append("the client wrote no qlog")


@contextmanager
def _capture(side: Side) -> Iterator[None]:
    if side.name == "client":
        log = f"{side.logs}/tcpdump.log"
        argv = ["tcpdump", "-i", side.node.interface, "-p", "-Z", "root", "--immediate-mode", "-B", "65536"]
        argv += ["-s", "65600", "-w", "capture.pcap", f"port {side.port}"]
        pid = side.host.call("start", argv, {}, side.logs, log, [], held=False)
        side.host.call("await_text", pid, log, "listening on")
    yield


# Slow ones come first, so that they start before the counters are read and end after.
COLLECTORS = {
    "perf": _perf,
    "capture": _capture,
    "qlog": _qlog,
    "stats": _stats,
    "packets": _difference(_packets),
    "interface": _difference(_interface),
    "drops": _difference(_drops),
    "cpu": _cpu,
}
