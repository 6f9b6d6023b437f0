//! A queue of the FPGA offload device, as one more source of packets.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Instant;

use mio::Interest;
use revquic::{AppRecvBufMap, Config};
use revquic_fpga::{MappedRing, Offload};

use super::{EventLoop, Quic};

#[derive(Debug, Default)]
pub(super) struct Queue {
    device: Option<Offload<MappedRing>>,
    /// The device reports new packets only after it was found empty.
    has_more: bool,
    failure: Option<io::Error>,
}

impl Queue {
    pub(super) fn has_more(&self) -> bool {
        self.has_more
    }

    /// Asks the device on every turn, so that busy sockets cannot hide it.
    pub(super) fn receive(&mut self, quic: &mut impl Quic, bufs: &mut AppRecvBufMap) {
        let Some(device) = &mut self.device else {
            return;
        };
        let now = Instant::now();
        let received = device.receive(|opened, path| quic.recv_opened(path, opened, bufs, now));
        self.has_more = received.as_ref().is_ok_and(|&count| count > 0);
        if let Err(error) = received {
            (self.device, self.failure) = (None, Some(error));
        }
    }
}

impl EventLoop {
    /// Takes a queue of the offload device at `path`, for the connections that are made from
    /// [`offloaded`](Self::offloaded) configurations. Their receive keys leave the process.
    pub fn open_offload(&mut self, path: &Path) -> io::Result<()> {
        let device = Offload::open(path)?;
        self.watch(device.as_fd(), Interest::READABLE)?;
        self.offload.device = Some(device);
        Ok(())
    }

    /// `config`, with this loop's offload device if it has one.
    pub fn offloaded(&self, config: &Config) -> Config {
        match &self.offload.device {
            Some(device) => config.with_offload(device.backend()),
            None => config.clone(),
        }
    }

    /// Takes the error with which the offload device failed. Connections go on in software.
    pub fn take_offload_failure(&mut self) -> Option<io::Error> {
        self.offload.failure.take()
    }
}
