//! Lets the application measure the path with a PATH_CHALLENGE, which any peer answers.

use std::time::Duration;

use revquic_plugin_sdk::quic::{Frame, FrameSendOrder, PathChallengeFrame};
use revquic_plugin_sdk::{Error, Host, Result, UnixInstant, routines};

const PATH_CHALLENGE: u8 = 0x1a;

#[derive(Default)]
struct Probe {
    is_due: bool,
    /// The challenge that awaits its answer, and when it left.
    sent: Option<(u64, UnixInstant)>,
    latency: Option<Duration>,
}

routines!(Probe:
    init, plugin_control_20, plugin_control_21, after_process_frame_1b,
    should_send_frame_1a, prepare_frame_1a, wire_len_1a, write_frame_1a, on_frame_reserved_1a,
    notify_frame_1a,
);

fn data(host: &Host) -> Result<u64> {
    match host.input(0)? {
        Frame::PathChallenge(frame) => Ok(frame.data),
        Frame::PathResponse(frame) => Ok(frame.data),
        _ => Err(Error::Malformed),
    }
}

impl Probe {
    fn init(&mut self, host: &mut Host) -> Result {
        host.register_frame(PATH_CHALLENGE.into(), FrameSendOrder::AfterACK)?;
        host.enable();
        Ok(())
    }

    /// Starts a measurement.
    fn plugin_control_20(&mut self, _: &mut Host) -> Result {
        (self.is_due, self.sent, self.latency) = (true, None, None);
        Ok(())
    }

    /// Outputs its result, once there is one.
    fn plugin_control_21(&mut self, host: &mut Host) -> Result {
        self.latency.map_or(Ok(()), |latency| host.output(latency))
    }

    fn should_send_frame_1a(&mut self, host: &mut Host) -> Result {
        host.output(self.is_due)
    }

    fn prepare_frame_1a(&mut self, host: &mut Host) -> Result {
        let data = host.random().unwrap_or(host.now()?.subsec_nanos().into());
        host.output(Frame::PathChallenge(PathChallengeFrame { data }))
    }

    fn wire_len_1a(&mut self, host: &mut Host) -> Result {
        host.output(9_usize)
    }

    fn write_frame_1a(&mut self, host: &mut Host) -> Result {
        let out = host.input(1)?;
        host.write(out, &[PATH_CHALLENGE])?;
        host.write(out, &data(host)?.to_be_bytes())
    }

    fn on_frame_reserved_1a(&mut self, host: &mut Host) -> Result {
        (self.is_due, self.sent) = (false, Some((data(host)?, host.now()?)));
        Ok(())
    }

    fn notify_frame_1a(&mut self, host: &mut Host) -> Result {
        let (data, is_lost) = (data(host)?, host.input::<bool>(1)?);
        self.is_due |= is_lost && self.sent.is_some_and(|sent| sent.0 == data);
        Ok(())
    }

    /// A hook, so that the transport still gets the answers to its own challenges.
    fn after_process_frame_1b(&mut self, host: &mut Host) -> Result {
        let data = data(host)?;
        if let Some((_, at)) = self.sent.take_if(|sent| sent.0 == data) {
            (self.is_due, self.latency) = (false, Some(host.now()?.saturating_duration_since(at)));
        }
        Ok(())
    }
}
