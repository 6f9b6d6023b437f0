//! Writes a line of JSON for each ACK frame of a 1-RTT packet, sent or received, to `acks.jsonl`.

use revquic_plugin_sdk::quic::{Frame, KPacketNumberSpace};
use revquic_plugin_sdk::{Error, File, Host, Result, routines};

/// About 4 MB, so that one connection cannot use up the quota of all.
const MAX_LINES: u32 = 50_000;

#[derive(Default)]
struct AckLogger {
    file: Option<File>,
    has_begun: bool,
    lines: u32,
}

routines!(AckLogger: init, after_process_frame_2, after_on_frame_reserved_2);

impl AckLogger {
    fn init(&mut self, host: &mut Host) -> Result {
        host.enable();
        Ok(())
    }

    fn after_process_frame_2(&mut self, host: &mut Host) -> Result {
        // Anyone can forge an Initial packet.
        match host.input(3)? {
            KPacketNumberSpace::ApplicationData => self.log(host, "received"),
            _ => Ok(()),
        }
    }

    fn after_on_frame_reserved_2(&mut self, host: &mut Host) -> Result {
        self.log(host, "sent")
    }

    fn log(&mut self, host: &mut Host, event: &str) -> Result {
        // Not in `init`, so that a lone forged packet leaves no file.
        if !std::mem::replace(&mut self.has_begun, true) {
            self.file = host.create_file("acks.jsonl").ok();
        }
        let (Some(file), Frame::ACK(ack)) = (&mut self.file, host.input(0)?) else {
            return Err(Error::Absent);
        };
        if self.lines == MAX_LINES {
            return Ok(());
        }
        self.lines += 1;
        let now = host.now()?;
        let line = format!(
            r#"{{"time":{}.{:06},"event":"{event}","largest":{},"delay":{},"ranges":{}}}"#,
            now.secs(),
            now.subsec_nanos() / 1000,
            ack.largest_acknowledged,
            ack.ack_delay,
            ack.ack_range_count + 1,
        );
        // Past the quota the log ends, and the connection goes on.
        (file.write((line + "\n").as_bytes())).inspect_err(|_| self.file = None)
    }
}
