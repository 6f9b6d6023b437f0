//! Flow control: limits hold, credit comes back, and a blocked writer is woken.

use revquic::StreamKind::Uni;
use revquic::{ConfigBuilder, Event, ReadError, Shutdown, StreamId};
use revquic_sim::*;

use crate::util::*;

/// Writes until the stream takes no more, and returns how much it took.
fn fill(pair: &mut Pair, role: Role, id: StreamId) -> usize {
    let mut total = 0;
    loop {
        let written = pair
            .side(role)
            .stream_send(id, &[5; 256 * KIB], false)
            .unwrap()
            .len;
        if written == 0 {
            return total;
        }
        total += written;
        pair.settle();
    }
}

#[test]
fn a_reader_that_does_not_consume_gets_exactly_its_window() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(
            Pair::builder(version)
                .both(fixed_windows(10_000, 25_000))
                .connect(),
        );
        for expected in [10_000, 10_000, 5_000] {
            let id = pair.side(role).stream_open(Uni).unwrap();
            assert_eq!(fill(&mut pair, role, id), expected);
            assert_eq!(pair.side(role).stream_capacity(id), Ok(0));
            assert_eq!(
                pair.side(role.peer()).peek(id).unwrap().data.len(),
                expected
            );
        }
    });
}

#[test]
fn a_fin_needs_no_credit() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .both(fixed_windows(2000, 2000))
            .connect();
        let id = pair.client().stream_open(Uni).unwrap();
        let written = pair.client().stream_send(id, &[0; 2001], true).unwrap();
        assert_eq!((written.len, written.fin), (2000, false));
        pair.settle();
        assert!(pair.client().stream_send(id, b"", true).unwrap().fin);
        pair.settle();
        assert!(pair.server().peek(id).unwrap().fin);
    });
}

#[test]
fn lost_credit_is_resent_though_the_application_reads_nothing_more() {
    each_version_and_role(|version, role| {
        for (stream, connection) in [(8000, MIB), (MIB, 8000), (8000, 8000)] {
            let mut pair = quiet(
                Pair::builder(version)
                    .both(fixed_windows(stream, connection))
                    .connect(),
            );
            let id = pair.side(role).stream_open(Uni).unwrap();
            assert_eq!(fill(&mut pair, role, id), 8000);
            pair.side(role).events();
            pair.side(role.peer()).consume(id, 8000).unwrap();
            drop_nth(&mut pair, 0..3);
            pair.wait_for(role, |event| *event == Event::Writable(id));
            assert_eq!(fill(&mut pair, role, id), 8000);
        }
    });
}

#[test]
fn every_stream_blocked_by_the_connection_window_is_woken() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(
            Pair::builder(version)
                .both(fixed_windows(MIB, 8000))
                .connect(),
        );
        let ids = [(); 4].map(|()| pair.side(role).stream_open(Uni).unwrap());
        assert_eq!(ids.map(|id| fill(&mut pair, role, id)), [8000, 0, 0, 0]);
        pair.side(role.peer()).consume(ids[0], 8000).unwrap();
        pair.settle();
        let events = pair.side(role).events();
        assert!(
            ids.iter().all(|&id| events.contains(&Event::Writable(id))),
            "{events:?}"
        );
    });
}

#[test]
fn a_stream_blocked_by_congestion_is_woken() {
    each_version_and_role(|version, role| {
        let builder = Pair::builder(version).both(fixed_windows(16 * MIB, 16 * MIB));
        let mut pair = quiet(builder.both(|c| c.send_buffer(64 << 10)).connect());
        let [first, second] = [(); 2].map(|()| pair.side(role).stream_open(Uni).unwrap());
        assert!(
            pair.side(role)
                .stream_send(first, &[0; MIB], false)
                .unwrap()
                .len
                <= 64 * KIB
        );
        assert!(
            pair.side(role)
                .stream_send(second, &[0; MIB], false)
                .unwrap()
                .len
                <= 4 * KIB
        );
        pair.settle();
        let events = pair.side(role).events();
        assert!(
            events.contains(&Event::Writable(first)) && events.contains(&Event::Writable(second)),
            "{events:?}"
        );
    });
}

#[test]
fn bytes_discarded_by_reset_or_stop_return_connection_credit() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(
            Pair::builder(version)
                .both(fixed_windows(8000, 8000))
                .connect(),
        );
        // Discarded while unsent, in flight, partly lost and fully received.
        for (wait, lost) in [(0, 99), (5, 99), (15, 1), (100, 99)] {
            for side in [Shutdown::Write, Shutdown::Read] {
                println!("{side:?} after {wait} ms");
                let id = open_with(&mut pair, role, Uni, &[1], false);
                pair.settle();
                write(&mut pair, role, id, &[1; 7999], false);
                drop_nth(&mut pair, [lost]);
                if wait > 0 {
                    pair.run_for(ms(wait));
                }
                let actor = if side == Shutdown::Write {
                    role
                } else {
                    role.peer()
                };
                pair.side(actor).stream_shutdown(id, side, CODE).unwrap();
                pair.settle();
                pair.clear_tap();
                pair.transfer(role, 8000);
                // Credit came back before the reader had even looked at the reset.
                assert!(pair.side(role.peer()).read(id).is_err());
                assert_no_streams(&mut pair);
                top_up(&mut pair, role);
            }
        }
    });
}

/// Uses credit until the receiver renews all of it, and checks that it is the whole window.
fn top_up(pair: &mut Pair, role: Role) {
    let id = pair.side(role).stream_open(Uni).unwrap();
    let used = fill(pair, role, id);
    pair.side(role.peer()).consume(id, used).unwrap();
    write(pair, role, id, b"", true);
    read_to_end(pair, role.peer(), id);
    pair.settle();
    let id = pair.side(role).stream_open(Uni).unwrap();
    assert_eq!(pair.side(role).stream_capacity(id), Ok(8000));
    write(pair, role, id, b"", true);
    read_to_end(pair, role.peer(), id);
}

#[test]
fn data_that_arrives_twice_is_charged_once() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(
            Pair::builder(version)
                .both(fixed_windows(8000, 8000))
                .connect(),
        );
        let id = open_with(&mut pair, role, Uni, &pattern(1, 8000), true);
        // Without ACKs the sender repeats what the receiver already has, at the very limit.
        let acks = if role == Role::Client {
            pair.downlink
        } else {
            pair.uplink
        };
        pair.outage(acks, secs(1));
        pair.run_for(secs(3));
        assert!(pair.side(role).stats().stream_bytes_resent > 0);
        assert_open(&mut pair);
        assert_eq!(pair.side(role.peer()).stats().stream_bytes, 8000);
        assert_eq!(read_to_end(&mut pair, role.peer(), id), pattern(1, 8000));
        top_up(&mut pair, role);
    });
}

#[test]
fn tiny_windows_still_move_data() {
    each_version(|version| {
        for window in [1, 2, 3, 100] {
            let mut pair = Pair::builder(version)
                .both(fixed_windows(window, window))
                .connect();
            pair.transfer(Role::Client, 50 * window);
        }
    });
}

#[test]
fn windows_grow_to_fill_a_long_path_but_not_past_their_maximum() {
    each_version(|version| {
        let time = |max: usize| {
            let windows = move |c: ConfigBuilder| {
                c.stream_window(32 << 10, max as u64)
                    .connection_window(48 << 10, 2 * max as u64)
            };
            let link = Link {
                delay: ms(50),
                ..Link::default()
            };
            Pair::builder(version)
                .link(link)
                .server(windows)
                .connect()
                .transfer(Role::Client, 8 * MIB)
        };
        assert!(time(16 * MIB) < secs(2), "{:?}", time(16 * MIB));
        assert!(
            (ms(3100)..ms(7000)).contains(&time(256 * KIB)),
            "{:?}",
            time(256 * KIB)
        );
    });
}

#[test]
fn a_message_larger_than_the_window_can_be_awaited_whole() {
    each_version_and_role(|version, role| {
        let windows = |c: ConfigBuilder| {
            c.stream_window(4000, 1 << 20)
                .connection_window(4000, 1 << 20)
        };
        let mut pair = quiet(Pair::builder(version).both(windows).connect());
        let message = pattern(3, 300 * KIB);
        let id = open_with(&mut pair, role, Uni, &message[..10], false);
        pair.wait_for(role.peer(), |event| *event == Event::Readable(id));
        assert_eq!(
            pair.side(role.peer()).stream_want(id, 2 * MIB),
            Err(ReadError::TooLarge)
        );
        pair.side(role.peer())
            .stream_want(id, message.len())
            .unwrap();

        write(&mut pair, role, id, &message[10..message.len() - 1], false);
        pair.settle();
        assert_eq!(pair.side(role.peer()).events(), []);
        write(&mut pair, role, id, &message[message.len() - 1..], false);
        pair.wait_for(role.peer(), |event| *event == Event::Readable(id));
        assert!(pair.side(role.peer()).peek(id).unwrap().data == message);
    });
}
