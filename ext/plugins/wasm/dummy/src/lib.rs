//! Sends an empty frame once a round trip, and turns the padding plugin off or on with every
//! fourth that it receives.

use revquic_plugin_sdk::quic::FrameSendOrder;
use revquic_plugin_sdk::{Error, Host, Result, extension_frame, routines, varint_len};

/// Both the frame type and the transport parameter.
const DUMMY: u64 = 0x3d00;
const SET_PADDING: u64 = 0x10;

#[derive(Default)]
struct Dummy {
    is_in_flight: bool,
    received: u64,
}

routines!(Dummy:
    init, write_transport_parameter_3d00, decode_transport_parameter_3d00,
    should_send_frame_3d00, prepare_frame_3d00, wire_len_3d00, write_frame_3d00,
    on_frame_reserved_3d00, notify_frame_3d00, parse_frame_3d00, process_frame_3d00, log_frame_3d00,
);

impl Dummy {
    fn init(&mut self, host: &mut Host) -> Result {
        host.register_parameter(DUMMY)?;
        host.register_frame(DUMMY, FrameSendOrder::AfterACK)
    }

    fn write_transport_parameter_3d00(&mut self, host: &mut Host) -> Result {
        host.write_parameter(host.input(0)?, DUMMY, &[])
    }

    fn decode_transport_parameter_3d00(&mut self, host: &mut Host) -> Result {
        host.enable();
        Ok(())
    }

    fn should_send_frame_3d00(&mut self, host: &mut Host) -> Result {
        host.output(!self.is_in_flight)
    }

    fn prepare_frame_3d00(&mut self, host: &mut Host) -> Result {
        host.output(extension_frame(DUMMY, 0))
    }

    fn wire_len_3d00(&mut self, host: &mut Host) -> Result {
        host.output(varint_len(DUMMY))
    }

    fn write_frame_3d00(&mut self, host: &mut Host) -> Result {
        host.write_varints(host.input(1)?, &[DUMMY])
    }

    fn on_frame_reserved_3d00(&mut self, _: &mut Host) -> Result {
        self.is_in_flight = true;
        Ok(())
    }

    fn notify_frame_3d00(&mut self, _: &mut Host) -> Result {
        self.is_in_flight = false;
        Ok(())
    }

    fn parse_frame_3d00(&mut self, host: &mut Host) -> Result {
        host.output(extension_frame(DUMMY, 0))
    }

    fn process_frame_3d00(&mut self, host: &mut Host) -> Result {
        self.received += 1;
        if !self.received.is_multiple_of(4) {
            return Ok(());
        }
        match host.call(SET_PADDING, &[self.received.is_multiple_of(8).into()]) {
            // The padding plugin is optional.
            Ok(_) | Err(Error::Absent) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn log_frame_3d00(&mut self, host: &mut Host) -> Result {
        host.write(host.input(1)?, b"DUMMY")
    }
}
