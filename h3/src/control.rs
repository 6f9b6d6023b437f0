//! The parser of the peer's control stream (RFC 9114 section 6.2.1). It needs no transport.

use crate::config::Settings;
use crate::error::{ConnectionError, ErrorCode};
use crate::frame::{self, Header, read_varint};
use crate::priority::Priority;

/// The longest SETTINGS or PRIORITY_UPDATE payload that we wait for.
const MAX_PAYLOAD: u64 = 4096;

/// Why [`ControlParser::next`] returned.
#[derive(Debug, PartialEq)]
pub(crate) enum Control {
    /// The input is used up, but for the start of a frame that needs this many bytes, if known.
    Wait(usize),
    Settings(Settings),
    GoAway(u64),
    PriorityUpdate(u64, Priority),
}

#[derive(Debug, Default)]
pub(crate) struct ControlParser {
    has_settings: bool,
    skip: u64,
    goaway: Option<u64>,
    max_push_id: u64,
}

impl ControlParser {
    /// Takes frames off the input up to the first that the connection has to act on.
    pub fn next(&mut self, input: &mut &[u8], server: bool) -> Result<Control, ConnectionError> {
        loop {
            frame::skip(input, &mut self.skip);
            let Some(header) = Header::parse(input) else {
                return Ok(Control::Wait(0));
            };
            self.admit(header, server)?;
            if !frame::is_known(header.kind) {
                *input = &input[header.size..];
                self.skip = header.len;
                continue;
            }
            let size = header.size + header.len as usize;
            let Some(whole) = input.split_off(..size) else {
                return Ok(Control::Wait(size));
            };
            if let Some(control) = self.frame(header.kind, &whole[header.size..], server)? {
                return Ok(control);
            }
        }
    }

    /// The checks that need only the type and the length.
    fn admit(&self, Header { kind, len, .. }: Header, server: bool) -> Result<(), ConnectionError> {
        let (code, reason) = match kind {
            _ if !self.has_settings && kind != frame::SETTINGS => (
                ErrorCode::MISSING_SETTINGS,
                "the control stream does not begin with SETTINGS",
            ),
            frame::SETTINGS if self.has_settings => {
                (ErrorCode::FRAME_UNEXPECTED, "a second SETTINGS frame")
            }
            frame::MAX_PUSH_ID | frame::PRIORITY_UPDATE | frame::PUSH_PRIORITY_UPDATE
                if !server =>
            {
                (
                    ErrorCode::FRAME_UNEXPECTED,
                    "the server sent a frame that only clients may send",
                )
            }
            frame::SETTINGS | frame::PRIORITY_UPDATE | frame::PUSH_PRIORITY_UPDATE => match len {
                ..=MAX_PAYLOAD => return Ok(()),
                _ => (
                    ErrorCode::EXCESSIVE_LOAD,
                    "a control frame is over 4096 bytes",
                ),
            },
            frame::GOAWAY | frame::MAX_PUSH_ID | frame::CANCEL_PUSH => match len {
                ..=8 => return Ok(()),
                _ => (ErrorCode::FRAME_ERROR, "a frame is too long for its one ID"),
            },
            _ if frame::is_known(kind) => (
                ErrorCode::FRAME_UNEXPECTED,
                "a frame does not belong on the control stream",
            ),
            _ => return Ok(()),
        };
        Err(code.because(reason))
    }

    fn frame(
        &mut self,
        kind: u64,
        mut payload: &[u8],
        server: bool,
    ) -> Result<Option<Control>, ConnectionError> {
        if kind == frame::SETTINGS {
            self.has_settings = true;
            return Ok(Some(Control::Settings(Settings::decode(payload)?)));
        }
        let has_text = matches!(kind, frame::PRIORITY_UPDATE | frame::PUSH_PRIORITY_UPDATE);
        let id = read_varint(&mut payload)
            .filter(|_| has_text || payload.is_empty())
            .ok_or(ErrorCode::FRAME_ERROR.because("a frame's length does not fit its ID"))?;
        let bad_id = |reason| Err(ErrorCode::ID_ERROR.because(reason));
        match kind {
            frame::GOAWAY if !server && id % 4 != 0 => bad_id("GOAWAY names no request stream"),
            frame::GOAWAY => match self.goaway.replace(id) {
                Some(earlier) if id > earlier => bad_id("GOAWAY raises an earlier one's ID"),
                Some(earlier) if id == earlier => Ok(None),
                _ => Ok(Some(Control::GoAway(id))),
            },
            frame::MAX_PUSH_ID if id < self.max_push_id => bad_id("MAX_PUSH_ID was lowered"),
            frame::MAX_PUSH_ID => {
                self.max_push_id = id;
                Ok(None)
            }
            frame::PRIORITY_UPDATE if id % 4 != 0 => {
                bad_id("PRIORITY_UPDATE names no request stream")
            }
            frame::PRIORITY_UPDATE => match Priority::parse(payload) {
                Some(priority) => Ok(Some(Control::PriorityUpdate(id, priority))),
                None => Err(ErrorCode::GENERAL_PROTOCOL_ERROR.because("an unreadable priority")),
            },
            // We neither allow pushes nor promise any, so no push ID is valid.
            _ => bad_id("a frame names a push that was never promised"),
        }
    }
}
