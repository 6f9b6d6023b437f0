//! What a client checks before it trusts a record with its early data.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use revquic::early_key::{Attempt, Claim, Job, KeyStore, PublicKey};
use revquic::{CipherSuite, Config, ConfigBuilder, Identity, Trust, Version};
use revquic_fs0rtt::{Client, KeyRecord, RecordError, Verdict};
use revquic_sim::{ALPN, SERVER_NAME, identity, secs, trust};

use crate::net::{Net, Outcome, client, keys, record, record_of, server};

const V1: Version = Version::V1;

/// Hands out a key, and opens nothing.
struct Claimed(PublicKey);

impl KeyStore for Claimed {
    fn current(&self) -> Option<PublicKey> {
        Some(self.0.clone())
    }

    fn puncture(&self, _: &Attempt<'_>) -> Result<Box<dyn Claim>, Verdict> {
        Err(Verdict::UnknownKey)
    }

    fn spawn(&self, _: Job) {}
}

fn signed(key: &[u8], expires: SystemTime) -> KeyRecord {
    record_of(server(Arc::new(Claimed(PublicKey::new(key, expires)))), V1)
}

/// The client sends no early data, connects all the same, and gets a record that works.
#[track_caller]
fn refusal(client: ConfigBuilder, record: &KeyRecord) -> RecordError {
    let mut net = Net::new(client, server(keys()));
    assert_eq!(net.request(Some(record)), Outcome::Plain);
    let error = net.conn().key_record_error().unwrap().clone();
    let new = net.conn().key_record().unwrap().clone();
    assert_eq!(net.request(Some(&new)), Outcome::Early);
    error
}

#[test]
fn no_change_to_a_stored_record_goes_unnoticed() {
    let (bytes, config) = (record(V1).to_bytes(), client(V1).build().unwrap());
    let check = |bytes: &[u8]| KeyRecord::from_bytes(bytes)?.verify(&config, SERVER_NAME);
    assert_eq!(check(&bytes), Ok(()));
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(check(&changed).is_err(), "byte {at}");
        assert!(KeyRecord::from_bytes(&bytes[..at]).is_err());
    }
    assert_eq!(
        check(&[&bytes[..], &[0]].concat()),
        Err(RecordError::Damaged)
    );
    assert_eq!(check(b"RQKR\x02"), Err(RecordError::UnknownFormat(2)));
    assert_eq!(check(b"RQTK\x01"), Err(RecordError::NotARecord));
}

#[test]
fn a_bad_signature_is_refused() {
    let mut bytes = record(V1).to_bytes();
    // Behind the signature are a count, a length of two bytes and the certificate.
    let at = bytes.len() - identity().chain_der()[0].len() - 3 - 20;
    bytes[at] ^= 1;
    let error = refusal(client(V1), &KeyRecord::from_bytes(&bytes).unwrap());
    assert_eq!(
        error,
        RecordError::Untrusted("its signature is wrong".into())
    );
}

#[test]
fn the_signer_needs_a_trusted_certificate_for_the_name() {
    let other = Identity::self_signed(&["other.test"]).unwrap();
    let stranger = Identity::self_signed(&[SERVER_NAME]).unwrap();
    let pem = identity().certificate_pem() + &other.certificate_pem();
    for (signer, words) in [(other, "name mismatch"), (stranger, "")] {
        let client = Config::client(Trust::from_pem(pem.as_bytes()).unwrap(), &[ALPN]);
        let record = record_of(server(keys()).identity(signer), V1);
        let error = refusal(client.early_key_client(Client::new()), &record);
        assert!(
            matches!(&error, RecordError::Untrusted(why) if why.contains(words)),
            "{error}"
        );
    }
}

#[test]
fn a_record_for_another_name_protocol_version_or_suite_is_refused() {
    let config = Config::server(identity(), &[ALPN, b"other"])
        .early_key_store(keys())
        .cipher_suite(CipherSuite::Aes256Gcm);
    let config = config.build().unwrap();
    for (name, alpn, version, setting) in [
        ("other.test", ALPN, V1, "server name"),
        (SERVER_NAME, b"other", V1, "application protocol"),
        (SERVER_NAME, ALPN, Version::V2, "wire format"),
        (SERVER_NAME, ALPN, V1, "cipher suite"),
    ] {
        let record = config.key_record(name, alpn, version).unwrap();
        let client = client(V1).cipher_suite(CipherSuite::Aes128Gcm);
        assert_eq!(refusal(client, &record), RecordError::Mismatch(setting));
    }
}

#[test]
fn an_expired_or_everlasting_or_invalid_key_is_refused() {
    let (key, now) = (keys().current().unwrap(), SystemTime::now());
    for expires in [now - secs(1), now + Duration::from_secs(9 * 24 * 3600)] {
        assert_eq!(
            refusal(client(V1), &signed(key.bytes(), expires)),
            RecordError::OutOfDate
        );
    }
    let mut bytes = key.bytes().to_vec();
    bytes[30] ^= 1;
    let error = refusal(client(V1), &signed(&bytes, key.expires()));
    assert_eq!(
        error,
        RecordError::BadKey("a point is not in its group".into())
    );
}

#[test]
fn a_server_that_prefers_another_protocol_refuses_the_early_data() {
    let client = Config::client(trust(), &[ALPN, b"new"]).early_key_client(Client::new());
    let server = Config::server(identity(), &[b"new", ALPN]).early_key_store(keys());
    let mut net = Net::new(client, server);
    assert_eq!(net.request(Some(&record(V1))), Outcome::Resent);
    assert_eq!(net.conn().application_proto(), b"new");
}

#[test]
fn made_up_names_cost_a_bounded_number_of_signatures_and_keep_no_real_one_out() {
    let config = server(keys()).build().unwrap();
    let issue = |name: &str| config.key_record(name, ALPN, V1).is_ok();
    assert_eq!(
        (0..300).filter(|n| issue(&format!("n{n}.test"))).count(),
        256
    );
    assert!(issue(SERVER_NAME));
}
