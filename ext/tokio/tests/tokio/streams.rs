//! Streams and datagrams.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use revquic_sim::{Rng, pattern};
use revquic_tokio::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use crate::util::*;

#[test]
fn many_streams_echo_past_the_stream_limit_and_through_loss() {
    run(async |version| {
        let ends = Ends::with(version, |config| config.max_streams(StreamKind::Bidi, 8));
        let relay = Relay::start(ends.listener.local_addr(), 2).await;
        let (client, server) = ends.connect_to(relay.addr).await;
        assert_eq!(
            (client.version(), server.application_proto()),
            (version, b"sim".to_vec())
        );
        tokio::spawn(echo(server));
        join_all((0..60).map(|index| check_echo(&client, index * index * 37))).await;
    });
}

#[test]
fn the_server_opens_streams_too_and_they_are_accepted_in_order() {
    run(async |version| {
        let ends = Ends::new(version);
        let (client, server) = ends.connect().await;
        let mut senders = [
            server.open_uni().await.unwrap(),
            server.open_uni().await.unwrap(),
        ];
        for (index, send) in senders.iter_mut().enumerate().rev() {
            send.write_all(&[index as u8]).await.unwrap();
            send.finish().unwrap();
            send.delivered().await.unwrap();
        }
        for index in 0..2 {
            let mut recv = client.accept_uni().await.unwrap();
            assert_eq!(recv.read_to_end(1).await.unwrap(), [index]);
        }
        tokio::spawn(echo(client));
        check_echo(&server, 300_000).await;
    });
}

#[test]
fn the_tokio_traits_mix_with_chunks() {
    run(async |version| {
        let ends = Ends::new(version);
        let (client, server) = ends.connect().await;
        let mut send = client.open_uni().await.unwrap();
        send.write_u32(7).await.unwrap();
        AsyncWriteExt::write_all(&mut send, b"a line\nand the rest")
            .await
            .unwrap();
        send.shutdown().await.unwrap();
        assert!(matches!(send.write(b"x").await, Err(StreamError::Finished)));
        send.delivered().await.unwrap();

        let (mut recv, mut line) = (server.accept_uni().await.unwrap(), String::new());
        assert_eq!(recv.read_u32().await.unwrap(), 7);
        recv.read_line(&mut line).await.unwrap();
        assert_eq!(line, "a line\n");
        assert!(matches!(
            recv.read_to_end(11).await,
            Err(StreamError::TooLong(11))
        ));
        assert_eq!(recv.read_chunk().await.unwrap().unwrap(), "and the rest");
        assert_eq!(recv.read_chunk().await.unwrap(), None);
        assert_eq!(recv.read(&mut [0]).await.unwrap(), 0);
    });
}

#[test]
fn chunks_and_fill_buf_are_not_copied() {
    run(async |version| {
        const LEN: usize = 16 << 20;
        let ends = Ends::with(version, |config| config.stream_window(1 << 20, 1 << 20));
        let (client, server) = ends.connect().await;
        let mut send = server.open_uni().await.unwrap();
        tokio::spawn(async move {
            send.write_chunk(&mut pattern(1, LEN)).await.unwrap();
            send.finish().unwrap();
        });
        let (mut recv, data, mut at) = (client.accept_uni().await.unwrap(), pattern(1, LEN), 0);
        while let Some(chunk) = recv.read_chunk().await.unwrap() {
            assert!(data[at..].starts_with(&chunk));
            at += chunk.len();
            drop(chunk);
            let borrowed = recv.fill_buf().await.unwrap();
            let len = borrowed.len();
            assert!(data[at..].starts_with(borrowed));
            recv.consume(len);
            at += len;
        }
        let stats = client.stats();
        assert!(
            at == LEN && stats.copied_bytes < LEN as u64 / 4,
            "{stats:?}"
        );
    });
}

#[test]
fn futures_that_are_dropped_at_any_poll_lose_nothing() {
    /// Makes the future anew for every poll.
    macro_rules! cancelled {
        ($future:expr) => {
            loop {
                match $future.now_or_never() {
                    Some(output) => break output,
                    None => tokio::task::yield_now().await,
                }
            }
        };
    }
    run(async |version| {
        const LEN: usize = 1_000_000;
        let ends = Ends::with(version, |config| config.stream_window(20_000, 20_000));
        let addr = ends.listener.local_addr();
        let client = ends.connector.connect(addr, "localhost").await.unwrap();
        let server = cancelled!(ends.listener.accept()).unwrap();
        let write = async {
            let (mut send, mut rest) = (cancelled!(client.open_uni()).unwrap(), pattern(2, LEN));
            let mut half = rest.split_to(LEN / 2);
            cancelled!(send.write_chunk(&mut half)).unwrap();
            while !rest.is_empty() {
                let len = cancelled!(send.write(&rest)).unwrap();
                rest = rest.slice(len..);
            }
            send.finish().unwrap();
            cancelled!(send.delivered()).unwrap();
        };
        let read = async {
            let (mut recv, mut rng) = (cancelled!(server.accept_uni()).unwrap(), Rng::new(3));
            let (mut all, mut buffer) = (Vec::new(), [0; 3000]);
            while all.len() < LEN * 9 / 10 {
                match rng.range(0..2) {
                    0 => all.extend(cancelled!(recv.read_chunk()).unwrap().unwrap()),
                    _ => {
                        let len = cancelled!(recv.read(&mut buffer)).unwrap();
                        all.extend(&buffer[..len]);
                    }
                }
            }
            all.extend(cancelled!(recv.read_to_end(LEN)).unwrap());
            assert!(all == pattern(2, LEN));
        };
        tokio::join!(write, read);
    });
}

#[test]
fn a_reader_that_waits_holds_the_writer_back() {
    run(async |version| {
        let ends = Ends::with(version, |config| config.stream_window(10_000, 10_000));
        let (client, server) = ends.connect().await;
        let (mut send, mut data) = (client.open_uni().await.unwrap(), pattern(0, 50_000));
        assert!(waits(send.write_chunk(&mut data)).await);
        assert_eq!(data.len(), 40_000);
        server.accept_uni().await.unwrap().stop(AppCode::new(9));
        let outcome = send.write_chunk(&mut data).await;
        assert!(matches!(outcome, Err(StreamError::Stopped(code)) if code.get() == 9));
    });
}

#[test]
fn dropping_a_half_tells_the_peer_and_frees_the_stream() {
    run(async |version| {
        let ends = Ends::with(version, |config| config.max_streams(StreamKind::Bidi, 2));
        let (client, server) = ends.connect().await;
        for round in 0..10 {
            let (mut send, recv) = client.open_bi().await.unwrap();
            send.write_all(b"half").await.unwrap();
            let (mut reply, mut request) = server.accept_bi().await.unwrap();
            match round {
                0 => drop(send),
                code => send.reset(AppCode::new(code)),
            }
            drop(recv);
            let outcome = request.read_to_end(99).await;
            assert!(
                matches!(outcome, Err(StreamError::Reset(code)) if code == AppCode::new(round))
            );
            assert!(matches!(
                reply.delivered().await,
                Err(StreamError::Stopped(_))
            ));
        }
    });
}

#[test]
fn an_opener_that_is_not_polled_holds_up_no_other() {
    run(async |version| {
        let ends = Ends::with(version, |config| config.max_streams(StreamKind::Bidi, 1));
        let (client, server) = ends.connect().await;
        tokio::spawn(echo(server));
        let first = client.open_bi().await.unwrap();
        let mut parked = std::pin::pin!(client.open_bi());
        assert!(waits(&mut parked).await);
        drop(first);
        check_echo(&client, 10).await;
    });
}

#[test]
fn datagrams_wait_for_room_and_name_their_limits() {
    run(async |version| {
        let (client, _server) = Ends::new(version).connect().await;
        let refusal = client.send_datagram(Bytes::new()).await;
        assert!(matches!(refusal, Err(DatagramError::Unsupported)));
        assert!(matches!(
            client.read_datagram().await,
            Err(DatagramError::Unsupported)
        ));

        let ends = Ends::with(version, |config| config.datagrams(2));
        let (client, server) = ends.connect().await;
        let refusal = client.try_send_datagram(pattern(0, 2000));
        assert!(matches!(refusal, Err(DatagramError::TooLarge(1100..1452))));
        assert!(waits(server.read_datagram()).await);
        for index in 0..100_u8 {
            client
                .send_datagram(vec![index; 1000].into())
                .await
                .unwrap();
        }
        while server.read_datagram().await.unwrap()[0] != 99 {}
    });
}

#[test]
fn a_ticket_resumes() {
    run(async |version| {
        let ends = Ends::new(version);
        let (client, server) = ends.connect().await;
        let (ticket, addr) = (client.ticket().await.unwrap(), ends.listener.local_addr());
        assert!(server.ticket().await.is_none());
        let again = ends
            .connector
            .resume(addr, "localhost", &ticket)
            .await
            .unwrap();
        assert!(again.inspect(|quic| quic.is_resumed()));
    });
}

#[test]
fn failures_to_connect_name_their_cause() {
    run(async |version| {
        let ends = Ends::with(version, |config| {
            config.handshake_timeout(Duration::from_secs(1))
        });
        let (addr, connector) = (ends.listener.local_addr(), &ends.connector);
        let error = connector.connect(addr, "other.test").await.unwrap_err();
        assert!(error.to_string().contains("other.test"), "{error}");
        let error = connector.connect(ANY_PORT, "localhost").await.unwrap_err();
        assert!(matches!(error, ConnectError::Unreachable { .. }));
        if version == Version::V1 {
            let silent = std::net::UdpSocket::bind(ANY_PORT).unwrap();
            let error = connector
                .connect(silent.local_addr().unwrap(), "localhost")
                .await;
            assert_eq!(
                std::io::Error::from(error.unwrap_err()).kind(),
                std::io::ErrorKind::TimedOut
            );
        }

        let [server, client] = [
            revquic_sim::server_config(),
            revquic_sim::client_config(version),
        ];
        assert!(
            Listener::bind(addr, server.build().unwrap()).is_err(),
            "the port is taken"
        );
        let error = Listener::bind(ANY_PORT, client.build().unwrap()).unwrap_err();
        assert!(error.to_string().contains("Config::server"));
    });
}

#[test]
fn handles_and_futures_can_move_between_threads() {
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    shared::<(
        Listener,
        Connector,
        Connection,
        SendStream,
        RecvStream,
        Options,
    )>();
    shared::<(ConnectError, ConnectionError, StreamError, DatagramError)>();
    run(async |version| {
        let task = tokio::spawn(async move {
            let (client, server) = Ends::new(version).connect().await;
            tokio::spawn(echo(server));
            check_echo(&client, 10).await;
            client.shutdown(AppCode::new(0), b"").await
        });
        task.await.unwrap().unwrap();
    });
}
