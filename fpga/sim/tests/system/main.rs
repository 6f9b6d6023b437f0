//! The real module and the real programs in a QEMU guest, whose PCI card is the RTL.
//!
//! Booting is slow, so all steps share one guest.

mod card;
mod guest;
mod wire;

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use revquic::Addrs;
use revquic_fpga::device::PacketKeys;
use revquic_fpga::map::*;
use revquic_fpga_sim::frame::wrap;
use revquic_fpga_sim::oracle::{Flow, Shape};
use revquic_sim::{Rng, pattern};

use crate::guest::{Guest, Process, TARGET};
use crate::wire::{GUEST, QUIC_PORT, WORLD};

const LARGE: usize = 4 << 20;
const SMALL: usize = 1 << 20;
const WIRES: [&str; 2] = ["v1", "reverso"];
const PATIENT: &str = "--idle-timeout 600";
const UNBIND: &str = "echo 0000:00:05.0 >/sys/bus/pci/drivers/revquic/unbind";
const BIND: &str = "echo 0000:00:05.0 >/sys/bus/pci/drivers/revquic/bind";

fn www() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("fpga-www")
}

fn start_server() -> (Process, SocketAddr) {
    std::fs::create_dir_all(www()).unwrap();
    for len in [SMALL, LARGE] {
        std::fs::write(www().join(len.to_string()), pattern(0, len)).unwrap();
    }
    let server = Command::new(format!("{TARGET}/debug/revquic-server"))
        .args(format!("--listen 127.0.0.1:0 {PATIENT} --root .").split(' '))
        .current_dir(www())
        .env("TMPDIR", www())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn();
    let mut server = Process(server.unwrap());
    let banner = BufReader::new(server.0.stdout.as_mut().unwrap())
        .lines()
        .next();
    let address = banner.unwrap().unwrap().replace("listening on ", "");
    (server, address.parse().unwrap())
}

fn start_download(guest: &Guest, wire: &str, len: usize) {
    let flags = format!("-k --wire {wire} {PATIENT} --connect-timeout 600 --stats stats -o file");
    let url = format!("https://{WORLD}:{QUIC_PORT}/{len}");
    guest.start(
        "client",
        &format!("revquic-client --offload /dev/revquic0 {flags} {url}"),
    );
}

/// What `--stats` says of the packets that came in.
#[derive(Debug)]
struct Packets {
    received: u64,
    offloaded: u64,
    dropped: u64,
}

/// Checks the file that the guest has received.
fn check_file(guest: &Guest, len: usize) -> Packets {
    let digest = boring::sha::sha256(&pattern(0, len)).map(|byte| format!("{byte:02x}"));
    assert_eq!(guest.run("sha256sum file"), digest.concat() + "  file");
    let stats = guest.run("cat stats && rm stats file");
    let [received, offloaded, dropped] = ["received", "offloaded", "dropped"].map(|name| {
        let (_, rest) = stats.split_once(&format!("\"packets_{name}\": ")).unwrap();
        rest.split([',', '\n']).next().unwrap().parse().unwrap()
    });
    Packets {
        received,
        offloaded,
        dropped,
    }
}

fn finish_download(guest: &Guest, len: usize) -> Packets {
    guest.finish("client");
    guest.wire().hang_up();
    check_file(guest, len)
}

fn opened(guest: &Guest) -> u64 {
    guest.wire().card.board.counter(COUNT_OPENED)
}

/// `received` includes the handshake's packets, so the share of 1-RTT packets is a little higher.
fn assert_mostly_offloaded(what: &str, packets: &Packets, by_the_engine: u64) {
    let share = 100.0 * packets.offloaded as f64 / packets.received as f64;
    println!(
        "  {what}: the RTL opened {} of {} packets, {share:.1}%",
        packets.offloaded, packets.received
    );
    assert!(share >= 95.0 && packets.offloaded <= by_the_engine);
}

fn downloads(guest: &Guest) {
    for wire in WIRES {
        let before = opened(guest);
        start_download(guest, wire, LARGE);
        let packets = finish_download(guest, LARGE);
        assert_mostly_offloaded(wire, &packets, opened(guest) - before);
    }
}

fn upload_to_a_server(guest: &Guest) {
    let flags =
        format!("--listen 0.0.0.0:{QUIC_PORT} {PATIENT} --threads 2 --upload-dir in --stats stats");
    guest.run("mkdir in");
    guest.start(
        "server",
        &format!("revquic-server --offload /dev/revquic0 {flags}"),
    );
    guest.expect("server", "listening");
    let (before, address) = (opened(guest), guest.wire().expose(QUIC_PORT));
    let line = format!("-sSfk {PATIENT} --connect-timeout 600 -T {LARGE} https://{address}/file");
    let mut client = Command::new(format!("{TARGET}/debug/revquic-client"));
    assert!(
        client
            .args(line.split(' '))
            .current_dir(www())
            .status()
            .unwrap()
            .success()
    );
    guest.run("kill $server");
    guest.finish("server");
    guest.run("mv in/file file");
    guest.wire().hang_up();
    assert_mostly_offloaded("server", &check_file(guest, LARGE), opened(guest) - before);
}

fn forgeries(guest: &Guest) {
    for wire in WIRES {
        guest.wire().forgeries = Some(0);
        start_download(guest, wire, SMALL);
        let packets = finish_download(guest, SMALL);
        let forged = guest.wire().forgeries.take().unwrap();
        println!(
            "  {wire}: {forged} forgeries, of which the library saw and dropped {}",
            packets.dropped
        );
        // Half of them were fragments. The guest may have had no room for a few.
        assert!(
            forged >= 300 && packets.dropped > forged * 3 / 4,
            "{packets:?}"
        );
    }
}

fn calls(guest: &Guest) {
    guest.run("probe bad-arguments && probe limits");
}

fn ring(guest: &Guest) {
    const FIRST: u64 = 1 << 40;
    let flow = Flow {
        slot: 0,
        queue: 0,
        cookie: 77,
        reverso: false,
        id: b"probe".into(),
        path: Addrs::new((GUEST, 7000).into(), (WORLD, QUIC_PORT).into()),
        header_key: *b"probe header key",
        keys: PacketKeys {
            generation: 1,
            keys: [*b"probe packet key", *b"probe second key"],
            ivs: [*b"probe iv one", *b"probe iv two"],
        },
        expected: FIRST,
    };
    guest.start("probe", "probe receive");
    guest.expect("probe", "listening");
    for (index, payload_len) in (0..).zip([1400, 33, 4]) {
        let shape = Shape {
            number: FIRST + index,
            lens: [2; 3],
            next_phase: index == 1,
            payload_len,
        };
        assert!(guest.wire().send(wrap(&flow.seal(&mut Rng::new(0), shape))));
    }
    assert_eq!(
        guest.finish("probe"),
        "listening\n10000000000:1400 10000000001:33 10000000002:4"
    );
}

/// Leaves a client in the middle of a download, with its keys in the engine.
fn start_stalled_download(guest: &Guest) {
    guest.wire().budget = 200;
    start_download(guest, "reverso", SMALL);
    guest.exhaust_budget();
    assert_eq!(guest.wire().card.keys_held(), 3);
}

fn a_second_process(guest: &Guest) {
    start_stalled_download(guest);
    guest.start("probe", "probe strangers");
    guest.expect("probe", "listening");
    guest.wire().budget = u64::MAX;
    let packets = finish_download(guest, SMALL);
    guest.finish("probe");
    assert!(packets.offloaded > 600, "{packets:?}");
}

fn a_killed_client(guest: &Guest) {
    start_stalled_download(guest);
    guest.run("kill -9 $client; wait $client; [ $? = 137 ]");
    guest.wire().hang_up();
}

fn removal_while_open(guest: &Guest) {
    guest.run(&format!("probe removal '{UNBIND}' && {BIND}"));
    start_stalled_download(guest);
    guest.run(&format!("! rmmod revquic && {UNBIND}"));
    assert_eq!(guest.wire().card.keys_held(), 0);
    guest.expect("client", "decrypting in software");
    guest.wire().budget = u64::MAX;
    let packets = finish_download(guest, SMALL);
    assert!((100..200).contains(&packets.offloaded), "{packets:?}");
    guest.run(BIND);
}

fn a_hung_command(guest: &Guest) {
    start_stalled_download(guest);
    guest.wire().card.is_hung = true;
    guest.run("! probe limits");
    guest.expect("client", "decrypting in software");
    assert_eq!(guest.wire().card.keys_held(), 3);
    guest.wire().card.is_hung = false;
    let is_wiped = |_| {
        guest.run("sleep 1");
        guest.wire().card.keys_held() == 0
    };
    assert!((0..30).any(is_wiped));
    guest.wire().budget = u64::MAX;
    finish_download(guest, SMALL);
    guest.run(&format!(
        "{UNBIND} && ! dmesg -c | grep -E 'BUG|WARNING' && {BIND}"
    ));
}

fn reloading(guest: &Guest) {
    // The card has no interrupt, so the driver must poll even unasked.
    guest.run("rmmod revquic && [ ! -e /dev/revquic0 ] && insmod /revquic.ko");
    ring(guest);
}

#[test]
fn the_driver_and_the_programs_work_with_the_rtl() {
    let (_server, address) = start_server();
    let guest = Guest::boot(address);
    guest.run(&format!(
        "ip address add {GUEST}/24 dev eth0 && ip link set eth0 up"
    ));
    guest.run(&format!(
        "arp -s {WORLD} 02:00:00:00:00:02 && insmod /revquic.ko poll_us=2000"
    ));
    type Step = (&'static str, fn(&Guest));
    let steps: [Step; 10] = [
        // First, as it clears the kernel's log of its complaints.
        ("a hung command", a_hung_command),
        ("bad arguments and limits", calls),
        ("the ring", ring),
        ("downloads", downloads),
        ("an upload to a server", upload_to_a_server),
        ("forged plaintext, fragments and damaged packets", forgeries),
        ("a second process", a_second_process),
        ("a killed client", a_killed_client),
        ("removal while open", removal_while_open),
        ("reloading the module", reloading),
    ];
    for (name, step) in steps {
        println!("{name}");
        step(&guest);
        guest.run("probe unused");
        assert_eq!(guest.wire().card.keys_held(), 0, "a key is left");
    }
    guest.run(
        "rmmod revquic && ! dmesg | grep -E 'BUG|WARNING|revquic 0000.*(fail|cannot|did not)'",
    );
}
