//! Ending connections, on purpose and by dropping.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use revquic_sim::{client_config, pattern, server_config};
use revquic_tokio::*;

use crate::util::*;

#[track_caller]
fn assert_closed_by_peer(error: ConnectionError, code: u32, reason: &[u8]) {
    let expected = CloseReason::Application {
        by_peer: true,
        code: AppCode::new(code),
        reason: reason.to_vec(),
    };
    assert!(
        matches!(&error, ConnectionError::Closed(found) if *found == expected),
        "{error}"
    );
}

async fn send_all(connection: &Connection, len: usize) {
    let mut send = connection.open_uni().await.unwrap();
    send.write_chunk(&mut pattern(0, len)).await.unwrap();
    send.finish().unwrap();
}

#[test]
fn a_shutdown_or_the_last_drop_delivers_what_was_written() {
    run(async |version| {
        for is_dropped in [false, true] {
            let ends = Ends::new(version);
            let relay = Relay::start(ends.listener.local_addr(), 5).await;
            let (client, server) = ends.connect_to(relay.addr).await;
            send_all(&server, 200_000).await;
            if is_dropped {
                drop(server);
                ends.listener.wait_idle().await;
            } else {
                server.shutdown(AppCode::new(0), b"").await.unwrap();
            }
            let mut recv = client.accept_uni().await.unwrap();
            assert!(recv.read_to_end(usize::MAX).await.unwrap() == pattern(0, 200_000));
        }
    });
}

#[test]
fn a_close_wakes_every_waiter_with_its_reason() {
    run(async |version| {
        let ends = Ends::with(version, |config| {
            config.datagrams(1).max_streams(StreamKind::Uni, 0)
        });
        let (client, server) = ends.connect().await;
        let (mut send, mut recv) = client.open_bi().await.unwrap();
        let mut data = pattern(0, 10_000_000);
        let close = async {
            let _stream = server.accept_bi().await.unwrap();
            server.close(AppCode::new(7), b"bye");
        };
        let ((), closed, accept, open, datagram, read, write) = tokio::join!(
            close,
            client.closed(),
            client.accept_bi(),
            client.open_uni(),
            client.read_datagram(),
            recv.read_chunk(),
            send.write_chunk(&mut data),
        );
        for error in [closed, accept.unwrap_err(), open.unwrap_err()] {
            assert_closed_by_peer(error, 7, b"bye");
        }
        assert!(matches!(datagram, Err(DatagramError::Connection(_))));
        assert!(read.is_err() && write.is_err());
    });
}

#[test]
fn a_shutdown_reports_data_that_was_lost() {
    run(async |version| {
        let ends = Ends::with(version, |config| {
            config.idle_timeout(Duration::from_millis(500))
        });
        let relay = Relay::start(ends.listener.local_addr(), 0).await;
        let (client, _server) = ends.connect_to(relay.addr).await;
        relay.is_down.store(true, Relaxed);
        let mut send = client.open_uni().await.unwrap();
        send.write_all(b"lost").await.unwrap();
        tokio::spawn(async move { send.delivered().await });
        let outcome = client.shutdown(AppCode::new(0), b"").await;
        assert!(matches!(
            outcome,
            Err(ConnectionError::Closed(CloseReason::IdleTimeout))
        ));
    });
}

#[test]
fn both_ends_of_an_exchange_shut_down_cleanly() {
    run(async |version| {
        let ends = Ends::new(version);
        let (client, server) = ends.connect().await;
        tokio::spawn(echo(server.clone()));
        check_echo(&client, 5000).await;
        client.shutdown(AppCode::new(3), b"done").await.unwrap();
        assert_closed_by_peer(server.closed().await, 3, b"done");
        server.shutdown(AppCode::new(0), b"").await.unwrap();
    });
}

#[test]
fn connections_outlive_their_endpoints_and_then_free_the_port() {
    run(async |version| {
        let ends = Ends::new(version);
        let (client, server) = ends.connect().await;
        let (
            addr,
            Ends {
                listener,
                connector,
            },
        ) = (ends.listener.local_addr(), ends);
        drop(listener);
        let refusal = connector.connect(addr, "localhost").await.unwrap_err();
        assert_eq!(
            std::io::Error::from(refusal).kind(),
            std::io::ErrorKind::ConnectionRefused
        );
        drop(connector);
        tokio::spawn(echo(server));
        check_echo(&client, 100_000).await;
        drop(client);
        while std::net::UdpSocket::bind(addr).is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
}

#[test]
fn a_listener_stops_and_closes() {
    run(async |version| {
        let ends = Ends::new(version);
        let (client, _server) = ends.connect().await;
        ends.listener.stop_accepting();
        assert!(ends.listener.accept().await.is_none());
        assert!(waits(ends.listener.wait_idle()).await);
        ends.listener.close(AppCode::new(1), b"maintenance");
        ends.listener.wait_idle().await;
        assert_closed_by_peer(client.closed().await, 1, b"maintenance");
    });
}

#[test]
fn a_runtime_that_ends_tells_its_peers_and_its_handles() {
    let runtime = || {
        tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    let (ending, lasting) = (runtime(), runtime());
    let server = server_config().build().unwrap();
    let listener = ending.block_on(async { Listener::bind(ANY_PORT, server).unwrap() });
    let (client, server) = lasting.block_on(async {
        let connector = Connector::bind(ANY_PORT, client_config(Version::V1).build().unwrap());
        let client = connector
            .unwrap()
            .connect(listener.local_addr(), "localhost")
            .await;
        (client.unwrap(), listener.accept().await.unwrap())
    });
    drop(ending);
    lasting.block_on(async {
        assert!(matches!(
            server.closed().await,
            ConnectionError::DriverStopped
        ));
        assert!(listener.accept().await.is_none());
        assert_closed_by_peer(client.closed().await, 0, b"the endpoint has stopped");
    });
    let outside = Connector::bind(ANY_PORT, client_config(Version::V1).build().unwrap());
    assert!(outside.unwrap_err().to_string().contains("runtime"));
}
