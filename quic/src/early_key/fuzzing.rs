//! For fuzz targets. It takes any bytes, and panics only on a bug.

use super::KeyRecord;
use super::message::{Offer, decode_reply, encode_reply};

/// Reads `data` as each end's transport parameter. What is accepted must survive being written.
pub fn messages(data: &[u8]) {
    if let Ok(Some((offer, ciphertext))) = Offer::decode(data) {
        assert_eq!(offer.encode(ciphertext), data);
    }
    if let Ok((verdict, record)) = decode_reply(data) {
        assert_eq!(encode_reply(verdict, record), data);
        if let Ok(record) = KeyRecord::with_chain(record, &[vec![1]]) {
            assert_eq!(KeyRecord::from_bytes(&record.to_bytes()), Ok(record));
        }
    }
}
