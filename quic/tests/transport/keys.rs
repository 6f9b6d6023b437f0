//! Key updates.

use revquic::StreamKind::Uni;
use revquic_sim::*;

use crate::util::*;

fn updates(pair: &mut Pair) -> [u64; 2] {
    Role::BOTH.map(|role| pair.side(role).stats().key_updates)
}

#[test]
fn either_side_updates_and_the_other_follows() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        for (count, role) in (1..).zip([
            Role::Client,
            Role::Client,
            Role::Server,
            Role::Client,
            Role::Server,
        ]) {
            pair.side(role).update_keys().unwrap();
            pair.transfer(role, 20 * KIB);
            pair.transfer(role.peer(), 20 * KIB);
            pair.run_for(secs(1));
            assert_eq!(updates(&mut pair), [count; 2]);
        }
        assert_eq!(
            pair.client().stats().packets_lost + pair.server().stats().packets_lost,
            0
        );
    });
}

#[test]
fn an_update_is_refused_until_the_last_one_was_acknowledged() {
    each_version(|version| {
        let mut pair = Pair::builder(version).start();
        assert!(pair.client().update_keys().is_err());
        pair.settle();
        pair.client().update_keys().unwrap();
        assert!(pair.client().update_keys().is_err());
    });
}

#[test]
fn simultaneous_updates_count_as_one() {
    each_version(|version| {
        let mut pair = quiet(Pair::new(version));
        for role in Role::BOTH {
            pair.side(role).update_keys().unwrap();
            pair.side(role).ping();
        }
        pair.transfer(Role::Client, 20 * KIB);
        assert_eq!(updates(&mut pair), [1, 1]);
    });
}

#[test]
fn a_packet_overtaken_by_an_update_is_still_read() {
    each_version_and_role(|version, role| {
        let mut pair = quiet(Pair::new(version));
        let id = open_with(&mut pair, role, Uni, b"old ", false);
        for datagram in intercept(&mut pair) {
            pair.inject_after(ms(12), datagram);
        }
        pair.side(role).update_keys().unwrap();
        write(&mut pair, role, id, b"new", true);
        pair.run_for(ms(12));
        assert_eq!(
            pair.side(role.peer()).read(id),
            Ok((b"old new".to_vec(), true))
        );
    });
}

#[test]
fn keys_change_by_themselves_during_a_lossy_transfer() {
    each_version_and_role(|version, role| {
        for delivery in [Delivery::Single, Delivery::Batched] {
            let builder = Pair::builder(version)
                .link(Link::faulty(0.03))
                .delivery(delivery);
            let mut pair = builder.both(|c| c.key_update_interval(50)).connect();
            pair.transfer(role, MIB);
            assert!(
                updates(&mut pair).iter().all(|&count| count >= 5),
                "{:?}",
                updates(&mut pair)
            );
        }
    });
}
