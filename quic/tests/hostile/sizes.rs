//! Stream IDs and offsets at the sizes where their encodings change.

use revquic::StreamKind::Uni;
use revquic::{Event, Version};
use revquic_sim::script::{Frame, Hint, Level, Packet, Script};
use revquic_sim::*;

use crate::util::*;

#[test]
fn ids_on_both_sides_of_a_size_boundary_are_written_and_read() {
    each_subject(|role, version| {
        let many = |c: revquic::ConfigBuilder| c.max_streams(Uni, 5000);
        let mut script = Script::against(role, version)
            .config(many)
            .own_config(many)
            .connect();
        let ours = Vec::from_iter((0..5000).map(|_| script.conn().stream_open(Uni).unwrap()));
        let data = pattern(0, 500);
        for (index, stream_len) in [(15, 1), (16, 2), (4095, 2), (4096, 3)] {
            assert!(
                script
                    .conn()
                    .stream_send(ours[index], &data, true)
                    .unwrap()
                    .fin
            );
            let packet = script.settle().remove(0);
            let sent = packet.frames.last().unwrap().data().unwrap();
            assert_eq!((sent.id, sent.bytes), (ours[index].get(), &data[..]));
            let hint = packet.hint.map(|hint| (hint.stream, hint.stream_len));
            assert_eq!(
                hint,
                (version == Version::Reverso).then_some((sent.id, stream_len))
            );

            let id = script.own_stream(Uni, index as u64);
            let hint = Hint {
                stream_len,
                ..Hint::new(id, 0)
            };
            script.send_packet(&Packet {
                hint: Some(hint),
                ..Packet::new(Level::OneRtt, &[Frame::stream(id, 0, &data).fin()])
            });
            assert_eq!(
                script.side().read(stream_id(id)).unwrap(),
                (data.to_vec(), true)
            );
        }
        assert!(version != Version::Reverso || script.conn().stats().copied_bytes == 0);
    });
}

#[test]
#[ignore = "opens three million streams"]
fn ids_pass_two_to_the_22nd() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .both(|c| c.max_streams(Uni, 2000))
            .connect();
        let mut received = 0;
        pair.run_until(|pair| {
            while let Ok(id) = pair.client().stream_open(Uni) {
                assert!(
                    pair.client()
                        .stream_send(id, &id.get().to_be_bytes(), true)
                        .unwrap()
                        .fin
                );
            }
            pair.client().events();
            for event in pair.server().events() {
                if let Event::Readable(id) = event {
                    assert_eq!(
                        pair.server().read(id).unwrap(),
                        (id.get().to_be_bytes().to_vec(), true)
                    );
                    received += 1;
                }
            }
            received > (1 << 20) + 2000
        });
    });
}

#[test]
#[ignore = "moves 13 GB"]
fn offsets_pass_two_to_the_32nd_under_loss() {
    each_version(|version| {
        let link = Link {
            delay: ms(1),
            rate: None,
            loss: 0.001,
            mtu: 16_383,
            ..Link::default()
        };
        let builder = Pair::builder(version)
            .link(link)
            .delivery(Delivery::Batched);
        let mut pair = builder.both(|c| c.mtu(16_383, 16_383)).connect();
        // Its length is prime, so bytes that are off by a power of two differ.
        let (period, id) = (
            pattern(0, 1_000_003),
            pair.server().stream_open(Uni).unwrap(),
        );
        let (mut unsent, mut received) = (period.clone(), 0);
        pair.run_until(|pair| {
            while pair
                .server()
                .stream_send_shared(id, &mut unsent, false)
                .unwrap()
                .len
                > 0
                && unsent.is_empty()
            {
                unsent = period.clone();
            }
            while let Ok(peek) = pair.client().peek(id)
                && !peek.data.is_empty()
            {
                let expected = &period[(received % period.len() as u64) as usize..];
                let len = peek.data.len().min(expected.len());
                assert!(
                    peek.data[..len] == expected[..len],
                    "wrong bytes after {received}"
                );
                pair.client().consume(id, len).unwrap();
                received += len as u64;
            }
            received > (1 << 32) + (1 << 26)
        });
        let stats = pair.client().stats();
        assert!(
            version != Version::Reverso || stats.copied_bytes < received / 100,
            "{stats:?}"
        );
    });
}
