//! Explicit Congestion Notification.

use revquic::Ecn;
use revquic_sim::*;

use crate::util::*;

/// The marks on what `role` sends in a further transfer.
fn marks(pair: &mut Pair, role: Role) -> Vec<Ecn> {
    pair.record();
    pair.transfer(role, 20 * KIB);
    let from = pair.host(role).addr;
    let sent = pair
        .take_recording()
        .into_iter()
        .filter(|(_, datagram)| datagram.from == from);
    let mut marks: Vec<_> = sent.map(|(_, datagram)| datagram.ecn).collect();
    marks.dedup();
    marks
}

#[test]
fn a_path_that_carries_marks_keeps_them() {
    each_version_and_role(|version, role| {
        for link in [Link::default(), Link::faulty(0.03)] {
            let mut pair = Pair::builder(version).link(link).connect();
            pair.transfer(role, 200 * KIB);
            assert!(pair.side(role).stats().ecn_capable);
            assert_eq!(marks(&mut pair, role), [Ecn::Ect0]);
        }
    });
}

#[test]
fn it_can_be_turned_off() {
    each_version_and_role(|version, role| {
        let mut pair = Pair::builder(version).both(|c| c.ecn(false)).connect();
        assert_eq!(marks(&mut pair, role), [Ecn::NotEct]);
    });
}

#[test]
fn marking_stops_on_a_path_that_bleaches_from_the_start_or_later() {
    each_version_and_role(|version, role| {
        for from_the_start in [true, false] {
            let link = Link {
                bleach: from_the_start,
                ..Link::default()
            };
            let mut pair = quiet(Pair::builder(version).link(link).connect());
            pair.set_links(Link {
                bleach: true,
                ..link
            });
            pair.transfer(role, 100 * KIB);
            assert!(!pair.side(role).stats().ecn_capable);
            assert_eq!(marks(&mut pair, role), [Ecn::NotEct]);
        }
    });
}

#[test]
fn marking_stops_on_a_path_that_drops_or_rewrites_marked_packets() {
    each_version_and_role(|version, role| {
        for rewrite in [None, Some(Ecn::Ect1), Some(Ecn::Ce)] {
            println!("marks become {rewrite:?}");
            let mut pair = Pair::builder(version).start();
            pair.set_tap(move |datagram| match (datagram.ecn, rewrite) {
                (Ecn::NotEct, _) => Fate::Pass,
                (_, None) => Fate::Drop,
                (_, Some(mark)) => {
                    datagram.ecn = mark;
                    Fate::Pass
                }
            });
            pair.handshake();
            pair.transfer(role, 100 * KIB);
            assert_eq!(marks(&mut pair, role), [Ecn::NotEct]);
        }
    });
}

#[test]
fn marks_keep_the_queue_short_without_any_loss() {
    each_version(|version| {
        for algorithm in Algorithm::ALL {
            let link = Link {
                queue: u64::MAX,
                mark_above: Some(30_000),
                ..Link::bottleneck(20, ms(20))
            };
            let mut pair = Pair::builder(version)
                .link(link)
                .both(move |c| algorithm.set(c))
                .connect();
            let time = pair.transfer(Role::Server, 6 * MIB);
            let (stats, link) = (pair.server().stats(), pair.link_stats(pair.downlink));
            assert!(
                stats.ecn_marks > 0 && stats.packets_lost == 0,
                "{algorithm:?}: {stats:?}"
            );
            assert!(
                link.queued_for / (link.offered as u32) < ms(12),
                "{algorithm:?}: {link:?}"
            );
            assert!(time < ms(3100), "{algorithm:?}: {time:?}");
        }
    });
}
