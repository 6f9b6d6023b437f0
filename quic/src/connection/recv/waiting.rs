//! Packets whose keys have come from elsewhere than another packet.

use std::time::Instant;

use super::Arrival;
use crate::base::addr::RecvInfo;
use crate::buffer::map::AppRecvBufMap;
use crate::buffer::recv::Saved;
use crate::connection::Connection;

impl Connection {
    /// Opens the packets that were waiting for their keys.
    pub(in crate::connection) fn recv_waiting(&mut self, bufs: &mut AppRecvBufMap, now: Instant) {
        self.after_handshake_packet(&mut Arrival {
            info: RecvInfo::new(self.path()),
            now,
            on_active_path: true,
            bufs,
            saved: &mut Saved::default(),
            streak: None,
        });
    }
}
