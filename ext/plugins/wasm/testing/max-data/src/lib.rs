//! Sends and receives MAX_DATA in place of the transport, with the seven routines of the paper's
//! table III, and has the table's other calls too.

use revquic_plugin_sdk::quic::{ConnectionField, Frame, FrameSendOrder, MaxDataFrame};
use revquic_plugin_sdk::{Error, Host, Result, routines, varint_len};

#[derive(Default)]
struct MaxData {
    limit: u64,
    unsent: u64,
    operands: (i64, i64),
}

routines!(MaxData:
    init, plugin_control_1, plugin_control_2, plugin_control_3, plugin_control_4, plugin_control_5,
    should_send_frame_10, prepare_frame_10, wire_len_10, write_frame_10, on_frame_reserved_10,
    parse_frame_10, process_frame_10,
);

fn frame(maximum_data: u64) -> Frame {
    Frame::MaxData(MaxDataFrame { maximum_data })
}

fn limit(host: &Host) -> Result<u64> {
    match host.input(0)? {
        Frame::MaxData(frame) => Ok(frame.maximum_data),
        _ => Err(Error::Malformed),
    }
}

fn arithmetic(host: &mut Host, (a, b): (i64, i64)) -> Result {
    [a + b, a - b, a * b, a / b]
        .into_iter()
        .try_for_each(|result| host.output(result))
}

impl MaxData {
    fn init(&mut self, host: &mut Host) -> Result {
        host.register_frame(0x10, FrameSendOrder::AfterACK)?;
        host.enable();
        Ok(())
    }

    /// Takes a limit, and how many frames to send with it.
    fn plugin_control_1(&mut self, host: &mut Host) -> Result {
        (self.limit, self.unsent) = (host.input(0)?, host.input(1)?);
        Ok(())
    }

    fn plugin_control_2(&mut self, _: &mut Host) -> Result {
        Ok(())
    }

    fn plugin_control_3(&mut self, _: &mut Host) -> Result {
        self.operands = (12, 3);
        Ok(())
    }

    fn plugin_control_4(&mut self, host: &mut Host) -> Result {
        arithmetic(host, self.operands)
    }

    fn plugin_control_5(&mut self, host: &mut Host) -> Result {
        arithmetic(host, (host.input(0)?, host.input(1)?))
    }

    fn should_send_frame_10(&mut self, host: &mut Host) -> Result {
        host.output(self.unsent > 0)
    }

    fn prepare_frame_10(&mut self, host: &mut Host) -> Result {
        host.output(frame(self.limit))
    }

    fn wire_len_10(&mut self, host: &mut Host) -> Result {
        host.output(1 + varint_len(limit(host)?))
    }

    fn write_frame_10(&mut self, host: &mut Host) -> Result {
        host.write_varints(host.input(1)?, &[0x10, limit(host)?])
    }

    fn on_frame_reserved_10(&mut self, _: &mut Host) -> Result {
        self.unsent -= 1;
        Ok(())
    }

    fn parse_frame_10(&mut self, host: &mut Host) -> Result {
        let limit = host.read_varint(host.input(0)?)?;
        host.output(frame(limit))
    }

    fn process_frame_10(&mut self, host: &mut Host) -> Result {
        let limit = limit(host)?.max(host.connection(ConnectionField::MaxTxData)?);
        host.set_connection(ConnectionField::MaxTxData, limit)
    }
}
