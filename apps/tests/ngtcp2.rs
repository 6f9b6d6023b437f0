//! Our programs with plugins, against ngtcp2's, which have none and reject unknown frames.

#[allow(dead_code)]
#[path = "cli/harness.rs"]
mod harness;

use std::fs::File;
use std::net::UdpSocket;
use std::path::Path;
use std::process::{Command, Stdio};

use harness::*;

const PLUGINS: &str = "--plugin padding.wasm --plugin dummy.wasm --plugin bdp.wasm \
    --plugin probe.wasm --plugin ack_logger.wasm --plugin-dir logs --plugin-log-frames \
    --initial-mtu 1300 --mtu 1300";

/// Its log of packets and frames goes to `ngtcp2.log`.
fn ngtcp2(folder: &Folder, program: &str, line: &str) -> Process {
    let programs = std::env::var_os("NGTCP2").expect("run `make plugin-interop`");
    let mut command = Command::new(Path::new(&programs).join(program));
    command
        .args(["--no-quic-dump", "--no-http-dump"])
        .args(line.split(' '))
        .current_dir(folder.path(""))
        .stdout(Stdio::null())
        .stderr(File::create(folder.path("ngtcp2.log")).unwrap());
    Process::start(&mut command)
}

/// Checks what ngtcp2 says it has received, and what our plugins say.
fn check(folder: &Folder, our_messages: &str) {
    let log = folder.text("ngtcp2.log");
    let datagrams = log.split("Received packet: ").skip(1);
    let is_plain_data = |entry: &&str| {
        let mut packets = entry.lines().filter(|line| line.contains("pkt rx pkn="));
        packets
            .next()
            .is_some_and(|line| line.contains("type=1RTT"))
            && !entry
                .lines()
                .any(|line| line.contains("frm rx") && line.contains("CONNECTION_CLOSE"))
    };
    let sizes: Vec<_> = (datagrams.filter(is_plain_data))
        .map(|entry| entry.lines().next().unwrap().rsplit(' ').nth(1).unwrap())
        .collect();
    assert!(
        sizes.len() >= 3 && sizes.iter().all(|&size| size == "1300"),
        "{sizes:?}"
    );
    assert!(log.contains("1RTT PADDING") && !log.contains("FRAME_ENCODING"));
    assert_eq!(our_messages, "", "a negotiated plugin has sent a frame");
    let logs = folder.list("logs");
    assert!(
        folder
            .text(&format!("logs/{}", logs[0]))
            .contains("received")
    );
}

#[test]
fn as_a_server_only_padding_shows() {
    let folder = Folder::with_plugins();
    let content = folder.fill("www/file", 500_000);
    let server = folder.serve(PLUGINS);
    let (port, url) = (server.addr.port(), &server.url);
    let line = format!("--exit-on-all-streams-close --download=. 127.0.0.1 {port} {url}/file");
    assert!(
        ngtcp2(&folder, "gtlsclient", &line)
            .wait()
            .0
            .status
            .success()
    );
    assert!(folder.read("file") == content);
    check(&folder, &server.stop());
}

#[test]
fn as_a_client_only_padding_shows() {
    let folder = Folder::with_plugins();
    let content = folder.fill("www/file", 500_000);
    let address = UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let line = format!("--htdocs=www 127.0.0.1 {} key.pem cert.pem", address.port());
    let _server = ngtcp2(&folder, "gtlsserver", &line);
    let listing = format!(":{:04X} ", address.port());
    eventually("ngtcp2 listens", || {
        std::fs::read_to_string("/proc/net/udp")
            .unwrap()
            .contains(&listing)
    });
    let ran = folder.client(&format!("{PLUGINS} https://{address}/file"));
    let messages = ran.stderr();
    assert!(ran.ok() == content);
    check(&folder, &messages);
}
