use revquic::{CipherSuite, Config, KeyExchange, RetryPolicy, Version};
use revquic_sim::{ALPN, Link, Pair, Role, SERVER_NAME, each_version, identity, ms, trust};

use crate::{exchange, refused};

const HANDSHAKE_FAILURE: u8 = 40;
const NO_APPLICATION_PROTOCOL: u8 = 120;

#[test]
fn every_suite_carries_data_across_a_key_update() {
    each_version(|version| {
        for &suite in CipherSuite::ALL {
            let only = move |config: revquic::ConfigBuilder| config.cipher_suite(suite);
            for builder in [
                Pair::builder(version).client(only),
                Pair::builder(version).server(only),
            ] {
                let mut pair = builder.connect();
                exchange(&mut pair);
                pair.settle();
                pair.client().update_keys().unwrap();
                exchange(&mut pair);
                for role in Role::BOTH {
                    assert_eq!(pair.side(role).cipher_suite(), Some(suite));
                }
            }
        }
    });
}

#[test]
fn a_group_without_a_key_share_costs_one_round_trip() {
    each_version(|version| {
        assert_eq!(
            Pair::new(version).client().key_exchange(),
            Some(KeyExchange::X25519MlKem768)
        );
        for &group in KeyExchange::ALL {
            let builder =
                Pair::builder(version).server(move |config| config.key_exchange(&[group]));
            let mut pair = builder.start();
            pair.run_until(|pair| pair.client().is_established());
            let retried = matches!(group, KeyExchange::P256 | KeyExchange::P384);
            let round_trips = pair.elapsed().as_millis() / ms(20).as_millis();
            assert_eq!(round_trips, 1 + u128::from(retried), "{group}");
            pair.handshake();
            for role in Role::BOTH {
                assert_eq!(pair.side(role).key_exchange(), Some(group));
            }
            exchange(&mut pair);
        }
    });
}

#[test]
fn a_hello_retry_survives_faults_a_retry_packet_and_an_upgrade() {
    let run = |builder: &dyn Fn() -> revquic_sim::PairBuilder, expected: Version| {
        for seed in 0..16 {
            let retry = if seed % 2 == 0 {
                RetryPolicy::Never
            } else {
                RetryPolicy::Always
            };
            let mut pair = builder()
                .server(move |config| config.key_exchange(&[KeyExchange::P256]).retry(retry))
                .link(Link::faulty(0.05))
                .seed(seed)
                .connect();
            exchange(&mut pair);
            for role in Role::BOTH {
                assert_eq!(pair.side(role).version(), expected, "seed {seed}");
                assert_eq!(pair.side(role).key_exchange(), Some(KeyExchange::P256));
            }
        }
    };
    each_version(|version| run(&|| Pair::builder(version), version));
    let default = || Pair::builder(Version::V1).client_base(Config::client(trust(), &[ALPN]));
    run(&default, Version::Reverso);
}

#[test]
fn a_server_names_what_the_peers_do_not_share() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .client(|config| config.cipher_suite(CipherSuite::Aes128Gcm))
            .server(|config| config.cipher_suite(CipherSuite::ChaCha20Poly1305))
            .start();
        assert!(refused(&mut pair, Role::Server, HANDSHAKE_FAILURE).contains("cipher suite"));

        let mut pair = Pair::builder(version)
            .client(|config| config.key_exchange(&[KeyExchange::X25519]))
            .server(|config| config.key_exchange(&[KeyExchange::P384]))
            .start();
        assert!(refused(&mut pair, Role::Server, HANDSHAKE_FAILURE).contains("key exchange"));

        let other = Config::server(identity(), &[b"other"]);
        let mut pair = Pair::builder(version).server_base(other).start();
        assert!(refused(&mut pair, Role::Server, NO_APPLICATION_PROTOCOL).contains("ALPN"));
    });
}

#[test]
fn both_ends_report_the_servers_choice_of_protocol_and_the_name() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .client_base(Config::client(trust(), &[b"a", b"b", b"c"]).versions(&[version]))
            .server_base(Config::server(identity(), &[b"x", b"c", b"a"]))
            .connect();
        pair.settle();
        for role in Role::BOTH {
            assert_eq!(pair.side(role).application_proto(), b"c");
            assert_eq!(pair.side(role).server_name(), Some(SERVER_NAME));
        }
    });
}

#[test]
fn exported_keys_belong_to_one_connection_and_one_label() {
    let export = |pair: &mut Pair, label: &[u8]| {
        let [client, server] = Role::BOTH.map(|role| {
            let mut out = [0; 40];
            pair.side(role)
                .export_keying_material(&mut out, label, b"context")
                .unwrap();
            out
        });
        assert_eq!(client, server);
        client
    };
    each_version(|version| {
        let mut pair = Pair::builder(version).start();
        assert!(
            pair.client()
                .export_keying_material(&mut [0; 8], b"a", b"")
                .is_err()
        );
        pair.handshake();
        let first = export(&mut pair, b"a");
        let ticket = crate::ticket(&mut pair);
        assert_eq!(export(&mut pair, b"a"), first);
        assert_ne!(export(&mut pair, b"b"), first);
        pair.reconnect(Some(&ticket));
        pair.handshake();
        assert_ne!(export(&mut pair, b"a"), first);
    });
}

#[test]
fn both_ends_log_the_same_five_secrets() {
    each_version(|version| {
        let mut lines = Pair::new(version).key_log.lines();
        assert_eq!(lines.len(), 10);
        lines.sort();
        lines.dedup();
        assert_eq!(lines.len(), 5);
    });
}

#[test]
fn the_clients_order_of_groups_decides() {
    each_version(|version| {
        let groups = [KeyExchange::P256, KeyExchange::X25519MlKem768];
        let mut pair = Pair::builder(version)
            .client(move |config| config.key_exchange(&groups))
            .connect();
        assert_eq!(pair.server().key_exchange(), Some(KeyExchange::P256));
    });
}

#[cfg(feature = "boringssl")]
#[test]
fn the_escape_hatch_reaches_the_handshake_or_fails_the_build() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static STEPS: AtomicUsize = AtomicUsize::new(0);
    let builder = Pair::builder(Version::V1).client(|config| {
        config.boringssl(|context| {
            context.set_info_callback(|_, _, _| _ = STEPS.fetch_add(1, Relaxed));
            Ok(())
        })
    });
    builder.connect();
    assert!(STEPS.load(Relaxed) > 0);

    let config = revquic_sim::server_config().boringssl(|context| context.set_curves_list("none"));
    assert!(matches!(config.build(), Err(revquic::ConfigError::Tls(_))));
}
