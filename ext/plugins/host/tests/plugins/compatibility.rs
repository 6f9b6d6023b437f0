//! A plugin that is built on `pluginop-wasm`.

use revquic_plugins::{ControlError, Plugin, Value};
use revquic_sim::{Link, Role, Wiretap, each_version, ms, secs};

use crate::util::*;

#[test]
fn its_frames_timers_and_files_work() {
    let (folder, lines) = (tempfile::tempdir().unwrap(), Lines::default());
    let plugin = load("published", lines.builder().folder(folder.path()));
    each_version(|version| {
        let mut pair = with(version, &[&plugin], &[&plugin]).start();
        let mut tap = Wiretap::new(&mut pair);
        pair.handshake();
        assert_eq!(lines.take(), ["negotiated"; 2]);

        control(&mut pair, Role::Client, 0xa, &[Value::U64(5)]).unwrap();
        pair.run_for(ms(20));
        control(
            &mut pair,
            Role::Client,
            0xa,
            &[Value::U64(600), Value::U64(70)],
        )
        .unwrap();
        let due = pair.now() + ms(30);
        pair.run_for(secs(1));
        let packets = tap.take(&mut pair);
        let carriers: Vec<_> = (packets.iter())
            .filter_map(|packet| Some((packet.at, &packet.extension_frame(0x42)?[..8])))
            .collect();
        assert_eq!(carriers, [(due, &5_u64.to_be_bytes()[..])]);

        let (outputs, stats) = (
            control(&mut pair, Role::Server, 0xb, &[]),
            pair.server().stats(),
        );
        let expected = [
            Value::U64(675),
            true.into(),
            stats.min_rtt.into(),
            Value::Usize(stats.cwnd),
        ];
        assert_eq!(outputs.unwrap(), expected);

        drop(pair);
        let path = only_file(folder.path());
        assert!(path.to_str().unwrap().ends_with("-numbers.txt"));
        let lines = [5, 600, 70].map(|number| format!("{number} from 192.0.2.1:50000, form 0\n"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), lines.concat());
        std::fs::remove_file(path).unwrap();
    });
}

#[test]
fn it_resends_what_is_lost_beside_stream_data() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = load("published", Plugin::builder().folder(folder.path()));
    each_version(|version| {
        let mut pair = with(version, &[&plugin], &[&plugin]).connect();
        pair.set_links(Link {
            loss: 0.2,
            ..Link::default()
        });
        for number in 0..20 {
            control(
                &mut pair,
                Role::Server,
                0xa,
                &[Value::U64(1 << (3 * number))],
            )
            .unwrap();
            pair.transfer(Role::Server, 10_000);
            pair.run_for(ms(31));
        }
        pair.run_for(secs(10));
        let sum = u64::try_from(control(&mut pair, Role::Client, 0xb, &[]).unwrap()[0]).unwrap();
        assert!((0..20).all(|number| sum >> (3 * number) & 7 > 0), "{sum:o}");
    });
}

#[test]
fn it_sets_fields_and_calls_other_plugins() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = load("published", Plugin::builder().folder(folder.path()));
    let calculator = load("max_data", Plugin::builder());
    each_version(|version| {
        let mut pair = with(version, &[&plugin, &calculator], &[&plugin]).connect();
        let inputs = [Value::U64(5), Value::I64(12), Value::I64(3)];
        let outputs = control(&mut pair, Role::Client, 0xd, &inputs);
        assert_eq!(outputs.unwrap(), [15, 9, 36, 4].map(Value::I64));
        assert_eq!(
            control(&mut pair, Role::Server, 0xd, &inputs),
            Err(ControlError::Code(-1))
        );

        control(
            &mut pair,
            Role::Client,
            0xc,
            &[Value::Usize(1 << 30), Value::U64(77)],
        )
        .unwrap();
        let mut client = pair.client();
        let id = client.stream_open(revquic::StreamKind::Uni).unwrap();
        assert_eq!(
            (client.stats().cwnd, client.stream_capacity(id)),
            (8 << 20, Ok(77))
        );

        let mut alone = with(version, &[&plugin], &[]).connect();
        assert_eq!(
            control(&mut alone, Role::Client, 0xb, &[]),
            Err(ControlError::Unavailable)
        );
    });
}
