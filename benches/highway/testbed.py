"""The hosts of an experiment: loopback, network namespaces, or two machines."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from . import SIDES
from .experiment import Settings
from .host import Host

# From the range for benchmarks (RFC 2544). Only the two namespaces see these.
ADDRESSES = {"client": "198.18.0.1", "server": "198.18.0.2"}


@dataclass
class Node:
    """The place where one side runs."""

    host: Host
    interface: str
    scratch: str
    # The path of its network namespace, if it has one.
    namespace: str | None
    _shared: dict[Path, str] = field(default_factory=dict)

    def share(self, path: Path) -> str:
        if path not in self._shared:
            self._shared[path] = self.host.share(path)
        return self._shared[path]


@dataclass
class Testbed:
    kind: str
    nodes: dict[str, Node]
    address: str
    # With namespaces, a third one for whatever emulates the link.
    middle: Host | None

    @property
    def hosts(self) -> list[Host]:
        return [node.host for node in self.nodes.values()] + ([self.middle] if self.middle else [])


@contextmanager
def open_testbed(options: Settings) -> Iterator[Testbed]:
    """The namespaces have no names, so they go when their agents do, and the machine's own is never touched."""
    kind, middle, nodes = options["hosts.kind"], None, {}
    with ExitStack() as stack:
        wrapper = []
        if kind == "namespaces":
            is_root = os.geteuid() == 0
            unshare = ["unshare", "--net"] if is_root else ["unshare", "--net", "--user", "--map-root-user"]
            middle = stack.enter_context(closing(Host("link", unshare)))
            enter = [] if is_root else ["nsenter", f"--target={middle.pid}", "--user", "--preserve-credentials"]
            wrapper = [*enter, "unshare", "--net"]
        for side in SIDES:
            ssh = []
            if kind == "ssh":
                ssh = ["ssh", *options["hosts.ssh_options"], "-T", "-oBatchMode=yes", "-oServerAliveInterval=15"]
                ssh += ["--", options[f"hosts.{side}.ssh"]]
            host = stack.enter_context(closing(Host(side, wrapper, ssh)))
            interface = {"loopback": "lo", "namespaces": "link0", "ssh": options[f"hosts.{side}.interface"]}[kind]
            # The link must outlast whichever side ends first, for the other's post-scripts.
            namespace = middle.call("hold", f"/proc/{host.pid}/ns/net") if middle else None
            nodes[side] = Node(host, interface, host.call("make_folder", options["hosts.scratch"]), namespace)
        address = {"loopback": "127.0.0.1", "namespaces": ADDRESSES["server"], "ssh": options["hosts.server.address"]}
        yield Testbed(kind, nodes, address[kind], middle)
