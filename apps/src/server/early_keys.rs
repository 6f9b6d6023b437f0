//! The keys of `--fs0rtt`, and the lines that tell of them.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use revquic_fs0rtt::{Options, Server};

use super::args::EarlyKeyArgs;
use super::warn;
use crate::failure::{Exit, Failure};

const MAX_UNPRINTED: usize = 64;

pub(super) fn start(args: &EarlyKeyArgs) -> Result<Arc<Server>, Failure> {
    // A stuck reader of standard error must not keep an old key from being erased.
    let (notices, unprinted) = sync_channel(MAX_UNPRINTED);
    let print = move || {
        for notice in unprinted {
            warn(format_args!("fs0rtt: {notice}"));
        }
    };
    thread::Builder::new()
        .spawn(print)
        .map_err(|error| Exit::Other.because(format!("cannot start: {error}")))?;
    let mut options = Options::default()
        .capacity(args.fs0rtt_capacity)
        .lifetime(args.fs0rtt_lifetime)
        .on_notice(move |notice| drop(notices.try_send(notice)));
    if let Some(per_second) = args.fs0rtt_budget {
        options = options.budget(per_second);
    }
    Server::start(options).map_err(|error| Exit::Usage.because(format!("--fs0rtt: {error}")))
}
