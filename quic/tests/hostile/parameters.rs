//! Transport parameters that are missing, forbidden, malformed or out of range (RFC 9000 section 18).

use revquic::{TransportCode as Code, Version};
use revquic_sim::script::{Parameters, Script};
use revquic_sim::{Role, each_version};

use crate::util::*;

const ORIGINAL_DCID: u64 = 0x00;
const MAX_IDLE_TIMEOUT: u64 = 0x01;
const RESET_TOKEN: u64 = 0x02;
const MAX_UDP_PAYLOAD_SIZE: u64 = 0x03;
const MAX_STREAMS_BIDI: u64 = 0x08;
const MAX_STREAMS_UNI: u64 = 0x09;
const ACK_DELAY_EXPONENT: u64 = 0x0a;
const MAX_ACK_DELAY: u64 = 0x0b;
const DISABLE_MIGRATION: u64 = 0x0c;
const PREFERRED_ADDRESS: u64 = 0x0d;
const ACTIVE_ID_LIMIT: u64 = 0x0e;
const INITIAL_SCID: u64 = 0x0f;
const RETRY_SCID: u64 = 0x10;
const VERSION_INFORMATION: u64 = 0x11;
const GREASE_QUIC_BIT: u64 = 0x2ab2;
const MIN_ACK_DELAY: u64 = 0xff04_de1b;

/// The integers that may have any value: the idle timeout, flow control and the datagram size.
const UNBOUNDED: [u64; 6] = [MAX_IDLE_TIMEOUT, 0x04, 0x05, 0x06, 0x07, 0x20];

trait Edit: Fn(&mut Parameters) + Clone + Send + Sync + 'static {}
impl<T: Fn(&mut Parameters) + Clone + Send + Sync + 'static> Edit for T {}

#[track_caller]
fn refuse_with(code: Code, subjects: &[Role], edit: impl Edit) {
    each_version(|version| {
        for &role in subjects {
            println!("subject: {role:?}");
            let mut script = Script::against(role, version)
                .parameters(edit.clone())
                .start();
            script.handshake();
            script.assert_closed(code);
            assert!(!script.conn().is_established());
        }
    });
}

#[track_caller]
fn refuse(subjects: &[Role], edit: impl Edit) {
    refuse_with(Code::TRANSPORT_PARAMETER_ERROR, subjects, edit);
}

fn accept(edit: impl Edit) {
    each_subject(|role, version| {
        _ = Script::against(role, version)
            .parameters(edit.clone())
            .connect()
    });
}

fn preferred_address(id: &[u8]) -> Vec<u8> {
    [
        &[192, 0, 2, 9, 1, 187][..],
        &[0; 18],
        &[id.len() as u8],
        id,
        &[9; 16],
    ]
    .concat()
}

#[test]
fn connection_ids_must_be_present_and_match_the_packets() {
    for (id, subjects) in [
        (INITIAL_SCID, &Role::BOTH[..]),
        (ORIGINAL_DCID, &[Role::Client]),
    ] {
        refuse(subjects, move |p| p.remove(id));
        for len in [0, 8, 21] {
            refuse(subjects, move |p| p.set(id, &vec![1; len]));
        }
    }
    refuse(&[Role::Client], |p| p.set(RETRY_SCID, &[1; 8]));
}

#[test]
fn a_client_may_not_send_a_servers_parameters() {
    for (id, value) in [
        (ORIGINAL_DCID, vec![1; 8]),
        (RESET_TOKEN, vec![1; 16]),
        (PREFERRED_ADDRESS, preferred_address(&[1; 8])),
        (RETRY_SCID, vec![1; 8]),
    ] {
        refuse(&[Role::Server], move |p| p.set(id, &value));
    }
}

#[test]
fn each_range_ends_where_the_standard_says() {
    for (id, last_good, first_bad) in [
        (MAX_UDP_PAYLOAD_SIZE, 1200, 1199),
        (MAX_STREAMS_BIDI, 1 << 60, (1 << 60) + 1),
        (MAX_STREAMS_UNI, 1 << 60, (1 << 60) + 1),
        (ACK_DELAY_EXPONENT, 20, 21),
        (MAX_ACK_DELAY, (1 << 14) - 1, 1 << 14),
        (ACTIVE_ID_LIMIT, 2, 1),
        (MIN_ACK_DELAY, 25_000, 25_001),
    ] {
        println!("parameter {id:#x}");
        accept(move |p| p.set_int(id, last_good));
        refuse(&Role::BOTH, move |p| p.set_int(id, first_bad));
    }
}

#[test]
fn the_largest_values_overflow_nothing() {
    accept(|p| {
        for id in UNBOUNDED
            .into_iter()
            .chain([MAX_UDP_PAYLOAD_SIZE, ACTIVE_ID_LIMIT])
        {
            p.set_int(id, MAX_VARINT);
        }
    });
}

#[test]
fn a_malformed_value_is_refused() {
    // Nothing, half a number, and a number with something behind it.
    for value in [&[][..], &[0x40], &[1, 1]] {
        for id in UNBOUNDED {
            refuse(&Role::BOTH, move |p| p.set(id, value));
        }
    }
    for id in [DISABLE_MIGRATION, GREASE_QUIC_BIT] {
        refuse(&Role::BOTH, move |p| p.set(id, &[0]));
    }
    let address = preferred_address(&[1; 8]);
    for (id, value) in [
        (RESET_TOKEN, vec![1; 15]),
        (RESET_TOKEN, vec![1; 17]),
        (PREFERRED_ADDRESS, preferred_address(&[])),
        (PREFERRED_ADDRESS, preferred_address(&[1; 21])),
        (PREFERRED_ADDRESS, address[..address.len() - 1].to_vec()),
        (PREFERRED_ADDRESS, [&address[..], &[0]].concat()),
    ] {
        refuse(&[Role::Client], move |p| p.set(id, &value));
    }
}

#[test]
fn a_malformed_list_is_refused() {
    refuse(&Role::BOTH, |p| p.list.push(p.list[0].clone()));
    // Half an identifier, no length, and a length past the end.
    for trailer in [
        &[0x40][..],
        &[0x21],
        &[0x21, 2, 0],
        &[0x21, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    ] {
        refuse(&Role::BOTH, move |p| p.trailer = trailer.to_vec());
    }
}

#[test]
fn unknown_parameters_are_ignored_up_to_a_number() {
    let unknown = |count: u64| {
        move |p: &mut Parameters| {
            p.list
                .extend((0..count).map(|index| (1000 + index, vec![])))
        }
    };
    accept(unknown(200));
    refuse(&Role::BOTH, unknown(257));
}

#[test]
fn version_information_must_be_whole_and_agree_with_the_packets() {
    for value in [
        &[][..],
        &[0, 0, 0, 1, 0],
        &[0; 8],
        &[0, 0, 0, 1, 0, 0, 0, 0],
    ] {
        refuse(&Role::BOTH, move |p| p.set(VERSION_INFORMATION, value));
    }
    let [v1, v2] = [Version::V1, Version::V2].map(|version| version.number().to_be_bytes());
    refuse(&[Role::Server], move |p| {
        p.set(VERSION_INFORMATION, &[v1, v2].concat())
    });
    refuse_with(Code::VERSION_NEGOTIATION_ERROR, &Role::BOTH, |p| {
        p.set(VERSION_INFORMATION, &[0x1a; 8])
    });
}

#[test]
fn a_server_that_accepts_early_data_may_not_lower_its_limits() {
    each_version(|version| {
        let handshakes = std::sync::atomic::AtomicU64::new(0);
        let mut script = Script::against(Role::Client, version)
            .early_data()
            .parameters(move |p| {
                let earlier = handshakes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                p.set_int(MAX_STREAMS_BIDI, 10 - earlier);
            })
            .start();
        script.handshake();
        script.assert_closed(Code::PROTOCOL_VIOLATION);
    });
}
