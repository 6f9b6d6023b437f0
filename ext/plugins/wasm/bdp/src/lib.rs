//! Lets a server skip most of slow start on a path that it has measured before.
//!
//! The server sends what the path carried in a BDP frame, signed together with the client's
//! address. The client keeps the frame, and returns it on its next connection.

use std::time::Duration;

use revquic_plugin_sdk::quic::KPacketNumberSpace::ApplicationData;
use revquic_plugin_sdk::quic::{ConnectionField, FrameSendOrder, RecoveryField};
use revquic_plugin_sdk::{Host, Result, UnixInstant, extension_frame, routines, varint_len};

/// Both the frame type and the transport parameter.
const BDP: u64 = 0x3bd9;
const LIFETIME_SECS: u64 = 3600;
/// Slow start gets this far in a few round trips.
const SMALLEST_WORTH_SAVING: u64 = 64 << 10;
const SHORTEST_SAMPLE: Duration = Duration::from_millis(5);

/// The fields of a frame, each of eight bytes: the bytes carried in a round trip, that round trip
/// in microseconds, the UNIX time of expiry, and two words of signature.
type Record = [u64; 5];

#[derive(Clone, Copy)]
struct Mark {
    at: UnixInstant,
    largest_acked: u64,
    in_flight: u64,
}

#[derive(Default)]
struct Bdp {
    is_server: bool,
    outgoing: Record,
    is_due: bool,
    /// The frame between `parse_frame` and `process_frame`.
    incoming: Record,
    /// The start of the server's current measurement.
    mark: Option<Mark>,
    /// The best that the client has kept of this connection's.
    kept: u64,
    has_resumed: bool,
}

routines!(Bdp:
    init, write_transport_parameter_3bd9, decode_transport_parameter_3bd9,
    should_send_frame_3bd9, prepare_frame_3bd9, wire_len_3bd9, write_frame_3bd9,
    on_frame_reserved_3bd9, notify_frame_3bd9, parse_frame_3bd9, process_frame_3bd9, log_frame_3bd9,
);

impl Bdp {
    fn init(&mut self, host: &mut Host) -> Result {
        self.is_server = host.connection(ConnectionField::IsServer)?;
        host.register_parameter(BDP)?;
        host.register_frame(BDP, FrameSendOrder::AfterACK)
    }

    fn write_transport_parameter_3bd9(&mut self, host: &mut Host) -> Result {
        host.write_parameter(host.input(0)?, BDP, &[])
    }

    fn decode_transport_parameter_3bd9(&mut self, host: &mut Host) -> Result {
        if !self.is_server
            && let Ok(record) = host.recall()
        {
            (self.outgoing, self.is_due) = (record, true);
        }
        host.enable();
        Ok(())
    }

    fn should_send_frame_3bd9(&mut self, host: &mut Host) -> Result {
        if self.is_server {
            self.measure(host)?;
        }
        host.output(self.is_due)
    }

    /// The window itself overstates the path, by what waits in a queue or is lost.
    fn measure(&mut self, host: &mut Host) -> Result {
        let now = host.now()?;
        let min_rtt: Duration = host.recovery(RecoveryField::MinRtt)?;
        let elapsed = self.mark.map(|mark| now.saturating_duration_since(mark.at));
        if elapsed.is_some_and(|elapsed| elapsed < min_rtt.max(SHORTEST_SAMPLE)) {
            return Ok(());
        }
        let acked: Option<u64> =
            host.recovery(RecoveryField::LargestAckedPacket(ApplicationData))?;
        let next = Mark {
            at: now,
            largest_acked: acked.unwrap_or(0),
            in_flight: host.recovery(RecoveryField::BytesInFlight)?,
        };
        let (Some(mark), Some(elapsed)) = (self.mark.replace(next), elapsed) else {
            return Ok(());
        };
        let packet: u64 = host.recovery(RecoveryField::MaxDatagramSize)?;
        let latest_rtt: Duration = host.recovery(RecoveryField::LatestRtt)?;
        let passed = ((next.largest_acked - mark.largest_acked) * packet).min(mark.in_flight);
        let bytes = (passed as f64 * min_rtt.div_duration_f64(elapsed.max(latest_rtt))) as u64;
        if bytes >= SMALLEST_WORTH_SAVING.max(self.outgoing[0] / 8 * 9) {
            let fields = [
                bytes,
                min_rtt.as_micros() as u64,
                now.secs() + LIFETIME_SECS,
            ];
            let [high, low] = host.sign(&fields)?;
            (self.outgoing, self.is_due) = ([fields[0], fields[1], fields[2], high, low], true);
        }
        Ok(())
    }

    fn prepare_frame_3bd9(&mut self, host: &mut Host) -> Result {
        host.output(extension_frame(BDP, self.outgoing[0]))
    }

    fn wire_len_3bd9(&mut self, host: &mut Host) -> Result {
        host.output(varint_len(BDP) + size_of::<Record>())
    }

    fn write_frame_3bd9(&mut self, host: &mut Host) -> Result {
        let out = host.input(1)?;
        host.write_varints(out, &[BDP])?;
        host.write(out, self.outgoing.map(u64::to_be_bytes).as_flattened())
    }

    fn on_frame_reserved_3bd9(&mut self, _: &mut Host) -> Result {
        self.is_due = false;
        Ok(())
    }

    fn notify_frame_3bd9(&mut self, host: &mut Host) -> Result {
        self.is_due |= host.input::<bool>(1)? && host.frame_tag()? == self.outgoing[0];
        Ok(())
    }

    fn parse_frame_3bd9(&mut self, host: &mut Host) -> Result {
        let mut words = [[0; 8]; 5];
        host.read(host.input(0)?, words.as_flattened_mut())?;
        self.incoming = words.map(u64::from_be_bytes);
        host.output(extension_frame(BDP, self.incoming[0]))
    }

    /// A record that cannot be kept or used only means a slow start.
    fn process_frame_3bd9(&mut self, host: &mut Host) -> Result {
        if self.is_server {
            if !std::mem::replace(&mut self.has_resumed, true) {
                let _ = self.resume(host);
            }
        } else if self.incoming[0] - self.incoming[0] / 16 > self.kept {
            // Each must be clearly larger, so a server cannot make us write without end.
            self.kept = self.incoming[0].max(SMALLEST_WORTH_SAVING);
            let _ = host.remember(&self.incoming);
        }
        Ok(())
    }

    fn resume(&mut self, host: &mut Host) -> Result {
        let [bytes, rtt_micros, expiry, high, low] = self.incoming;
        let [true_high, true_low] = host.sign(&[bytes, rtt_micros, expiry])?;
        if (high ^ true_high) | (low ^ true_low) != 0 || host.now()?.secs() > expiry {
            return Ok(());
        }
        let (then, now) = (
            Duration::from_micros(rtt_micros),
            host.recovery(RecoveryField::MinRtt)?,
        );
        let congested: Option<UnixInstant> =
            host.recovery(RecoveryField::CongestionRecoveryStartTime)?;
        let window: u64 = host.recovery(RecoveryField::CongestionWindow)?;
        if (then / 2..then * 2).contains(&now) && congested.is_none() && bytes > window {
            // On a shorter round trip the same rate needs less.
            let share = now.div_duration_f64(then).min(1.0);
            host.set_recovery(
                RecoveryField::CongestionWindow,
                (bytes as f64 * share) as usize,
            )?;
        }
        Ok(())
    }

    fn log_frame_3bd9(&mut self, host: &mut Host) -> Result {
        let text = format!("BDP of {} bytes", host.frame_tag()?);
        host.write(host.input(1)?, text.as_bytes())
    }
}
