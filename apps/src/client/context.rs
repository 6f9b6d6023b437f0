//! What all connections and transfers of a run share.

use revquic::AppRecvBufMap;

use super::args::Args;
use super::plan::Plan;
use super::report::Report;
use super::stats::Stats;
use super::stdout::Stdout;
use super::transfer::Transfer;
use crate::chunks::ChunkPool;
use crate::failure::Failure;
use crate::net::EventLoop;

pub(super) struct Context<'a> {
    pub args: &'a Args,
    pub plan: &'a Plan,
    pub report: &'a mut Report,
    pub stats: &'a mut Stats,
    pub net: EventLoop,
    pub bufs: AppRecvBufMap,
    pub pool: ChunkPool,
    pub stdout: Stdout,
    /// Transfers whose request is yet to be queued for its origin, for the first time or again.
    pub unsent: Vec<Transfer<'a>>,
    pub now: std::time::Instant,
}

impl<'a> Context<'a> {
    pub(super) fn end(&mut self, transfer: Transfer<'a>, outcome: Result<(), Failure>) {
        transfer.end(outcome.is_ok(), self);
        if let Err(failure) = outcome {
            self.report.fail(failure);
        }
    }

    pub(super) fn retry(&mut self, mut transfer: Transfer<'a>, why: impl std::fmt::Display) {
        match transfer.retry(why, self) {
            Ok(()) => self.unsent.push(transfer),
            failed => self.end(transfer, failed),
        }
    }
}
