//! The life of streams: opening, finishing, resetting, stopping and taking turns.

use revquic::StreamKind::{Bidi, Uni};
use revquic::{Event, OpenError, Priority, ReadError, Shutdown, StreamId, Version, WriteError};
use revquic_sim::*;

use crate::util::*;

#[test]
fn a_bidirectional_stream_echoes_and_is_freed() {
    each_version_and_role(|version, role| {
        let mut pair = Pair::new(version);
        for len in [0, 1, 1199, 1500, 70_000] {
            let data = pattern(1, len);
            let id = open_with(&mut pair, role, Bidi, &data, true);
            assert_eq!(
                (id.kind(), id.is_client_initiated()),
                (Bidi, role == Role::Client)
            );
            let request = read_to_end(&mut pair, role.peer(), id);
            write(&mut pair, role.peer(), id, &request, true);
            assert_eq!(read_to_end(&mut pair, role, id), data);
            assert_no_streams(&mut pair);
            assert_eq!(
                pair.side(role).peek(id).err(),
                Some(ReadError::UnknownStream)
            );
        }
    });
}

#[test]
fn every_length_around_a_packet_boundary_arrives() {
    each_version(|version| {
        let mut pair = Pair::builder(version).both(|c| c.mtu(1200, 1200)).connect();
        for len in (0..80).chain(1100..1210).chain(2280..2360) {
            pair.transfer(Role::Client, len);
        }
        assert_no_streams(&mut pair);
    });
}

#[test]
fn only_reverso_reserves_stream_zero() {
    each_version(|version| {
        let mut pair = Pair::new(version);
        let first = if version == Version::Reverso { 4 } else { 0 };
        let ids = [Bidi, Bidi, Uni].map(|kind| pair.client().stream_open(kind).unwrap().get());
        assert_eq!(ids, [first, first + 4, 2]);
        let ids = [Bidi, Uni].map(|kind| pair.server().stream_open(kind).unwrap().get());
        assert_eq!(ids, [1, 3]);
    });
}

#[test]
fn misuse_is_an_error_and_leaves_the_connection_alone() {
    each_version_and_role(|version, role| {
        let mut pair = Pair::new(version);
        let id = open_with(&mut pair, role, Uni, b"abc", true);
        assert_eq!(
            pair.side(role).stream_send(id, b"d", false),
            Err(WriteError::Finished)
        );
        assert_eq!(
            pair.side(role).peek(id).err(),
            Some(ReadError::UnknownStream)
        );
        pair.settle();

        let (mut reader, unopened) = (pair.side(role.peer()), StreamId::new(400).unwrap());
        assert_eq!(
            reader.stream_send(id, b"x", false),
            Err(WriteError::UnknownStream)
        );
        assert_eq!(
            reader.stream_send(unopened, b"x", false),
            Err(WriteError::UnknownStream)
        );
        assert!(
            reader
                .stream_shutdown(unopened, Shutdown::Read, CODE)
                .is_err()
        );
        assert_eq!(reader.consume(id, 4), Err(ReadError::PastEnd));
        assert_eq!(reader.read(id), Ok((b"abc".to_vec(), true)));
        assert_no_streams(&mut pair);
        assert_open(&mut pair);
    });
}

#[test]
fn delivered_comes_once_everything_is_acknowledged() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        let id = open_with(&mut pair, role, Bidi, &[7; 3000], true);
        drop_nth(&mut pair, [0]);
        pair.run_for(ms(20));
        assert!(pair.side(role).stream_unacked(id).unwrap() > 0);
        assert_eq!(pair.side(role).events(), []);
        pair.settle();
        assert_eq!(pair.side(role).events(), [Event::Delivered(id)]);
        assert_eq!(pair.side(role).stream_unacked(id), Ok(0));
    });
}

#[test]
fn a_late_empty_fin_is_reported_exactly_once() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        let id = open_with(&mut pair, role, Uni, b"data", false);
        pair.settle();
        assert_eq!(pair.side(role.peer()).events(), [Event::Readable(id)]);
        assert_eq!(
            pair.side(role.peer()).read(id),
            Ok((b"data".to_vec(), false))
        );

        // The first FIN is held back until its retransmission has been read.
        write(&mut pair, role, id, b"", true);
        let late = intercept(&mut pair);
        pair.settle();
        assert_eq!(pair.side(role.peer()).events(), [Event::Readable(id)]);
        assert_eq!(pair.side(role.peer()).read(id), Ok((vec![], true)));
        late.into_iter().for_each(|datagram| pair.inject(datagram));
        assert_no_streams(&mut pair);
        assert_eq!(pair.side(role.peer()).events(), []);
        assert_eq!(
            pair.side(role.peer()).read(id),
            Err(ReadError::UnknownStream)
        );
    });
}

#[test]
fn a_fin_that_overtakes_the_data_waits_for_it() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        let id = open_with(&mut pair, Role::Client, Uni, b"data", false);
        intercept(&mut pair);
        write(&mut pair, Role::Client, id, b"", true);
        pair.run_for(ms(15));
        assert_eq!(pair.server().read(id), Ok((vec![], false)));
        assert_eq!(read_to_end(&mut pair, Role::Server, id), b"data");
    });
}

#[test]
fn a_reset_reaches_the_reader_and_spares_the_other_direction() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        let id = open_with(&mut pair, role, Bidi, &[1; 5000], false);
        pair.run_for(ms(5));
        pair.side(role)
            .stream_shutdown(id, Shutdown::Write, CODE)
            .unwrap();
        assert!(pair.side(role).stream_send(id, b"x", false).is_err());
        pair.settle();
        assert_eq!(pair.side(role.peer()).read(id), Err(ReadError::Reset(CODE)));
        write(&mut pair, role.peer(), id, b"still here", true);
        assert_eq!(read_to_end(&mut pair, role, id), b"still here");
        assert_no_streams(&mut pair);
    });
}

#[test]
fn a_lost_reset_is_resent_though_its_stream_is_gone() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        let id = pair.side(role).stream_open(Uni).unwrap();
        pair.side(role)
            .stream_shutdown(id, Shutdown::Write, CODE)
            .unwrap();
        drop_nth(&mut pair, 0..3);
        pair.wait_for(role.peer(), |event| *event == Event::Readable(id));
        assert_eq!(pair.side(role.peer()).read(id), Err(ReadError::Reset(CODE)));
        assert_no_streams(&mut pair);
    });
}

#[test]
fn a_stop_reaches_the_writer_even_when_lost() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        let id = open_with(&mut pair, role, Bidi, &[1; 5000], false);
        pair.settle();
        pair.side(role.peer())
            .stream_shutdown(id, Shutdown::Read, CODE)
            .unwrap();
        drop_nth(&mut pair, 0..2);
        pair.wait_for(role, |event| *event == Event::Stopped(id, CODE));
        assert_eq!(
            pair.side(role).stream_send(id, b"x", false),
            Err(WriteError::Stopped(CODE))
        );
        write(&mut pair, role.peer(), id, b"enough", true);
        assert_eq!(read_to_end(&mut pair, role, id), b"enough");
        assert_no_streams(&mut pair);
    });
}

#[test]
fn a_stop_at_any_time_around_the_fin_frees_the_slot() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(
            Pair::builder(version)
                .both(|c| c.max_streams(Uni, 1))
                .connect(),
        );
        for lost in 0..6 {
            for wait in [11, 25, 100] {
                println!("dropping {lost}, stopping after {wait} ms");
                let id = open_with(&mut pair, role, Uni, &[1; 3500], true);
                drop_nth(&mut pair, [lost]);
                pair.run_for(ms(wait));
                pair.side(role.peer())
                    .stream_shutdown(id, Shutdown::Read, CODE)
                    .unwrap();
                assert_no_streams(&mut pair);
            }
        }
    });
}

#[test]
fn the_stream_limit_blocks_and_is_raised_even_when_the_update_is_lost() {
    each_version_and_role(|version, role| {
        for kind in [Bidi, Uni] {
            let mut pair = quiet(
                Pair::builder(version)
                    .both(move |c| c.max_streams(kind, 3))
                    .connect(),
            );
            for _ in 0..3 {
                let ids = [(); 3].map(|()| open_with(&mut pair, role, kind, b"x", true));
                assert_eq!(pair.side(role).stream_open(kind), Err(OpenError::Blocked));
                pair.settle();
                for id in ids {
                    if kind == Bidi {
                        write(&mut pair, role.peer(), id, b"", true);
                        read_to_end(&mut pair, role, id);
                    }
                }
                pair.settle();
                for id in ids {
                    assert_eq!(pair.side(role.peer()).read(id), Ok((b"x".to_vec(), true)));
                }
                assert!(!intercept(&mut pair).is_empty());
                pair.wait_for(role, |event| *event == Event::StreamsAvailable(kind));
            }
        }
    });
}

#[test]
fn a_later_stream_may_arrive_first() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        let ids = [(); 5].map(|()| pair.client().stream_open(Uni).unwrap());
        for id in ids.into_iter().rev() {
            write(&mut pair, Role::Client, id, &id.get().to_be_bytes(), true);
            pair.settle();
            assert_eq!(pair.server().events(), [Event::Readable(id)]);
            assert_eq!(
                read_to_end(&mut pair, Role::Server, id),
                id.get().to_be_bytes()
            );
        }
        assert_no_streams(&mut pair);
    });
}

#[test]
fn small_streams_share_packets() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        let before = pair.client().stats().packets_sent;
        let ids: Vec<_> = (0..100)
            .map(|n| open_with(&mut pair, Role::Client, Uni, &[n; 20], true))
            .collect();
        pair.flush();
        assert!(pair.client().stats().packets_sent - before <= 3);
        for (n, id) in ids.into_iter().enumerate() {
            assert_eq!(read_to_end(&mut pair, Role::Server, id), [n as u8; 20]);
        }
    });
}

#[test]
fn twenty_thousand_streams_pass_through_one_connection() {
    each_version(|version| {
        let mut pair = Pair::builder(version).link(Link::faulty(0.01)).connect();
        let (mut opened, mut ended) = (0, 0);
        pair.run_until(|pair| {
            while opened < 20_000
                && let Ok(id) = pair.client().stream_open(Uni)
            {
                assert!(
                    pair.client()
                        .stream_send(id, &id.get().to_le_bytes(), true)
                        .unwrap()
                        .fin
                );
                opened += 1;
            }
            pair.client().events();
            for event in pair.server().events() {
                if let Event::Readable(id) = event
                    && pair.server().peek(id).unwrap().fin
                {
                    assert_eq!(pair.server().read(id).unwrap().0, id.get().to_le_bytes());
                    ended += 1;
                }
            }
            ended == 20_000
        });
        pair.set_links(Link::default());
        assert_no_streams(&mut pair);
    });
}

/// Queues 200 KiB on a stream for each priority, and returns how much of each had arrived at the
/// moment when the first was complete.
fn race<const N: usize>(
    version: Version,
    delivery: Delivery,
    priorities: [Priority; N],
) -> [usize; N] {
    let link = Link {
        queue: u64::MAX,
        ..Link::bottleneck(20, ms(20))
    };
    let mut pair = Pair::builder(version)
        .link(link)
        .delivery(delivery)
        .connect();
    // A send buffer that takes everything at once leaves the order to the scheduler.
    pair.transfer(Role::Server, 2 * MIB);
    pair.settle();
    let mut streams = priorities.map(|priority| {
        let id = pair.server().stream_open(Uni).unwrap();
        pair.server().stream_priority(id, priority).unwrap();
        (id, pattern(0, 200 * KIB))
    });
    let mut arrived = [0; N];
    pair.run_until(|pair| {
        for ((id, unsent), arrived) in streams.iter_mut().zip(&mut arrived) {
            _ = pair
                .server()
                .stream_send_shared(*id, unsent, false)
                .unwrap();
            *arrived = pair.client().peek(*id).map_or(0, |peek| peek.data.len());
        }
        arrived.contains(&(200 * KIB))
    });
    arrived
}

#[test]
fn urgent_streams_go_first_and_equal_ones_take_turns() {
    each_version(|version| {
        for delivery in [Delivery::Single, Delivery::Batched] {
            let [low, high] = race(
                version,
                delivery,
                [Priority::new(5, true), Priority::new(1, true)],
            );
            assert!(high == 200 * KIB && low < 4 * KIB, "{low} {high}");
            let [first, second] = race(version, delivery, [Priority::new(3, false); 2]);
            assert!(first == 200 * KIB && second < 4 * KIB, "{first} {second}");
            let shares = race(version, delivery, [Priority::new(3, true); 3]);
            assert!(shares.iter().all(|&share| share > 130 * KIB), "{shares:?}");
        }
    });
}

#[test]
fn a_blocked_urgent_stream_holds_up_no_other() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .server(fixed_windows(10 * KIB, MIB))
            .connect();
        let urgent = pair.client().stream_open(Uni).unwrap();
        pair.client()
            .stream_priority(urgent, Priority::new(0, false))
            .unwrap();
        _ = pair
            .client()
            .stream_send(urgent, &[0; 20 * KIB], false)
            .unwrap();
        pair.transfer(Role::Client, 100 * KIB);
    });
}

#[test]
fn an_exact_peek_waits_past_the_window_and_tells_an_end_from_a_cut() {
    use revquic::{AppCode, Exact, ReadError};

    each_version(|version| {
        for (sent, fin, outcome) in [
            (500_000, true, Ok(Exact::End)),
            (500_003, true, Err(ReadError::Truncated)),
            (500_000, false, Err(ReadError::Truncated)),
        ] {
            let mut pair = Pair::new(version);
            let id = pair.client().stream_open(revquic::StreamKind::Uni).unwrap();
            let data = pattern(0, sent);
            let (mut unsent, mut is_ended) = (data.clone(), false);
            pair.run_until(|pair| {
                if !is_ended {
                    is_ended = pair
                        .client()
                        .stream_send_shared(id, &mut unsent, fin)
                        .unwrap()
                        .fin;
                }
                let side = pair.server();
                side.conn.stream_peek_exact(id, 500_000, side.bufs)
                    == Ok(Exact::Bytes(&data[..500_000]))
            });
            pair.server().consume(id, 500_000).unwrap();
            pair.run_for(secs(1));
            if !is_ended {
                let written = pair.client().stream_send_shared(id, &mut unsent, fin);
                assert_eq!(written.unwrap().fin, fin);
            }
            pair.run_for(secs(1));
            let now = pair.now();
            let mut side = pair.server();
            if !fin {
                assert_eq!(
                    side.conn.stream_peek_exact(id, 4, side.bufs),
                    Ok(Exact::Waiting)
                );
                side.close(AppCode::new(0), b"", now);
            }
            assert_eq!(side.conn.stream_peek_exact(id, 4, side.bufs), outcome);
            assert_eq!(
                side.conn.stream_peek(id, side.bufs),
                Err(ReadError::UnknownStream)
            );
        }
    });
}
