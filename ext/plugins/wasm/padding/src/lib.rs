//! Hides sizes and timing: pads each packet to the MTU, and pauses at random after it.
//!
//! It adds no frame type, so the peer does not need it.

use std::time::Duration;

use revquic_plugin_sdk::quic::FrameSendOrder::{End, First};
use revquic_plugin_sdk::quic::{Frame, PaddingFrame};
use revquic_plugin_sdk::{Error, Host, Result, routines};

const PADDING: u64 = 0x00;
/// Never sent. Being asked for it first is the chance to hold a packet back.
const GATE: u64 = 0x3a7e;
const LONGEST_PAUSE_MICROS: u64 = 2_000;

#[derive(Default)]
struct Padding {
    is_off: bool,
    is_pausing: bool,
}

routines!(Padding:
    init, plugin_control_10, on_plugin_timeout_0,
    should_send_frame_3a7e, prepare_frame_3a7e,
    should_send_frame_0, prepare_frame_0, wire_len_0, write_frame_0,
);

fn length(host: &Host) -> Result<usize> {
    match host.input(0)? {
        Frame::Padding(padding) => Ok(padding.length as usize),
        _ => Err(Error::Malformed),
    }
}

impl Padding {
    fn init(&mut self, host: &mut Host) -> Result {
        host.register_frame(GATE, First)?;
        host.register_frame(PADDING, End)?;
        host.enable();
        Ok(())
    }

    /// Takes whether to pad and pause.
    fn plugin_control_10(&mut self, host: &mut Host) -> Result {
        self.is_off = !host.input::<bool>(0)?;
        Ok(())
    }

    fn on_plugin_timeout_0(&mut self, _: &mut Host) -> Result {
        self.is_pausing = false;
        Ok(())
    }

    fn should_send_frame_3a7e(&mut self, host: &mut Host) -> Result {
        host.output(self.is_pausing)
    }

    fn prepare_frame_3a7e(&mut self, _: &mut Host) -> Result {
        Err(Error::Suspend)
    }

    /// A packet is about to leave, even if it has no room left.
    fn should_send_frame_0(&mut self, host: &mut Host) -> Result {
        if !self.is_off {
            let now = host.now()?;
            // Another host has no random numbers, and then the clock's noise has to do.
            let random = host.random().unwrap_or(now.subsec_nanos().into());
            let pause = Duration::from_micros(random % LONGEST_PAUSE_MICROS);
            host.set_timer(now + pause, 0, 0)?;
            self.is_pausing = true;
        }
        host.output(!self.is_off && host.input::<usize>(3)? > 0)
    }

    fn prepare_frame_0(&mut self, host: &mut Host) -> Result {
        let length = host.input::<usize>(1)? as u64;
        host.output(Frame::Padding(PaddingFrame { length }))
    }

    fn wire_len_0(&mut self, host: &mut Host) -> Result {
        host.output(length(host)?)
    }

    fn write_frame_0(&mut self, host: &mut Host) -> Result {
        host.write(host.input(1)?, &vec![0; length(host)?])
    }
}
