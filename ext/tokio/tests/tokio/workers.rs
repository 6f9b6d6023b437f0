//! A listener with several workers.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use revquic_sim::{Rng, client_config, server_config};
use revquic_tokio::*;

use crate::util::*;

/// IDs as a load balancer might want them.
struct Balanced;

impl revquic::ConnectionIdGenerator for Balanced {
    fn id_len(&self) -> usize {
        10
    }

    fn generate(&self, id: &mut [u8]) {
        id[..2].copy_from_slice(b"s7");
    }
}

fn listen(config: ConfigBuilder) -> std::net::SocketAddr {
    let options = Options::default()
        .workers(4)
        .connection_ids(Arc::new(Balanced));
    let listener = Listener::bind_with(ANY_PORT, config.build().unwrap(), &options).unwrap();
    let addr = listener.local_addr();
    tokio::spawn(async move {
        while let Some(connection) = listener.accept().await {
            tokio::spawn(echo(connection));
        }
    });
    addr
}

fn connector(version: Version) -> Connector {
    Connector::bind(ANY_PORT, client_config(version).build().unwrap()).unwrap()
}

/// Notes the first connection ID.
struct Witness(std::sync::mpsc::Sender<Vec<u8>>);

impl revquic::extension::Extension for Witness {
    fn start(
        &mut self,
        cx: &mut revquic::extension::Context,
    ) -> Result<(), revquic::extension::Error> {
        self.0.send(cx.local_ids().remove(0).id).unwrap();
        Ok(())
    }
}

#[test]
fn clients_spread_over_the_workers() {
    run(async |version| {
        let (sender, workers) = std::sync::mpsc::channel();
        let addr =
            listen(server_config().extension(move |_| Some(Box::new(Witness(sender.clone())))));
        for _ in 0..40 {
            let client = connector(version).connect(addr, "localhost").await.unwrap();
            check_echo(&client, 3000).await;
        }
        let ids = workers
            .try_iter()
            .inspect(|id| assert!(id.starts_with(b"s7")));
        assert!(ids.map(|id| id[10] % 4).collect::<HashSet<_>>().len() >= 3);
    });
}

#[test]
fn a_handle_reaches_its_extension() {
    run(async |version| {
        let (sender, _starts) = std::sync::mpsc::channel();
        let config =
            client_config(version).extension(move |_| Some(Box::new(Witness(sender.clone()))));
        let connector = Connector::bind(ANY_PORT, config.build().unwrap()).unwrap();
        let client = connector
            .connect(listen(server_config()), "localhost")
            .await
            .unwrap();
        let seen = client.with_extension(|_: &mut Witness, cx| cx.connection().version());
        assert_eq!(seen, Some(version));
    });
}

#[test]
fn a_client_keeps_its_connection_when_its_port_changes() {
    run(async |version| {
        let relay = Relay::start(listen(server_config()), 0).await;
        let client = connector(version)
            .connect(relay.addr, "localhost")
            .await
            .unwrap();
        for _ in 0..8 {
            check_echo(&client, 100_000).await;
            relay.rebinds.store(true, Relaxed);
        }
    });
}

#[test]
fn noise_disturbs_no_connection() {
    run(async |version| {
        let (addr, mut rng) = (listen(server_config()), Rng::new(4));
        let client = connector(version).connect(addr, "localhost").await.unwrap();
        let socket = tokio::net::UdpSocket::bind(ANY_PORT).await.unwrap();
        for round in 0..20 {
            for index in 0..50 {
                let len = if index == 0 {
                    0
                } else {
                    rng.range(0..1500) as usize
                };
                let noise = revquic_sim::pattern(round * 50 + index, len);
                socket.send_to(&noise, addr).await.unwrap();
            }
            check_echo(&client, 1000).await;
        }
    });
}

#[test]
fn a_restarted_listener_resets_its_old_clients() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let options = Options::default().workers(4).reset_secret(&[7; 32], b"one");
    let bind =
        |addr| Listener::bind_with(addr, server_config().build().unwrap(), &options).unwrap();
    let (crashing, lasting) = (runtime(), runtime());
    let listener = crashing.block_on(async { bind(ANY_PORT) });
    let addr = listener.local_addr();
    let (relay, client) = lasting.block_on(async {
        let relay = Relay::start(addr, 0).await;
        let client = connector(Version::V1)
            .connect(relay.addr, "localhost")
            .await
            .unwrap();
        client.ticket().await;
        relay.is_down.store(true, Relaxed);
        (relay, client)
    });
    drop(crashing);
    lasting.block_on(async {
        assert!(waits(client.closed()).await);
        let _again = bind(addr);
        relay.is_down.store(false, Relaxed);
        let mut send = client.open_uni().await.unwrap();
        send.write_all(&[0; 100]).await.unwrap();
        let error = client.closed().await;
        assert!(
            matches!(error, ConnectionError::Closed(CloseReason::StatelessReset)),
            "{error}"
        );
    });
}
