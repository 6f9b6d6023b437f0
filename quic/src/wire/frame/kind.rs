//! Frame types.

use crate::base::error::{Fault, TransportCode};
use crate::wire::order::{Order, Reader, varint_len};

/// The first of the eight STREAM types.
pub(crate) const STREAM: u64 = 0x08;
/// Private and unregistered. In VReverso it carries, behind a length, a frame of an extension as
/// standard QUIC lays it out.
pub(crate) const ENVELOPE: u64 = 0x2f7e;
/// Its type, and a length of up to two bytes.
pub(crate) const ENVELOPE_OVERHEAD: usize = 4;

/// Whether [`Frame`](super::Frame) has this type.
#[inline]
pub(crate) fn is_known(kind: u64) -> bool {
    matches!(kind, 0x00..=0x1f | 0x30 | 0x31 | 0xaf)
}

/// The type under which an extension watches this one.
#[inline]
pub(crate) fn watched_as(kind: u64) -> u64 {
    if kind & !7 == STREAM { STREAM } else { kind }
}

#[inline(always)]
pub(super) fn read<O: Order>(r: &mut Reader<'_, O>) -> Result<u64, Fault> {
    let before = r.rest().len();
    let Some(kind) = r.varint() else {
        return Err(Fault::new(
            TransportCode::FRAME_ENCODING_ERROR,
            "truncated frame type",
        ));
    };
    if before - r.rest().len() != varint_len(kind) {
        return Err(Fault::violation("frame type not in its shortest encoding"));
    }
    Ok(kind)
}

/// The type of the next frame.
#[inline]
pub(crate) fn peek_kind<O: Order>(mut r: Reader<'_, O>) -> Result<u64, Fault> {
    read(&mut r)
}

#[cold]
pub(crate) fn unknown_frame(kind: u64) -> Fault {
    Fault::new(
        TransportCode::FRAME_ENCODING_ERROR,
        format!("unknown or malformed frame of type {kind:#x}"),
    )
}
