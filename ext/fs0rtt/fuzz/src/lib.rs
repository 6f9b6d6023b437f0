//! The fuzz targets of forward-secure 0-RTT. No fuzzer finds a curve point or a signature, so most
//! inputs are lists of edits to a genuine value.

use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime};

use revquic::early_key::{Attempt, Encapsulator, KeyStore, PublicKey, fuzzing};
use revquic::{
    Addrs, AppRecvBufMap, Config, ConfigBuilder, EarlyData, Endpoint, Identity, RecvInfo,
    StreamKind, Trust, Version, connect_early,
};
use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{Client, KeyRecord, Verdict};

const NAME: &str = "localhost";
const ALPN: &[u8] = b"fuzz";
/// The early key parameter's identifier, as it is sent.
const PARAMETER: [u8; 8] = *b"\xc0\0\0\0fs0r";

static KEYS: LazyLock<Arc<Fixed>> = LazyLock::new(|| Fixed::new(4, 0.1));
static SCHEME: LazyLock<Arc<Client>> = LazyLock::new(Client::new);
static IDENTITY: LazyLock<Identity> =
    LazyLock::new(|| Identity::self_signed_ed25519(&[NAME]).unwrap());
static RECORD: LazyLock<KeyRecord> = LazyLock::new(|| {
    let server = server().build().unwrap();
    server.key_record(NAME, ALPN, Version::V1).unwrap()
});

fn server() -> ConfigBuilder {
    Config::server(IDENTITY.clone(), &[ALPN]).early_key_store(KEYS.copy())
}

fn client() -> ConfigBuilder {
    let trust = Trust::from_pem(IDENTITY.certificate_pem().as_bytes()).unwrap();
    Config::client(trust, &[ALPN]).early_key_client(SCHEME.clone())
}

/// Four bytes make an edit: what to do, where, and with which byte. An odd first byte means that
/// the rest is the value itself.
fn edited(genuine: &[u8], data: &[u8]) -> Vec<u8> {
    let (mode, edits) = data.split_first().unwrap_or((&0, &[]));
    if mode % 2 == 1 {
        return edits.to_vec();
    }
    let mut bytes = genuine.to_vec();
    for &[action, high, low, byte] in edits.as_chunks().0.iter().take(usize::from(mode / 2 % 8)) {
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match action % 8 {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, byte),
            _ if at == bytes.len() => {}
            2 => drop(bytes.remove(at)),
            3 => bytes[at] = byte,
            _ => bytes[at] ^= byte,
        }
    }
    bytes
}

/// Both transport parameters.
pub fn messages(data: &[u8]) {
    fuzzing::messages(data);
    fuzzing::messages(&edited(&[&[1], &RECORD.to_bytes()[..]].concat(), data));
}

/// A stored record. One that verifies must say what the server signed.
pub fn records(data: &[u8]) {
    static CLIENT: LazyLock<Config> = LazyLock::new(|| client().build().unwrap());
    let Ok(record) = KeyRecord::from_bytes(&edited(&RECORD.to_bytes(), data)) else {
        return;
    };
    assert_eq!(KeyRecord::from_bytes(&record.to_bytes()).unwrap(), record);
    if record.verify(&CLIENT, NAME).is_ok() {
        assert_eq!(record.public_key(), RECORD.public_key());
        assert_eq!(record.version(), RECORD.version());
    }
}

/// A public key and a ciphertext. Only the genuine ciphertext may open.
pub fn kem(data: &[u8]) {
    static GENUINE: LazyLock<(Vec<u8>, [u8; 32])> = LazyLock::new(|| {
        let mut secret = [0; 32];
        let ciphertext = SCHEME.encapsulate(RECORD.public_key(), &mut secret);
        (ciphertext.unwrap(), secret)
    });
    let (key, mut secret) = (RECORD.public_key(), [0; 32]);
    let other = PublicKey::new(&edited(key.bytes(), data), key.expires());
    let _ = SCHEME.encapsulate(&other, &mut secret);

    let (keys, ciphertext) = (KEYS.copy(), edited(&GENUINE.0, data));
    let claim = keys.puncture(&Attempt::new(key.id(), &ciphertext));
    let is_open = claim.is_ok_and(|mut claim| claim.decapsulate(&mut secret));
    assert_eq!(is_open, ciphertext == GENUINE.0);
    assert!(!is_open || secret == GENUINE.1);
    assert!(keys.puncture(&Attempt::new(key.id(), &ciphertext)).is_err());
}

fn edit_parameter(encoded: &mut Vec<u8>, data: &[u8]) {
    let Some(id_at) = encoded.windows(8).position(|id| id == PARAMETER) else {
        return;
    };
    let at = id_at + PARAMETER.len();
    let (start, len) = match encoded[at] {
        len @ ..0x40 => (at + 1, usize::from(len)),
        high => (
            at + 2,
            usize::from(high & 0x3f) << 8 | usize::from(encoded[at + 1]),
        ),
    };
    let value = edited(&encoded[start..start + len], data);
    let length = (value.len() as u32 | 1 << 31).to_be_bytes();
    encoded.splice(at..start + len, length.into_iter().chain(value));
}

/// A whole handshake in which one end's parameter is edited.
pub fn handshake(data: &[u8]) {
    let Some((&choice, edits)) = data.split_first() else {
        return;
    };
    let (edits, is_server_honest) = (edits.to_vec(), choice & 1 == 0);
    let editor = Arc::new(move |encoded: &mut Vec<u8>| edit_parameter(encoded, &edits));
    let (client, mut server) = match is_server_honest {
        true => (client().edit_parameters(editor), server()),
        false => (client(), server().edit_parameters(editor)),
    };
    if choice & 2 != 0 {
        // Other limits make it refuse the early data and send a record.
        server = server.max_streams(StreamKind::Bidi, 7);
    }
    let (now, config) = (Instant::now(), client.build().unwrap());
    let path = Addrs::new(([192, 0, 2, 1], 1).into(), ([192, 0, 2, 2], 2).into());
    let mut client = connect_early(&config, NAME, path, &RECORD, None, now).unwrap();
    let mut server = Endpoint::new(server.build().unwrap(), now, SystemTime::now());
    if choice & 4 != 0 {
        server.defer_early_keys(|| {});
    }
    let id = client.stream_open(StreamKind::Bidi).unwrap();
    assert!(client.stream_send(id, b"early", true).unwrap().fin);
    let (mut ours, mut theirs) = (AppRecvBufMap::default(), AppRecvBufMap::default());
    let mut datagram = [0; 1500];
    for _ in 0..4 {
        while let Some(sent) = client.send(&mut datagram, now).unwrap() {
            server.recv(
                &mut datagram[..sent.len],
                &mut theirs,
                RecvInfo::new(path.reversed()),
                now,
            );
        }
        server.resume_handshakes(&mut theirs, now);
        while let Some(sent) = server.send(&mut datagram, now).unwrap() {
            client.recv(
                &mut datagram[..sent.len],
                &mut ours,
                RecvInfo::new(path),
                now,
            );
        }
    }
    let handle = server.handles().next().unwrap();
    let conn = server.get_mut(handle).unwrap();
    if is_server_honest && conn.stream_peek(id, &theirs).is_ok() {
        assert_ne!(client.early_data(), EarlyData::Rejected);
        assert_ne!(client.early_key_verdict(), Some(Verdict::NeverAccepted));
    }
    if let Some(record) = client.key_record() {
        let _ = record.verify(&config, NAME);
    }
}
