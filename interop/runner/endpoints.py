"""How to start each implementation, and what each cannot do."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from .cases import Case
from .certificates import key_fingerprint
from .relay import Address

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "target/peers/bin"
BINARIES = Path(os.environ.get("REVQUIC_BINARIES", ROOT / "target/debug")).resolve()
QUICEH = Path(os.environ.get("QUICEH_PEER", ROOT / "target/debug/quiceh-peer")).resolve()


@dataclass(frozen=True)
class Command:
    arguments: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    """What the two endpoints of one run agree on."""

    case: Case
    folder: Path
    alpn: str
    wire: str  # revquic's --wire
    server: Address
    preferred: Address | None

    @property
    def www(self) -> Path:
        return self.folder / "www"

    @property
    def downloads(self) -> Path:
        return self.folder / "downloads"

    @property
    def authority(self) -> Path:
        return self.folder / "ca.pem"

    @property
    def certificate(self) -> Path:
        return self.folder / "cert.pem"

    @property
    def key(self) -> Path:
        return self.folder / "priv.key"


def host_and_port(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def urls(relay: Address, names: list[str]) -> list[str]:
    return [f"https://{host_and_port(relay)}/{name}" for name in names]


@dataclass(frozen=True)
class Endpoint:
    """An implementation. `no_client` and `no_server` map the cases it cannot play to the reason."""

    name: str
    no_client: dict[str, str] = field(default_factory=dict)
    no_server: dict[str, str] = field(default_factory=dict)
    http3_only: bool = False

    def server(self, setting: Setting) -> Command:
        raise NotImplementedError(f"{self.name} is no server")

    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        """The commands that, one after the other, download the named files."""
        raise NotImplementedError(f"{self.name} is no client")


def connections(case: Case, names: list[str]) -> list[list[str]]:
    """The files of each connection, for clients that make one per process."""
    first = case.connections - 1
    return [[name] for name in names[:first]] + [names[first:]]


def curl_transfer(setting: Setting, names: list[str]) -> list[str | Path]:
    """curl's way, and revquic-client's, to say where the files go or come from."""
    if setting.case.testcase == "upload":
        return ["--fail", "-T", setting.www / names[0]]
    return ["--output-dir", setting.downloads]


@dataclass(frozen=True)
class Contract(Endpoint):
    """A program that follows the QUIC Interop Runner's contract."""

    program: tuple[str | Path, ...] = ()

    def _command(self, setting: Setting, **variables: str) -> Command:
        shared = {"TESTCASE": setting.case.testcase, "CERTS": str(setting.folder), "ALPN": setting.alpn}
        return Command(list(self.program), shared | variables)

    def server(self, setting: Setting) -> Command:
        host, port = setting.server
        extra = {"PREFERRED_ADDRESS": host_and_port(setting.preferred)} if setting.preferred else {}
        return self._command(
            setting, ROLE="server", WWW=str(setting.www), IP=host, PORT=str(port), WIRE="auto", **extra
        )

    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        requests = " ".join(urls(relay, names))
        downloads = str(setting.downloads)
        return [self._command(setting, ROLE="client", DOWNLOADS=downloads, REQUESTS=requests, WIRE=setting.wire)]


class Revquic(Endpoint):
    """revquic-client and revquic-server, as people run them."""

    def server(self, setting: Setting) -> Command:
        options: list[str | Path] = ["--listen", host_and_port(setting.server), "--root", setting.www]
        options += ["--cert", setting.certificate, "--key", setting.key]
        options += {
            "retry": ["--retry", "always"],
            "zerortt": ["--early-data"],
            "upload": ["--upload-dir", str(setting.downloads)],
        }.get(setting.case.testcase, [])
        return Command([BINARIES / "revquic-server", *options])

    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        options: list[str | Path] = ["--cacert", setting.authority, *curl_transfer(setting, names)]
        options += ["--wire", setting.wire, "--stats", setting.folder / "stats.json"]
        if setting.case.testcase in ("resumption", "zerortt"):
            options += ["--session-file", setting.folder / "session"]
        return [
            Command([BINARIES / "revquic-client", *options, *urls(relay, batch)])
            for batch in connections(setting.case, names)
        ]


class Ngtcp2(Endpoint):
    CHACHA20 = "--ciphers=NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+CHACHA20-POLY1305"

    def server(self, setting: Setting) -> Command:
        options = {
            "chacha20": [self.CHACHA20],
            "retry": ["--validate-addr"],
            "multiconnect": ["--timeout=120s", "--initial-rtt=100ms"],
            "v2": ["--preferred-versions=v2,v1"],
        }.get(setting.case.testcase, [])
        if setting.preferred:
            options.append(f"--preferred-ipv4-addr={host_and_port(setting.preferred)}")
        options += ["--quiet", f"--htdocs={setting.www}", *map(str, setting.server)]
        return Command([PEERS / "gtlsserver", *options, setting.key, setting.certificate])

    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        session = [f"--session-file={setting.folder}/session", f"--tp-file={setting.folder}/parameters"]
        options = {
            "transfer": ["--max-data=768K", "--max-stream-data-bidi-local=256K"],
            "chacha20": [self.CHACHA20],
            "resumption": [*session, "--wait-for-ticket", "--disable-early-data"],
            "zerortt": [*session, "--wait-for-ticket"],
            "multiconnect": ["--timeout=120s", "--initial-rtt=100ms"],
            "keyupdate": ["--key-update=500ms"],
            "migration": ["--change-local-addr=500ms"],
            "v2": ["--available-versions=v2,v1"],
            "v2direct": ["--version=v2"],
        }.get(setting.case.testcase, [])
        options += ["--quiet", "--exit-on-all-streams-close", f"--download={setting.downloads}", *map(str, relay)]
        return [
            Command([PEERS / "gtlsclient", *options, *urls(relay, batch)]) for batch in connections(setting.case, names)
        ]


class Quiceh(Endpoint):
    def server(self, setting: Setting) -> Command:
        options: list[str | Path] = ["--listen", host_and_port(setting.server), "--root", setting.www]
        return Command([QUICEH, "server", *options, "--cert", setting.certificate, "--key", setting.key])

    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        options: list[str | Path] = ["--alpn", setting.alpn, "--output-dir", setting.downloads]
        return [
            Command([QUICEH, "client", *options, *urls(relay, batch)]) for batch in connections(setting.case, names)
        ]


class Curl(Endpoint):
    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        options: list[str | Path] = ["--disable", "--http3-only", "--noproxy", "*", "--cacert", setting.authority]
        # Out of stream credit, curl opens a second connection rather than wait.
        options += ["--fail", "--silent", "--show-error", "--parallel", "--parallel-max", "20"]
        if setting.case.testcase != "upload":
            options.append("--remote-name-all")
        return [Command([PEERS / "curl", *options, *curl_transfer(setting, names), *urls(relay, names)])]


class Nginx(Endpoint):
    def server(self, setting: Setting) -> Command:
        scratch = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        # As one process it stays the user who may read the folder.
        config = f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr info;
            events {{}}
            http {{
                access_log off; {scratch}
                server {{
                    listen {host_and_port(setting.server)} quic;
                    quic_retry {"on" if setting.case.testcase == "retry" else "off"};
                    ssl_certificate cert.pem; ssl_certificate_key priv.key;
                    root {"downloads" if setting.case.testcase == "upload" else "www"};
                    dav_methods PUT; client_max_body_size 0;
                }}
            }}"""
        (setting.folder / "nginx.conf").write_text(config)
        return Command([PEERS / "nginx", "-p", setting.folder, "-c", "nginx.conf"])


class Chromium(Endpoint):
    def clients(self, setting: Setting, relay: Address, names: list[str]) -> list[Command]:
        options = [
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {relay[0]}",
            f"--user-data-dir={setting.folder}/profile",
            "--enable-quic",
            f"--origin-to-force-quic-on={host_and_port(relay)}",
            f"--ignore-certificate-errors-spki-list={key_fingerprint(setting.certificate)}",
            "--dump-dom",
        ]
        if os.geteuid() == 0:
            options.append("--no-sandbox")
        return [Command([os.environ.get("CHROMIUM", "chromium"), *options, *urls(relay, [""])])]


_ALL = [
    Contract("revquic", program=(BINARIES / "revquic-interop",)),
    Revquic("revquic-cli", http3_only=True),
    Ngtcp2("ngtcp2", http3_only=True),
    Contract(
        "quic-go",
        program=(PEERS / "quic-go",),
        no_client={
            "v2": "no compatible version negotiation",
            "connectionmigration": "ignores a preferred address",
        },
        no_server={
            "v2": "no compatible version negotiation",
            "connectionmigration": "cannot offer a preferred address",
        },
    ),
    Contract(
        "aioquic",
        program=(sys.executable, ROOT / "interop/peers/aioquic_peer.py"),
        no_client={"ecn": "no ECN", "migration": "no call to start a migration"},
        no_server={"ecn": "no ECN", "connectionmigration": "cannot offer a preferred address"},
    ),
    Quiceh("quiceh", no_client={"duplication": "a late duplicate damages its data, from its own server too"}),
    Curl("curl", http3_only=True),
    Nginx("nginx", http3_only=True),
    Chromium("chromium", http3_only=True),
]
ENDPOINTS = {endpoint.name: endpoint for endpoint in _ALL}
