//! The BDP plugin, on the paper's path of 50 Mbit/s and 500 ms.

use std::path::Path;
use std::time::Duration;

use revquic::Version;
use revquic_plugins::Plugin;
use revquic_sim::{CLIENT_ADDR, Link, Pair, Role, Wiretap, each_version, ms, secs};

use crate::util::*;

const BDP_FRAME: u64 = 0x3bd9;
const PATH_BYTES: u64 = 3_125_000;

fn path() -> Link {
    Link::bottleneck(50, ms(500))
}

/// Returns the server's window once the client's frame has had time to arrive.
fn reconnect(pair: &mut Pair) -> u64 {
    pair.reconnect(None);
    pair.handshake();
    pair.run_for(ms(10));
    pair.server().stats().cwnd
}

#[test]
fn a_repeated_download_is_clearly_shorter() {
    let bdp = load("bdp", Plugin::builder());
    each_version(|version| {
        let again = |plugins: &[&Plugin]| -> Duration {
            let mut pair = with(version, plugins, plugins).link(path()).connect();
            pair.transfer(Role::Server, 20_000_000);
            pair.run_for(secs(2));
            reconnect(&mut pair);
            pair.transfer(Role::Server, 20_000_000)
        };
        let (plain, resumed) = (again(&[]), again(&[&bdp]));
        assert!(
            resumed < plain.mul_f64(0.7),
            "{resumed:?} against {plain:?}"
        );
    });
}

#[test]
fn the_client_returns_the_frame_that_the_server_sent() {
    each_version(|version| {
        let bdp = load("bdp", Plugin::builder());
        let mut sent = Vec::new();
        for role in [Role::Server, Role::Client] {
            let mut pair = with(version, &[&bdp], &[&bdp]).link(path()).start();
            let mut tap = Wiretap::new(&mut pair);
            pair.handshake();
            pair.transfer(
                Role::Server,
                if role == Role::Server { 15_000_000 } else { 1 },
            );
            pair.run_for(secs(2));
            let packets = tap.take(&mut pair);
            let frames = packets.iter().filter(|packet| packet.from == role);
            let last = frames
                .filter_map(|packet| packet.extension_frame(BDP_FRAME))
                .next_back();
            sent.push(last.unwrap()[..40].to_vec());
        }
        assert_eq!(sent[0], sent[1]);
        let bytes = u64::from_be_bytes(sent[0][..8].try_into().unwrap());
        assert!(
            (PATH_BYTES / 2..PATH_BYTES * 11 / 10).contains(&bytes),
            "{bytes}"
        );
    });
}

/// A pair whose client has a record, in `folder`, from `server`.
fn measured(folder: &Path, server: &Plugin) -> Pair {
    let client = load("bdp", Plugin::builder().folder(folder));
    let mut pair = with(Version::V1, &[&client], &[server])
        .link(path())
        .connect();
    pair.transfer(Role::Server, 8_000_000);
    pair.run_for(secs(2));
    pair
}

#[test]
fn a_record_works_only_unchanged_and_for_its_server() {
    let (folder, server) = (tempfile::tempdir().unwrap(), load("bdp", Plugin::builder()));
    drop(measured(folder.path(), &server));
    let file = only_file(folder.path());
    let saved = std::fs::read(&file).unwrap();
    let window = |note: &[u8], server: &Plugin| {
        std::fs::write(&file, note).unwrap();
        let client = load("bdp", Plugin::builder().folder(folder.path()));
        let mut pair = with(Version::V1, &[&client], &[server])
            .link(path())
            .connect();
        pair.run_for(ms(10));
        pair.server().stats().cwnd
    };
    assert!(window(&saved, &server) > 500_000);
    let mut inflated = saved.clone();
    inflated["revquic plugin note 1\n".len() + 3] ^= 1;
    assert!(window(&inflated, &server) < 20_000);
    assert!(window(&saved[..30], &server) < 20_000);
    assert!(window(&saved, &load("bdp", Plugin::builder())) < 20_000);
}

#[test]
fn a_record_is_clamped_and_bound_to_its_path_and_its_hour() {
    let server = load("bdp", Plugin::builder().max_congestion_window(300_000));
    let folder = tempfile::tempdir().unwrap();
    let mut pair = measured(folder.path(), &server);
    assert!((300_000..320_000).contains(&reconnect(&mut pair)));

    pair.set_links(Link::bottleneck(50, ms(100)));
    assert!(reconnect(&mut pair) < 20_000, "another round trip");
    pair.set_links(path());
    pair.run_for(secs(60));
    pair.rebind(CLIENT_ADDR, "192.0.2.9:50000".parse().unwrap());
    assert!(reconnect(&mut pair) < 20_000, "another address");
    pair.run_for(secs(60));
    pair.rebind(CLIENT_ADDR, CLIENT_ADDR);
    assert!(reconnect(&mut pair) >= 300_000);
    pair.run_for(secs(3600));
    assert!(reconnect(&mut pair) < 20_000, "an hour later");
}
