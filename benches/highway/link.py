"""Joins the two namespaces for one run, and sets an interface's offloads."""

import json
from functools import cache
from pathlib import Path

from . import BUILT, SIDES, HighwayError
from .experiment import OFFLOADS, Settings
from .host import Host, RunError
from .testbed import ADDRESSES, Node, Testbed

HARDWARE_ADDRESSES = {"client": "02:00:00:00:00:01", "server": "02:00:00:00:00:02"}
FRAME_LEN = 1514


def tool(name: str) -> Path:
    if not (BUILT / "tools" / name).exists():
        raise HighwayError(f"{name} is not built; run: make highway-build PARTS=tools")
    return BUILT / "tools" / name


@cache
def has_netem(middle: Host) -> bool:
    try:
        middle.run("tc", "qdisc", "replace", "dev", "lo", "root", "netem")
    except RunError:
        return False
    return True


def _queue_bytes(link: Settings) -> int:
    return max(round(link["rate"] * link["queue"] / 8), 10 * FRAME_LEN)


def _veth(middle: Host, node: Node, peer_name: str, peer: Host) -> None:
    node.host.run("ip", "link", "add", node.interface, "type", "veth", "peer", "name", peer_name, "netns", peer.pid)
    middle.call("on_unwind", ["nsenter", f"--net={node.namespace}", "ip", "link", "delete", node.interface])


def _through_netem(testbed: Testbed, middle: Host, link: Settings) -> None:
    """On a sender's own interface, netem would drop whole GSO batches and hold the socket back. So it gets a bridge."""
    middle.run("ip", "link", "add", "name", "bridge0", "up", "type", "bridge", "mcast_snooping", "0")
    middle.call("on_unwind", ["ip", "link", "delete", "bridge0"])
    # netem counts the packets that are under way as part of its queue.
    held = _queue_bytes(link) + link["rate"] * link["delay"] / 8
    limit = round(held / FRAME_LEN) + 1 if link["rate"] else 200_000
    for side, node in testbed.nodes.items():
        _veth(middle, node, f"to-{side}", middle)
        node.host.run("ethtool", "--offload", node.interface, "tso", "off", "tx-udp-segmentation", "off")
        middle.run("ip", "link", "set", f"to-{side}", "master", "bridge0", "up")
        add = ["tc", "qdisc", "add", "dev", f"to-{side}"]
        shape = ["delay", f"{link['delay'] * 1e6:.0f}us", "loss", f"{link['loss']:%}"]
        shape += ["rate", f"{link['rate']:.0f}bit"] if link["rate"] else []
        middle.run(*add, "root", "handle", "1:", "netem", "limit", limit, *shape)
        if link["reorder"]:
            # netem's `reorder` is the share that skips the delay.
            late = ["delay", f"{link['reorder_by'] * 1e6:.0f}us", "reorder", f"{1 - link['reorder']:%}"]
            middle.run(*add, "parent", "1:1", "netem", "limit", 200_000, *late)


def _through_relay(testbed: Testbed, middle: Host, link: Settings, seed: int) -> None:
    shape = [link["rate"], _queue_bytes(link), link["delay"], link["loss"], link["reorder"], link["reorder_by"], seed]
    argv = [str(tool("highway-relay")), *(f"to-{side}" for side in SIDES), *map(str, shape)]
    log = f"{testbed.nodes['client'].scratch}/relay.log"
    middle.call("await_text", middle.call("start", argv, {}, "/", log, [], held=False), log, "ready")
    for side, node in testbed.nodes.items():
        middle.run("ip", "link", "set", f"to-{side}", "netns", node.host.pid)
        # While the relay waits for a CPU, packets must queue here and not be lost.
        node.host.run("ip", "link", "set", f"to-{side}", "name", node.interface, "txqueuelen", 10_000)


def connect(testbed: Testbed, link: Settings, seed: int) -> str:
    """Builds the link and returns what emulates it. The middle agent takes it down again."""
    middle, (client, server) = testbed.middle, testbed.nodes.values()
    assert middle
    emulator = str(link["emulator"])
    if emulator == "auto" and not (link["delay"] or link["loss"] or link["reorder"]):
        emulator = "tbf" if link["rate"] else "none"
        _veth(middle, client, server.interface, server.host)
    elif emulator != "relay" and has_netem(middle):
        emulator = "netem"
        _through_netem(testbed, middle, link)
    elif emulator == "netem":
        raise HighwayError('this kernel has no netem; leave link.emulator out, or set it to "relay"')
    else:
        emulator = "relay"
        _through_relay(testbed, middle, link, seed)

    # The queue is also what counts packets, since an interface counts a GSO batch as one.
    queue = ["pfifo", "limit", "10000"]
    if emulator == "tbf":
        burst = max(round(link["rate"] / 8000), 2 * FRAME_LEN)
        queue = ["tbf", "rate", f"{link['rate']:.0f}bit", "burst", str(burst), "limit", str(_queue_bytes(link))]
    for side, other in (SIDES, reversed(SIDES)):
        host, device = testbed.nodes[side].host, ["dev", testbed.nodes[side].interface]
        # No ARP and no IPv6 autoconfiguration: neither should cost time or be counted.
        hardware = [] if emulator == "relay" else ["address", HARDWARE_ADDRESSES[side]]
        host.run("ip", "link", "set", *device, *hardware, "addrgenmode", "none")
        host.run("ip", "address", "add", f"{ADDRESSES[side]}/24", *device)
        host.run("tc", "qdisc", "add", *device, "root", *queue)
        host.run("ip", "link", "set", *device, "up")
        host.run("ip", "link", "set", "lo", "up")
        if hardware:
            host.run("ip", "neighbour", "add", ADDRESSES[other], "lladdr", HARDWARE_ADDRESSES[other], *device)
    return emulator


def _features(node: Node) -> dict[str, bool]:
    (features,) = json.loads(node.host.run("ethtool", "--json", "--show-offload", node.interface))
    return {name: state["active"] for name, state in features.items() if isinstance(state, dict)}


def set_offloads(node: Node, wanted: list[str]) -> None:
    """Turns these on and the others off, until the agent unwinds."""
    before = _features(node)
    for offload, features in OFFLOADS.items():
        for feature in features:
            if before.get(feature, False) != (offload in wanted):
                command = ["ethtool", "--offload", node.interface, feature]
                node.host.run(*command, "on" if offload in wanted else "off")
                node.host.call("on_unwind", [*command, "off" if offload in wanted else "on"])
    after = _features(node)
    for offload, features in OFFLOADS.items():
        if after.get(features[0], False) != (offload in wanted):
            raise RunError(f"{node.host.name}: {node.interface} does not let {offload} be switched")
