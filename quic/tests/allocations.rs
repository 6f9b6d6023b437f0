//! A steady transfer allocates nothing. This has its own binary, as it replaces the allocator.

use std::time::{Instant, SystemTime};

use revquic::congestion::{Bbr, Controller, Cubic, NewReno, Start};
use revquic::{
    Addrs, AppRecvBufMap, ConfigBuilder, Endpoint, RecvInfo, Segments, StreamKind, Version,
};
use revquic_sim::*;

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

/// One end, without the simulator, which allocates for every datagram.
struct End {
    endpoint: Endpoint,
    bufs: AppRecvBufMap,
}

impl End {
    fn new(config: ConfigBuilder, now: Instant) -> Self {
        let config = config
            .stream_window(1 << 18, 1 << 18)
            .connection_window(1 << 19, 1 << 19);
        Self {
            endpoint: Endpoint::new(config.seed(1).build().unwrap(), now, SystemTime::now()),
            bufs: AppRecvBufMap::default(),
        }
    }

    fn send_to(&mut self, peer: &mut Self, wire: &mut [u8], segments: usize, now: Instant) {
        while self.endpoint.poll_event().is_some() {}
        if self
            .endpoint
            .timeout_instant()
            .is_some_and(|due| due <= now)
        {
            self.endpoint.on_timeout(now);
        }
        while let Some(sent) = self.endpoint.send_batch(wire, segments, now).unwrap() {
            let info = RecvInfo::new(sent.path.reversed()).with_ecn(sent.ecn);
            let read = Segments::new(&mut wire[..sent.len], sent.segment_len, info);
            peer.endpoint.recv_batch(&mut [read], &mut peer.bufs, now);
        }
    }
}

type Algorithm = fn(Start) -> Box<dyn Controller>;

/// The allocations at both ends during each of three downloads of 4 MiB, after one for warming up.
fn steady_allocations(
    version: Version,
    algorithm: Algorithm,
    segments: usize,
    shared: bool,
) -> [u64; 3] {
    let (mut now, mut wire) = (Instant::now(), vec![0; 65_000]);
    let mut client = End::new(client_config(version), now);
    let mut server = End::new(server_config().congestion(algorithm), now);
    let mut exchange = |client: &mut End, server: &mut End| {
        now += ms(1);
        client.send_to(server, &mut wire, segments, now);
        now += ms(1);
        server.send_to(client, &mut wire, segments, now);
    };
    let path = Addrs::new(CLIENT_ADDR, SERVER_ADDR);
    let reader = client
        .endpoint
        .connect(SERVER_NAME, path, Instant::now())
        .unwrap();
    (0..10).for_each(|_| exchange(&mut client, &mut server));
    let writer = server.endpoint.handles().next().unwrap();
    let id = server
        .endpoint
        .get_mut(writer)
        .unwrap()
        .stream_open(StreamKind::Uni)
        .unwrap();

    let chunk = pattern(0, 50_000);
    let mut download = || {
        let (before, mut received) = (heap::usage().allocations, 0);
        for _ in 0..10_000 {
            let conn = server.endpoint.get_mut(writer).unwrap();
            while conn.stream_capacity(id).unwrap() > 0 {
                _ = match shared {
                    true => conn
                        .stream_send_shared(id, &mut chunk.clone(), false)
                        .unwrap(),
                    false => conn.stream_send(id, &chunk, false).unwrap(),
                };
            }
            exchange(&mut client, &mut server);
            let conn = client.endpoint.get_mut(reader).unwrap();
            let len = conn.stream_peek(id, &client.bufs).unwrap().data.len();
            conn.stream_consumed(id, len, &mut client.bufs).unwrap();
            received += len;
            if received >= 4 << 20 {
                return heap::usage().allocations - before;
            }
        }
        panic!("stalled after {received} bytes");
    };
    assert!(download() > 0, "the allocator counts nothing");
    [download(), download(), download()]
}

#[test]
fn a_steady_transfer_allocates_nothing() {
    let algorithms: [Algorithm; 3] = [
        |start| Box::new(NewReno::new(start)),
        |start| Box::new(Cubic::new(start)),
        |start| Box::new(Bbr::new(start)),
    ];
    each_version(|version| {
        for (index, algorithm) in algorithms.into_iter().enumerate() {
            for (segments, shared) in [(1, true), (44, true), (44, false)] {
                let counts = steady_allocations(version, algorithm, segments, shared);
                println!("controller {index}, {segments} segments, shared: {shared}");
                // The receiver's list of skipped packet numbers may double once in this time.
                assert!(counts.iter().sum::<u64>() <= 1, "{counts:?}");
            }
        }
    });
}
