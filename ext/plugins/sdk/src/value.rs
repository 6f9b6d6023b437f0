//! The types that travel between a plugin and the host.
//!
//! Each is encoded as its variant of [`Value`] would be. Going round that large type makes a plugin
//! faster and smaller.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::quic::{Frame, Header, KPacketNumberSpace, PacketType, RcvInfo};
use crate::{Bytes, Error, Result, UnixInstant, Value};

mod sealed {
    pub trait Sealed {
        /// The numbers of the variants that hold it.
        const TAGS: &[u8];
        /// Room for its longest encoding.
        type Buffer: AsMut<[u8]>;
        fn buffer() -> Self::Buffer;
    }
}

/// A type that a [`Value`] can hold, or `Value` itself.
pub trait Datum: sealed::Sealed + Serialize + DeserializeOwned {}

macro_rules! data {
    ($($type:ty: $tags:expr, $len:literal;)*) => {$(
        impl sealed::Sealed for $type {
            const TAGS: &[u8] = &$tags;
            type Buffer = [u8; $len];

            #[inline]
            fn buffer() -> Self::Buffer {
                [0; $len]
            }
        }

        impl Datum for $type {}
    )*};
}

data! {
    bool: [0], 8;
    i32: [1], 8;
    i64: [2], 16;
    u32: [3], 8;
    u64: [4], 16;
    f32: [5], 8;
    f64: [6], 16;
    usize: [7], 16;
    Bytes: [8], 32;
    Duration: [9], 16;
    UnixInstant: [10], 16;
    SocketAddr: [11], 32;
    Header: [12, 0], 192;
    Frame: [12, 1], 128;
    RcvInfo: [12, 2], 48;
    KPacketNumberSpace: [12, 3], 8;
    PacketType: [12, 4], 8;
    Value: [], 192;
}

/// Gives `call` the encoding of `value`.
#[inline]
pub(crate) fn send<T: Datum>(value: &T, call: impl FnOnce(&[u8]) -> i64) -> Result {
    let mut buffer = T::buffer();
    let (tags, rest) = buffer.as_mut().split_at_mut(T::TAGS.len());
    tags.copy_from_slice(T::TAGS);
    let len = postcard::to_slice(value, rest)
        .map_err(|_| Error::Malformed)?
        .len();
    Error::check(call(&buffer.as_mut()[..T::TAGS.len() + len])).map(drop)
}

/// Decodes what `call` writes. The host refuses a longer value of another type.
#[inline]
pub(crate) fn receive<T: Datum>(call: impl FnOnce(&mut [u8]) -> i64) -> Result<T> {
    let mut buffer = T::buffer();
    Error::check(call(buffer.as_mut()))?;
    let rest = buffer.as_mut().strip_prefix(T::TAGS);
    (rest.and_then(|rest| postcard::from_bytes(rest).ok())).ok_or(Error::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quic::{ACKFrame, EcnCount, HeaderExt};

    #[track_caller]
    fn check<T: Datum + Copy + Into<Value>>(value: T) {
        let expected = postcard::to_allocvec(&value.into()).unwrap();
        send(&value, |bytes| -i64::from(bytes != expected)).unwrap();
        let received: Result<T> = receive(|out| {
            out[..expected.len()].copy_from_slice(&expected);
            0
        });
        assert_eq!(received.unwrap().into(), value.into());
    }

    #[test]
    fn the_longest_of_each_type_is_encoded_as_a_value_is() {
        let (most, addr) = (
            u64::MAX,
            "[ffff::ffff]:65535".parse::<SocketAddr>().unwrap(),
        );
        let bytes = Bytes {
            tag: most,
            max_read_len: most,
            max_write_len: most,
        };
        check(true);
        check(i32::MIN);
        check(i64::MIN);
        check(u32::MAX);
        check(most);
        check(1.5_f32);
        check(1.5_f64);
        check(usize::MAX);
        check(bytes);
        check(Duration::MAX);
        check(UnixInstant::at(most, u32::MAX));
        check(addr);
        check(RcvInfo {
            from: addr,
            to: addr,
        });
        check(KPacketNumberSpace::Handshake);
        check(PacketType::Short);
        check(Frame::ACK(ACKFrame {
            largest_acknowledged: most,
            ack_delay: most,
            ack_range_count: most,
            first_ack_range: most,
            ack_ranges: bytes,
            ecn_counts: Some(EcnCount {
                ect0_count: most,
                ect1_count: most,
                ectce_count: most,
            }),
        }));
        let header = Header {
            first: 0xff,
            version: Some(u32::MAX),
            destination_cid: bytes,
            source_cid: Some(bytes),
            supported_versions: Some(bytes),
            ext: Some(HeaderExt {
                packet_number: Some(most),
                packet_number_len: Some(4),
                token: Some(bytes),
                key_phase: Some(true),
            }),
        };
        check(header);
        check(Value::from(header));
        assert_eq!(receive::<u64>(|_| 0), Err(Error::Malformed));
    }
}
