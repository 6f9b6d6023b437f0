//! A peer that shuffles, overlaps, withholds and cancels makes nothing stall or leak.

use revquic::StreamKind::{Bidi, Uni};
use revquic::{AppCode, Event, RetryPolicy, Shutdown, StreamId, TransportCode as Code};
use revquic_sim::script::kind::*;
use revquic_sim::script::{Frame, Level, Packet, Script, Voice};
use revquic_sim::*;

use crate::util::*;

const MAX_DATA_PARAMETER: u64 = 0x04;

fn count(script: &mut Script, event: &Event) -> usize {
    let events = script.side().events();
    events.iter().filter(|&other| other == event).count()
}

/// Loses what the subject has to say, and returns what it says again.
fn lose_and_wait(script: &mut Script, kind: u64) -> Vec<Frame> {
    let lost = of_kind(&script.receive(), kind);
    assert_eq!(lost.len(), 1);
    script.forget();
    let repeated = of_kind(&script.wait(secs(1)), kind);
    assert_eq!(repeated.first(), lost.first());
    lost
}

/// A voice for the Initials that follow the subject's Retry, and their token.
fn draw_retry(script: &mut Script) -> (Voice, Vec<u8>) {
    assert!(!script.send_at(Level::Initial, &[Frame::ping()]));
    script.receive();
    let retry = script.unreadable.remove(0);
    let ours = &retry[6 + usize::from(retry[5])..retry.len() - 16];
    let (id, token) = ours[1..].split_at(ours[0].into());
    let mut voice = Voice::new(script.voice.version, Role::Client, id, KeyLog::default());
    voice.scid.clone_from(&script.voice.scid);
    (voice, token.to_vec())
}

#[test]
fn a_client_hello_in_shuffled_and_overlapping_pieces_is_put_together() {
    each_version(|version| {
        for seed in 0..20 {
            let policy = [RetryPolicy::Never, RetryPolicy::Always][seed % 2];
            let mut script = Script::against(Role::Server, version)
                .config(|c| c.retry(policy))
                .start();
            let mut token = Vec::new();
            if policy == RetryPolicy::Always {
                (script.voice, token) = draw_retry(&mut script);
            }
            let (hello, mut rng) = (script.crypto[0].clone(), Rng::new(seed as u64));
            let mut starts = Vec::from_iter((0..hello.len()).step_by(20));
            while !starts.is_empty() {
                let start = starts.swap_remove(rng.index(starts.len()));
                let end = hello.len().min(start + 20 + rng.index(30));
                let frame = Frame::crypto(start as u64, &hello[start..end]);
                assert!(script.send_packet(&Packet {
                    token: token.clone(),
                    ..Packet::new(Level::Initial, &[frame])
                }));
            }
            script.assert_open();
            assert_eq!(script.conn().application_proto(), ALPN);
            assert_eq!(script.endpoint.len(), 1);
        }
    });
}

#[test]
fn an_unanswered_flight_is_resent_at_the_base_size() {
    each_version(|version| {
        let mut script = Script::against(Role::Server, version)
            .config(|c| c.mtu(1452, 1452))
            .start();
        let flight = of_kind(&script.exchange(), CRYPTO);
        script.now = script.endpoint.timeout_instant().unwrap();
        script.endpoint.on_timeout(script.now);
        let mut room = [0; 1500];
        let sent = script
            .endpoint
            .send(&mut room, script.now)
            .unwrap()
            .unwrap();
        assert_eq!(sent.len, 1200);
        assert_eq!(
            of_kind(&script.hear_subject(&room[..sent.len], CLIENT_ADDR), CRYPTO),
            flight
        );
    });
}

#[test]
fn a_lost_max_data_is_resent_though_nothing_more_is_read() {
    each_subject(|role, version| {
        let mut script = Script::against(role, version)
            .config(windows(1000, 1000))
            .connect();
        let id = script.own_stream(Uni, 0);
        script.send(&[Frame::stream(id, 0, &[1; 1000]).fin()]);
        script.side().read(stream_id(id)).unwrap();
        assert_eq!(
            lose_and_wait(&mut script, MAX_DATA),
            [Frame::new(&[MAX_DATA, 2000])]
        );
    });
}

#[test]
fn a_lost_reset_is_resent_though_the_application_is_done_with_the_stream() {
    each_at(Level::OneRtt, |mut script| {
        let id = script.own_stream(Bidi, 0);
        script.send(&[Frame::stream(id, 0, b"").fin()]);
        script.side().read(stream_id(id)).unwrap();
        script
            .conn()
            .stream_shutdown(stream_id(id), Shutdown::Write, AppCode::new(7))
            .unwrap();
        assert_eq!(
            lose_and_wait(&mut script, RESET_STREAM),
            [Frame::new(&[RESET_STREAM, id, 7, 0])]
        );
        script.settle();
        assert_eq!(script.conn().stream_count(), 0);
    });
}

#[test]
fn discarded_bytes_return_their_credit_and_repeated_ones_take_none() {
    each_subject(|role, version| {
        let mut script = Script::against(role, version)
            .config(windows(1000, 1000))
            .connect();
        let [reset, stopped, last] = [0, 1, 2].map(|index| script.own_stream(Uni, index));
        let granted =
            |script: &mut Script| of_kind(&script.settle(), MAX_DATA).pop().unwrap().ints[1];

        // Bytes that arrived, and bytes that the final size only claims.
        script.send(&[
            Frame::stream(reset, 100, &[1; 400]),
            Frame::new(&[RESET_STREAM, reset, 0, 1000]),
        ]);
        assert_eq!(granted(&mut script), 2000);

        script.send(&[Frame::stream(stopped, 0, &[1; 400])]);
        script
            .conn()
            .stream_shutdown(stream_id(stopped), Shutdown::Read, AppCode::new(1))
            .unwrap();
        script.send(&[Frame::stream(stopped, 200, &[1; 800])]);
        assert_eq!(granted(&mut script), 3000);

        for offset in [500, 0, 250, 500, 0] {
            script.send(&[Frame::stream(last, offset, &[1; 500])]);
        }
        script.assert_open();
        script.send(&[Frame::stream(last + 4, 0, b"x")]);
        script.assert_closed(Code::FLOW_CONTROL_ERROR);
    });
}

#[test]
fn a_frame_over_several_ranges_fills_every_gap_between_them() {
    each_at(Level::OneRtt, |mut script| {
        let (id, data) = (script.own_stream(Uni, 0), pattern(0, 1000));
        for range in [100..200, 201..202, 500..700, 900..1000, 150..950, 0..100] {
            script.send(&[Frame::stream(id, range.start as u64, &data[range])]);
        }
        assert_eq!(script.side().read(stream_id(id)).unwrap().0, data);
        assert_eq!(script.conn().stats().stream_bytes, 1000);
    });
}

/// Writes until the stream takes no more.
fn fill(script: &mut Script, id: StreamId) {
    while script
        .conn()
        .stream_send(id, &[1; 10_000], false)
        .unwrap()
        .len
        > 0
    {}
}

#[test]
fn a_stream_that_lacked_the_connections_credit_is_writable_after_max_data() {
    each_subject(|role, version| {
        let mut script = Script::against(role, version)
            .parameters(|p| p.set_int(MAX_DATA_PARAMETER, 1000))
            .connect();
        let ids = [(); 3].map(|()| script.conn().stream_open(Uni).unwrap());
        ids.into_iter().for_each(|id| fill(&mut script, id));
        assert_eq!(
            of_kind(&script.settle(), DATA_BLOCKED),
            [Frame::new(&[DATA_BLOCKED, 1000])]
        );
        script.send(&[Frame::new(&[MAX_DATA, 999])]);
        assert_eq!(count(&mut script, &Event::Writable(ids[0])), 0);
        script.send(&[Frame::new(&[MAX_DATA, 1001])]);
        assert_eq!(script.side().events(), ids.map(Event::Writable));
    });
}

#[test]
fn a_stream_that_waited_for_acknowledgments_is_writable_after_them() {
    each_subject(|role, version| {
        let mut script = Script::against(role, version)
            .own_config(windows(1 << 30, 1 << 30))
            .connect();
        let id = script.conn().stream_open(Uni).unwrap();
        fill(&mut script, id);
        script.wait(secs(1));
        assert_eq!(count(&mut script, &Event::Writable(id)), 0);
        script.acknowledge();
        script.settle();
        assert_eq!(count(&mut script, &Event::Writable(id)), 1);
    });
}

#[test]
fn a_stop_after_the_fin_frees_the_streams_slot() {
    for is_acknowledged in [false, true] {
        each_subject(|role, version| {
            let mut script = Script::against(role, version)
                .config(|c| c.max_streams(Bidi, 1))
                .connect();
            let id = script.own_stream(Bidi, 0);
            script.send(&[Frame::stream(id, 0, b"question").fin()]);
            script.side().read(stream_id(id)).unwrap();
            assert!(
                script
                    .conn()
                    .stream_send(stream_id(id), b"answer", true)
                    .unwrap()
                    .fin
            );
            script.receive();
            if is_acknowledged {
                script.acknowledge()
            } else {
                script.forget()
            }
            script.send(&[Frame::new(&[STOP_SENDING, id, 1])]);
            let limits = of_kind(&script.settle(), MAX_STREAMS_BIDI);
            assert_eq!(limits, [Frame::new(&[MAX_STREAMS_BIDI, 2])]);
            assert_eq!(script.conn().stream_count(), 0);
        });
    }
}

#[test]
fn a_late_empty_fin_is_reported_once_however_often_it_comes() {
    each_at(Level::OneRtt, |mut script| {
        let id = stream_id(script.own_stream(Uni, 0));
        script.send(&[Frame::stream(id.get(), 0, b"all")]);
        script.side().events();
        assert_eq!(script.side().read(id).unwrap(), (b"all".to_vec(), false));
        let fin = Frame::stream(id.get(), 3, b"").fin();
        script.send(&[fin.clone(), fin.clone()]);
        assert_eq!(script.side().events(), [Event::Readable(id)]);
        assert_eq!(script.side().read(id).unwrap(), (Vec::new(), true));
        script.send(&[fin]);
        assert_eq!(script.side().events(), []);
        assert_eq!(script.conn().stream_count(), 0);
    });
}

#[test]
fn cubic_grows_from_its_smallest_window_though_each_ack_drains_it() {
    each_subject(|role, version| {
        let mut script = Script::against(role, version)
            .own_config(windows(1 << 30, 1 << 30))
            .connect();
        let id = script.conn().stream_open(Uni).unwrap();
        fill(&mut script, id);
        for _ in 0..15 {
            script.receive();
            script.forget();
            while script.wait(ms(10)).is_empty() {}
            script.acknowledge();
        }
        assert!(script.conn().stats().cwnd < 5 * 1200);
        for _ in 0..60 {
            fill(&mut script, id);
            script.receive();
            script.now += ms(10);
            script.acknowledge();
        }
        let stats = script.conn().stats();
        assert!(stats.cwnd > 20 * 1200, "{stats:?}");
    });
}
