"""An aioquic endpoint that follows the QUIC Interop Runner's contract, as docs/testing.md extends it."""

import asyncio
import os
import ssl
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from aioquic.asyncio.client import connect
from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.asyncio.server import serve
from aioquic.h0.connection import H0Connection
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, H3Event, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ConnectionTerminated, ProtocolNegotiated, QuicEvent
from aioquic.quic.packet import QuicProtocolVersion
from aioquic.tls import CipherSuite, SessionTicket

TESTCASE = os.environ["TESTCASE"]
ALPN = os.environ["ALPN"]
CERTS = Path(os.environ.get("CERTS", ""))
V1, V2 = int(QuicProtocolVersion.VERSION_1), int(QuicProtocolVersion.VERSION_2)


class Http(QuicConnectionProtocol):
    """HTTP/3 or HTTP/0.9, as ALPN says."""

    http: H3Connection | H0Connection | None = None

    def start_http(self) -> H3Connection | H0Connection:
        self.http = self.http or (H3Connection if ALPN == "h3" else H0Connection)(self.quic_connection)
        return self.http

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, ProtocolNegotiated):
            self.start_http()
        if isinstance(event, ConnectionTerminated):
            print(event, flush=True)
        for http_event in self.http.handle_event(event) if self.http else ():
            self.http_event_received(http_event)

    def http_event_received(self, event: H3Event) -> None:
        raise NotImplementedError


class Server(Http):
    def http_event_received(self, event: H3Event) -> None:
        if isinstance(event, HeadersReceived):
            name = Path(dict(event.headers)[b":path"].decode()).name
            body = Path(os.environ["WWW"], name).read_bytes()
            http = self.start_http()
            http.send_headers(event.stream_id, [(b":status", b"200"), (b"content-length", b"%d" % len(body))])
            http.send_data(event.stream_id, body, end_stream=True)


class Client(Http):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._bodies: dict[int, bytearray] = defaultdict(bytearray)
        self._ends: dict[int, asyncio.Event] = {}

    async def download(self, url: SplitResult) -> None:
        http = self.start_http()
        stream = self.quic_connection.get_next_available_stream_id()
        fields = {":method": "GET", ":scheme": "https", ":authority": url.netloc, ":path": url.path}
        http.send_headers(stream, [(name.encode(), value.encode()) for name, value in fields.items()], True)
        self._ends[stream] = asyncio.Event()
        self._transmit_soon()
        await self._ends[stream].wait()
        Path(os.environ["DOWNLOADS"], Path(url.path).name).write_bytes(self._bodies.pop(stream))

    def http_event_received(self, event: H3Event) -> None:
        if isinstance(event, DataReceived):
            self._bodies[event.stream_id] += event.data
        if isinstance(event, DataReceived | HeadersReceived) and event.stream_ended:
            self._ends[event.stream_id].set()


async def fetch_all(config: QuicConfiguration, urls: list[SplitResult], keep_ticket: bool = False) -> None:
    """Downloads the URLs in parallel on one connection."""
    tickets: asyncio.Queue[SessionTicket] = asyncio.Queue()
    assert urls[0].hostname and urls[0].port
    async with connect(
        urls[0].hostname,
        urls[0].port,
        configuration=config,
        create_protocol=Client,
        session_ticket_handler=tickets.put_nowait,
        wait_connected=not (TESTCASE == "zerortt" and config.session_ticket),
    ) as client:
        assert isinstance(client, Client)
        downloads = asyncio.gather(*map(client.download, urls))
        if TESTCASE == "keyupdate":
            await asyncio.sleep(0.5)
            client.request_key_update()
        closed = asyncio.ensure_future(client.wait_closed())
        await asyncio.wait((downloads, closed), return_when=asyncio.FIRST_COMPLETED)
        if not downloads.done():
            raise SystemExit("the connection ended before the downloads did")
        downloads.result()
        if keep_ticket:
            config.session_ticket = await tickets.get()


async def run_client(config: QuicConfiguration) -> None:
    if TESTCASE == "goodput" and "CERTS" not in os.environ:
        # The contract for measurements gives a client no certificates.
        config.verify_mode = ssl.CERT_NONE
    else:
        config.load_verify_locations(str(CERTS / "ca.pem"))
    urls = [urlsplit(request) for request in os.environ["REQUESTS"].split()]
    if TESTCASE == "multiconnect":
        for url in urls:
            await fetch_all(config, [url])
    elif TESTCASE in ("resumption", "zerortt"):
        await fetch_all(config, urls[:1], keep_ticket=True)
        await fetch_all(config, urls[1:])
    else:
        await fetch_all(config, urls)


async def run_server(config: QuicConfiguration) -> None:
    config.load_cert_chain(CERTS / "cert.pem", CERTS / "priv.key")
    tickets: dict[bytes, SessionTicket] = {}
    await serve(
        os.environ["IP"],
        int(os.environ["PORT"]),
        configuration=config,
        create_protocol=Server,
        session_ticket_fetcher=lambda label: tickets.pop(label, None),
        session_ticket_handler=lambda ticket: tickets.update({ticket.ticket: ticket}),
        retry=TESTCASE == "retry",
    )
    await asyncio.Future()


def main() -> None:
    with Path(os.environ["SSLKEYLOGFILE"]).open("a") as key_log:
        config = QuicConfiguration(
            is_client=os.environ["ROLE"] == "client",
            alpn_protocols=[ALPN],
            cipher_suites=[CipherSuite.CHACHA20_POLY1305_SHA256] if TESTCASE == "chacha20" else None,
            secrets_log_file=key_log,
            original_version=V2 if TESTCASE == "v2direct" else V1,
            supported_versions={"v2": [V2, V1], "v2direct": [V2]}.get(TESTCASE, [V1]),
        )
        asyncio.run(run_client(config) if config.is_client else run_server(config))


if __name__ == "__main__":
    main()
