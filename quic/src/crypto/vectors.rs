//! The published packet protection vectors of v1, v2 and VReverso.

use super::keys::{Keys, TrafficSecret};
use super::retry::retry_tag;
use crate::base::Side;
use crate::base::version::Version;
use crate::tls::CipherSuite::{Aes128Gcm, ChaCha20Poly1305};
use crate::wire::header::{LongHeader, PacketType};
use crate::wire::hex;
use crate::wire::number::{Hint, encode_fields};

const DCID: &str = "8394c8f03e515708";

/// Protects the plaintext into `packet`, and recovers it from there.
fn check(
    mut keys: Keys,
    header: &[u8],
    payload: &[u8],
    packet: &[u8],
    number: u64,
    hint: Option<Hint>,
) {
    let (fields, fields_len) = encode_fields(number, usize::from(header[0] & 3) + 1, hint);
    let number_at = header.len() - fields_len;
    assert_eq!(header[number_at..], fields[..fields_len]);
    if let Some((_, extent)) = LongHeader::parse(packet) {
        assert_eq!((extent.number_at, extent.len), (number_at, packet.len()));
    }
    let mut bytes = [header, payload, &[0; 16]].concat();
    keys.protect(&mut bytes, number, number_at, fields_len, hint.is_some());
    assert_eq!(bytes, packet);

    let read = keys
        .unprotect(&mut bytes, number_at, hint.is_some(), number)
        .unwrap();
    assert_eq!(
        (read.number, read.hint.stream),
        (number, hint.map_or(0, |hint| hint.stream))
    );
    assert_eq!(bytes[..bytes.len() - 16], [header, payload].concat());

    for at in [0, number_at, header.len(), packet.len() - 1] {
        let mut damaged = packet.to_vec();
        damaged[at] ^= 1;
        assert_eq!(
            keys.unprotect(&mut damaged, number_at, hint.is_some(), number),
            None
        );
    }
}

#[test]
fn standard_initial_packets() {
    for version in [Version::V1, Version::V2] {
        for (side, name, number) in [(Side::Client, "client", 2), (Side::Server, "server", 1)] {
            let vector = |part| {
                let (_, rest) = include_str!("initial_vectors.txt")
                    .split_once(&format!("[{version} {name} {part}]"))
                    .unwrap();
                hex(rest.split('[').next().unwrap())
            };
            let mut payload = vector("payload");
            if side == Side::Client {
                payload.resize(1162, 0);
            }
            check(
                Keys::initial(version, &hex(DCID), side),
                &vector("header"),
                &payload,
                &vector("packet"),
                number,
                None,
            );
        }
    }
}

#[test]
fn standard_retry_packets() {
    for (version, text) in [
        (
            Version::V1,
            "ff000000010008f067a5502a4262b5746f6b656e04a265ba2eff4d829058fb3f0f2496ba",
        ),
        (
            Version::V2,
            "cf6b3343cf0008f067a5502a4262b5746f6b656ec8646ce8bfe33952d955543665dcc7b6",
        ),
    ] {
        let packet = hex(text);
        let (header, extent) = LongHeader::parse(&packet).unwrap();
        assert_eq!(
            (header.kind, header.token),
            (PacketType::Retry, &b"token"[..])
        );
        let (body, tag) = packet.split_at(extent.number_at);
        assert_eq!(retry_tag(version, &hex(DCID), body), tag);
    }
}

#[test]
fn standard_chacha20_packets_and_key_update() {
    let secret = hex("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b");
    for (version, packet, next) in [
        (
            Version::V1,
            "4cfe4189655e5cd55c41f69080575d7999c25a5bfb",
            "1223504755036d556342ee9361d253421a826c9ecdf3c7148684b36b714881f9",
        ),
        (
            Version::V2,
            "5558b1c60ae7b6b932bc27d786f4bc2bb20f2162ba",
            "c69374c49e3d2a9466fa689e49d476db5d0dfbc87d32ceeaa6343fd0ae4c7d88",
        ),
    ] {
        let mut secret = TrafficSecret::new(version, ChaCha20Poly1305, &secret);
        check(
            secret.keys(),
            &hex("4200bff4"),
            &[1],
            &hex(packet),
            654_360_564,
            None,
        );
        let expected = TrafficSecret::new(version, ChaCha20Poly1305, &hex(next))
            .keys()
            .packet;
        assert_eq!(secret.advance().nonce(0), expected.nonce(0));
    }
}

#[test]
fn vreverso_packets() {
    let secret: Vec<u8> = (0..32).collect();
    let keys = |suite| TrafficSecret::new(Version::Reverso, suite, &secret).keys();
    let hint = |stream, offset| {
        Some(Hint {
            stream,
            offset,
            offset_len: 2,
        })
    };
    for (keys, header, payload, packet, number, hint) in [
        (
            keys(Aes128Gcm),
            "41 d1d2d3d4 1234 44 1170",
            "68656c6c6f 0015 000445c2 10 3c 1c 00 00 1c 08",
            "50d1d2d3d4f0c098bb337817c7b71c983c416c7710a8f3b2d4b1597d5f08c7f5616672096626875935cef36b",
            0x1234,
            hint(4, 70000),
        ),
        (
            keys(ChaCha20Poly1305),
            "40 d1d2d3d4 06 00 00",
            "04 0000000000000000",
            "46d1d2d3d42785e82e3668c893944238d50e91956d57e364a267cc351c96588747",
            70,
            Some(Hint::NONE),
        ),
        (
            keys(Aes128Gcm),
            "d0 00791097 04 d1d2d3d4 00 401e 40 4190 0000",
            "474554 000d 00 0641 38",
            "dc0079109704d1d2d3d400401ef1886c52b6cdcce77539bcf82a0cbd34f51972338c3dd306bdc167489d26",
            0,
            hint(400, 0),
        ),
        (
            Keys::initial(Version::Reverso, &hex(DCID), Side::Server),
            "c0 00791097 00 04 d1d2d3d4 00 401d 00",
            "616263 000d 00 18 00 00 00 00 08",
            "c3007910970004d1d2d3d400401dc7c9525ab1165cb193f20b5fd4a22bb1387617f05da7b6299636533dff",
            0,
            None,
        ),
    ] {
        check(
            keys,
            &hex(header),
            &hex(payload),
            &hex(packet),
            number,
            hint,
        );
    }
}
