//! Routines, as the names of a module's exports give them.

use std::fmt;

use revquic::extension::is_built_in_frame;
use wasmtime::ModuleExport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Routine {
    Init,
    Timeout,
    Control,
    WriteParameter,
    DecodeParameter,
    ShouldSend,
    Prepare,
    WireLen,
    Write,
    Reserved,
    Notify,
    Parse,
    Process,
    Log,
}

const NAMES: [(Routine, &str); 14] = [
    (Routine::Init, "init"),
    (Routine::Timeout, "on_plugin_timeout"),
    (Routine::Control, "plugin_control"),
    (Routine::WriteParameter, "write_transport_parameter"),
    (Routine::DecodeParameter, "decode_transport_parameter"),
    (Routine::ShouldSend, "should_send_frame"),
    (Routine::Prepare, "prepare_frame"),
    (Routine::WireLen, "wire_len"),
    (Routine::Write, "write_frame"),
    (Routine::Reserved, "on_frame_reserved"),
    (Routine::Notify, "notify_frame"),
    (Routine::Parse, "parse_frame"),
    (Routine::Process, "process_frame"),
    (Routine::Log, "log_frame"),
];

impl Routine {
    pub(crate) fn is_for_frames(self) -> bool {
        self >= Self::ShouldSend
    }

    pub(crate) fn is_for_sending(self) -> bool {
        (Self::ShouldSend..=Self::Notify).contains(&self)
    }

    pub(crate) fn is_for_parameters(self) -> bool {
        matches!(self, Self::WriteParameter | Self::DecodeParameter)
    }

    /// Whether it runs before its plugin is enabled.
    pub(crate) fn is_always_on(self) -> bool {
        self == Self::Init || self.is_for_parameters()
    }
}

/// A routine for one frame type, parameter, timer or control call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Op(pub(crate) Routine, pub(crate) u64);

impl Op {
    /// What defining it lays claim to, so that no other plugin of the connection may.
    pub(crate) fn claim(self) -> Option<String> {
        let Self(routine, id) = self;
        Some(match routine {
            Routine::Init | Routine::Timeout => return None,
            Routine::Control => format!("control call {id:#x}"),
            Routine::Log => format!("the logging of frame {id:#x}"),
            _ if routine.is_for_parameters() => format!("transport parameter {id:#x}"),
            _ if !is_built_in_frame(id) => format!("frame {id:#x}"),
            _ if routine.is_for_sending() => format!("the sending of frame {id:#x}"),
            _ => format!("the receiving of frame {id:#x}"),
        })
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[self.0 as usize].1)?;
        match self.0 {
            Routine::Init => Ok(()),
            _ => write!(f, "_{:x}", self.1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Anchor {
    Before,
    Define,
    After,
}

#[derive(Clone)]
pub(crate) struct Export {
    pub(crate) op: Op,
    pub(crate) anchor: Anchor,
    pub(crate) index: ModuleExport,
}

/// `None` is a name that has nothing to do with a routine.
pub(super) fn parse(name: &str) -> Result<Option<(Op, Anchor)>, &'static str> {
    let (anchor, name) = match name.split_once('_') {
        Some(("pre" | "before", rest)) => (Anchor::Before, rest),
        Some(("post" | "after", rest)) => (Anchor::After, rest),
        _ => (Anchor::Define, name),
    };
    match name {
        "init" => return Ok(Some((Op(Routine::Init, 0), anchor))),
        "update_rtt" => return Err("is a routine that this host does not have"),
        _ => {}
    }
    for &(routine, stem) in &NAMES[1..] {
        if let Some(rest) = name.strip_prefix(stem) {
            let digits = rest.rsplit_once('_').map(|(_, digits)| digits);
            let id = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
            let id = id.ok_or("does not end in a hexadecimal number")?;
            return Ok(Some((Op(routine, id), anchor)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_with_each_anchor() {
        for (routine, _) in NAMES {
            let op = Op(routine, if routine == Routine::Init { 0 } else { 0xaf });
            for (prefix, anchor) in [
                ("", Anchor::Define),
                ("pre_", Anchor::Before),
                ("before_", Anchor::Before),
                ("post_", Anchor::After),
                ("after_", Anchor::After),
            ] {
                assert_eq!(parse(&format!("{prefix}{op}")), Ok(Some((op, anchor))));
            }
        }
    }

    #[test]
    fn odd_names_are_ignored_or_refused() {
        for name in ["", "_", "memory", "initial", "pre_", &"é".repeat(100)] {
            assert_eq!(parse(name), Ok(None), "{name}");
        }
        for name in [
            "wire_len",
            "wire_len_",
            "parse_frame_xy",
            "log_frame_10000000000000000",
        ] {
            assert!(parse(name).is_err(), "{name}");
        }
    }
}
