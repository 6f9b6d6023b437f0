//! The two routines for transport parameters.

use octets::Octets;
use revquic::TransportCode;
use revquic::extension::{Error, Parameters};

use super::call::{Call, Cx};
use crate::load::routine::{Op, Routine};
use crate::permission::Permissions;

const MAX_PARAMETER_BYTES: usize = 1024;
const STATELESS_RESET_TOKEN: u64 = 0x02;
/// It holds a reset token as well.
const PREFERRED_ADDRESS: u64 = 0x0d;

pub(super) fn write(cx: &mut Cx<'_>, out: &mut Parameters) -> Result<(), Error> {
    for (id, _) in cx.data().parameters.clone() {
        cx.data_mut().forget_values();
        let bytes = cx.data_mut().buffers.writable(MAX_PARAMETER_BYTES);
        let call = Call::new(cx, Op(Routine::WriteParameter, id), &[bytes.into()]);
        let code = call.run(cx)?;
        call.require_success(cx, code, TransportCode::INTERNAL_ERROR)?;
        let mut written = Octets::with_slice(cx.data().buffers.written(bytes));
        if written.cap() == 0 {
            continue;
        }
        match (written.get_varint(), written.get_bytes_with_varint_length()) {
            (Ok(found), Ok(value)) if found == id && written.cap() == 0 => {
                (out.put(id, value.buf())).map_err(|error| call.fault(cx, error))?;
            }
            _ => {
                return Err(call.fault(cx, "it did not write its ID, a length and that many bytes"));
            }
        }
    }
    Ok(())
}

pub(super) fn decode(cx: &mut Cx<'_>, id: u64, value: &[u8]) -> Result<(), Error> {
    let needs = match id {
        STATELESS_RESET_TOKEN | PREFERRED_ADDRESS => Permissions::KEYS,
        _ => Permissions::NONE,
    };
    let bytes = cx.data_mut().buffers.readable(value, needs);
    let call = Call::new(cx, Op(Routine::DecodeParameter, id), &[bytes.into()]);
    let code = call.run(cx)?;
    call.require_success(cx, code, TransportCode::TRANSPORT_PARAMETER_ERROR)
}
