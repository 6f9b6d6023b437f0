"""What a run can record, and which collector does."""

from dataclasses import dataclass

from . import SIDES


@dataclass(frozen=True)
class Metric:
    label: str
    collector: str


CATEGORIES = {
    "packet_io": "Packet I/O",
    "crypto": "Crypto",
    "connection": "Connection management",
    "file_io": "File I/O",
    "memory": "Copies and allocation",
    "other": "Uncategorized",
}
INTERFACE_COUNTERS = [f"{way}_{what}" for way in ("rx", "tx") for what in ("bytes", "packets", "errors", "dropped")]

_OF_A_PROGRAM = {
    "cpu_percent": Metric("CPU (% of a core)", "cpu"),
    "cpu_seconds": Metric("CPU time (s)", "cpu"),
    "packets_sent": Metric("packets sent", "packets"),
    "queue_drops": Metric("packets dropped by the send queue", "packets"),
    "acks_sent": Metric("ACK frames sent", "stats"),
    "in_order_percent": Metric("data in order (%)", "stats"),
    "not_copied_percent": Metric("data not copied (%)", "stats"),
    "receive_buffer": Metric("receive buffer (bytes)", "goodput"),
    "perf.samples": Metric("perf samples", "perf"),
    "perf.copies_over_crypto": Metric("copies and allocation (% of crypto)", "perf"),
    **{f"perf.{name}": Metric(f"{label} (% of samples)", "perf") for name, label in CATEGORIES.items()},
}
_OF_A_HOST = {
    "drops": Metric("drops at the receive buffer", "drops"),
    "send_drops": Metric("drops at the send buffer", "drops"),
    **{name: Metric(name, "interface") for name in INTERFACE_COUNTERS},
}


def _on(owner: str, metrics: dict[str, Metric]) -> dict[str, Metric]:
    return {f"{owner}.{name}": Metric(f"{owner.title()}: {m.label}", m.collector) for name, m in metrics.items()}


def of_transfers(loopback: bool) -> dict[str, Metric]:
    """On loopback the two sides share the kernel's counters, which then belong to `host`."""
    metrics = {"goodput": Metric("Goodput (Mbit/s)", "goodput"), "seconds": Metric("Duration (s)", "goodput")}
    for side in SIDES:
        metrics |= _on(side, _OF_A_PROGRAM) | _on("host" if loopback else side, _OF_A_HOST)
    return metrics


OF_CRITERION = {
    "throughput": Metric("Throughput (Gbit per CPU second)", "goodput"),
    "nanoseconds": Metric("CPU time per 1300 bytes (ns)", "goodput"),
}
ALL = of_transfers(loopback=True) | of_transfers(loopback=False) | OF_CRITERION
