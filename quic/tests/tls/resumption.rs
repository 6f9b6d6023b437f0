use revquic::{Config, Identity, SharedKeys, Ticket, Trust, Version};
use revquic_sim::{
    ALPN, Pair, Role, SERVER_NAME, client_config, each_version, identity, server_config,
};

use crate::{exchange, refused, restart, ticket, trusting};

fn resumes(pair: &mut Pair, ticket: &Ticket) -> bool {
    pair.reconnect(Some(ticket));
    pair.handshake();
    exchange(pair);
    let [client, server] = Role::BOTH.map(|role| pair.side(role).is_resumed());
    assert_eq!(client, server);
    client
}

#[test]
fn a_stored_ticket_resumes_and_keeps_both_chains() {
    each_version(|version| {
        let own = Identity::self_signed(&["client"]).unwrap();
        let (shown, trust) = (own.clone(), trusting(&own));
        let mut pair = Pair::builder(version)
            .client(|config| config.identity(shown))
            .server(|config| config.client_auth(trust, true))
            .connect();
        assert!(!pair.client().is_resumed());
        for _ in 0..3 {
            let stored = Ticket::from_bytes(&ticket(&mut pair).to_bytes()).unwrap();
            assert_eq!(
                (stored.server_name(), stored.version()),
                (SERVER_NAME, version)
            );
            assert!(resumes(&mut pair, &stored));
            assert_eq!(pair.client().peer_cert_chain(), identity().chain_der());
            assert_eq!(pair.server().peer_cert_chain(), own.chain_der());
        }
    });
}

#[test]
fn a_damaged_ticket_is_refused_or_harmless() {
    each_version(|version| {
        let mut pair = Pair::builder(version)
            .both(|config| config.early_data(true))
            .connect();
        let stored = ticket(&mut pair).to_bytes();
        for index in 0..stored.len() {
            assert!(
                Ticket::from_bytes(&stored[..index]).is_err(),
                "cut at {index}"
            );
            let mut damaged = stored.clone();
            damaged[index] ^= 1 << (index % 8);
            if let Ok(damaged) = Ticket::from_bytes(&damaged) {
                resumes(&mut pair, &damaged);
            }
        }
    });
}

#[test]
fn a_ticket_outlives_a_restart_only_with_shared_keys() {
    each_version(|version| {
        let with_keys = |keys| server_config().ticket_keys(keys);
        let first = with_keys(SharedKeys::new(&[1; 32]));
        let mut pair = Pair::builder(version).server_base(first).connect();
        let ticket = ticket(&mut pair);

        let keys = SharedKeys::new(&[1; 32]);
        restart(&mut pair, Role::Server, with_keys(keys.clone()));
        for secret in 1..=5 {
            keys.rotate(&[secret; 32]);
            assert_eq!(resumes(&mut pair, &ticket), secret < 5);
        }
        restart(&mut pair, Role::Server, server_config());
        assert!(!resumes(&mut pair, &ticket));
    });
}

#[test]
fn a_ticket_from_an_insecure_connection_skips_no_check() {
    each_version(|version| {
        let impostor = Identity::self_signed(&[SERVER_NAME]).unwrap();
        let mut pair = Pair::builder(version)
            .client_base(Config::client(Trust::insecure(), &[ALPN]).versions(&[version]))
            .server_base(Config::server(impostor, &[ALPN]))
            .both(|config| config.early_data(true))
            .connect();
        let ticket = ticket(&mut pair);
        restart(
            &mut pair,
            Role::Client,
            client_config(version).early_data(true),
        );
        pair.reconnect(Some(&ticket));
        assert!(!pair.client().is_in_early_data());
        assert!(refused(&mut pair, Role::Client, 48).contains("not trusted"));
    });
}

#[test]
fn a_ticket_of_a_version_that_either_side_dropped_leads_to_a_full_handshake() {
    each_version(|old| {
        let new = if old == Version::V1 {
            Version::Reverso
        } else {
            Version::V1
        };
        for dropped_by in Role::BOTH {
            let server = || {
                server_config()
                    .ticket_keys(SharedKeys::new(&[1; 32]))
                    .early_data(true)
            };
            let mut pair = Pair::builder(old)
                .client(move |config| config.versions(&[old, new]).early_data(true))
                .server_base(server())
                .connect();
            let ticket = ticket(&mut pair);
            assert_eq!(ticket.version(), old);
            let config = match dropped_by {
                Role::Client => client_config(new).early_data(true),
                Role::Server => server().versions(&[new]),
            };
            restart(&mut pair, dropped_by, config);
            assert!(!resumes(&mut pair, &ticket));
            assert_eq!(pair.client().version(), new);
        }
    });
}
