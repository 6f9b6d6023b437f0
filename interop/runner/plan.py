"""Which cases run between which implementations."""

from dataclasses import dataclass, replace

from .cases import CASES, STANDARD
from .endpoints import ENDPOINTS
from .execute import Job
from .wire.protection import Version

TRANSPORT = [*STANDARD, "v2-direct", "migration", "reordering", "duplication"]
REVERSO = [case for case in TRANSPORT if "v2" not in case]
# The program on quiceh has no settings, so it gets the cases that need none.
QUICEH_QUICK = ["handshake", "transfer", "multiplexing", "transferloss", "transfercorruption", "ipv6"]
QUICEH_SLOW = [
    "longrtt",
    "blackhole",
    "amplificationlimit",
    "handshakeloss",
    "handshakecorruption",
    "reordering",
    "duplication",
]


@dataclass(frozen=True)
class Table:
    title: str
    jobs: list[Job]


def jobs(client: str, server: str, cases: list[str], reverso: bool = False) -> list[Job]:
    version = Version.REVERSO if reverso else Version.V1
    wires = {"fallback": "reverso,v1", "upgrade": "auto"}
    return [
        Job(
            CASES[case],
            ENDPOINTS[client],
            ENDPOINTS[server],
            wires.get(case, "reverso" if reverso else "auto"),
            version,
        )
        for case in cases
    ]


def both_roles(ours: str, peer: str, cases: list[str], reverso: bool = False) -> list[Job]:
    return jobs(ours, peer, cases, reverso) + jobs(peer, ours, cases, reverso)


def tables() -> list[Table]:
    transport: list[Job] = []
    for peer in "ngtcp2", "quic-go", "aioquic":
        transport += jobs("revquic", peer, [*TRANSPORT, "fallback"]) + jobs(peer, "revquic", TRANSPORT)

    reverso = jobs("revquic", "revquic", [*REVERSO, "upgrade"], True)
    reverso += jobs("revquic", "quiceh", [*QUICEH_QUICK, *QUICEH_SLOW, "keyupdate"], True)
    reverso += jobs("quiceh", "revquic", [*QUICEH_QUICK, *QUICEH_SLOW, "retry"], True)
    reverso += both_roles("revquic-cli", "quiceh", ["http3", "http3-loss", "http3-many"], True)

    http3: list[Job] = []
    web = ["http3", "http3-loss", "http3-many", "retry"]
    for peer in "ngtcp2", "quic-go", "aioquic":
        http3 += both_roles("revquic-cli", peer, [*web, "zerortt"])
    http3 += jobs("revquic-cli", "nginx", [*web, "upload", "fallback"])
    http3 += jobs("curl", "revquic-cli", [*web, "upload"])
    http3 += jobs("chromium", "revquic-cli", ["page"])

    return [Table("QUIC v1 and v2", transport), Table("VReverso", reverso), Table("HTTP/3", http3)]


def pair(client: str, server: str) -> Table:
    """Any two. Cases that one of them is known to lack run too, which shows whether it still does."""
    reverso = "quiceh" in (client, server)
    planned = jobs(client, server, REVERSO if reverso else TRANSPORT, reverso)
    first, second = replace(ENDPOINTS[client], no_client={}), replace(ENDPOINTS[server], no_server={})
    return Table(f"{client} against {server}", [replace(job, client=first, server=second) for job in planned])


def is_quick(job: Job) -> bool:
    """The subset for CI: nothing that needs Go or a browser, or waits long."""
    names = {job.client.name, job.server.name}
    if "quiceh" in names:
        return job.case.name not in QUICEH_SLOW
    if names == {"revquic", "ngtcp2"}:
        return job.case.name in ("handshake", "chacha20", "retry", "resumption", "zerortt", "keyupdate", "v2")
    return names == {"revquic-cli", "ngtcp2"} or job.name == "revquic:revquic:upgrade"
