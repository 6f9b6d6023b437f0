//! What the encoder knows of the decoder's progress (RFC 9204 sections 2.1 and 4.4).

use std::collections::VecDeque;
use std::ops::Range;

use super::primitive::{Fault, read_int};

/// While this many sections are unacknowledged, new ones do without the dynamic table.
const MAX_UNACKNOWLEDGED: usize = 512;

#[derive(Debug)]
struct Section {
    stream: u64,
    oldest_reference: u64,
    required: u64,
}

#[derive(Debug, Default)]
pub(super) struct Acks {
    /// By stream, and then by age, so that an instruction which changes nothing costs little.
    sections: VecDeque<Section>,
    /// The Known Received Count.
    received: u64,
    /// The sections that may be waiting for table updates. That is never fewer than the streams.
    at_risk: usize,
    /// A section sent after its stream's cancellation would never be acknowledged, and would pin
    /// its entries for good. Sparing all streams up to this one rules that out with no list.
    highest_cancelled: Option<u64>,
}

impl Acks {
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn at_risk(&self) -> usize {
        self.at_risk
    }

    /// Whether a new section on this stream may refer to the table.
    pub fn can_track(&self, stream: u64) -> bool {
        self.sections.len() < MAX_UNACKNOWLEDGED && Some(stream) > self.highest_cancelled
    }

    /// Entries below this index can be evicted.
    pub fn evictable(&self) -> u64 {
        self.sections
            .iter()
            .map(|section| section.oldest_reference)
            .fold(self.received, u64::min)
    }

    pub fn sent(&mut self, stream: u64, oldest_reference: u64, required: u64) {
        self.at_risk += usize::from(required > self.received);
        let section = Section {
            stream,
            oldest_reference,
            required,
        };
        self.sections.insert(self.of_stream(stream).end, section);
    }

    fn of_stream(&self, stream: u64) -> Range<usize> {
        let start = self.sections.partition_point(|it| it.stream < stream);
        start..self.sections.partition_point(|it| it.stream <= stream)
    }

    /// Applies the instruction at the start of `input`, which is not empty.
    pub fn instruction(&mut self, input: &mut &[u8], insert_count: u64) -> Result<(), Fault> {
        let mut received = self.received;
        match input[0] {
            0x80.. => {
                let stream = read_int(input, 7)?;
                let position = self.of_stream(stream).next();
                let section = position
                    .and_then(|position| self.sections.remove(position))
                    .ok_or(Fault::Invalid(
                        "a section was acknowledged that is not outstanding",
                    ))?;
                if section.required <= received {
                    return Ok(());
                }
                received = section.required;
            }
            0x40.. => {
                let stream = read_int(input, 6)?;
                self.highest_cancelled = self.highest_cancelled.max(Some(stream));
                if self.sections.drain(self.of_stream(stream)).len() == 0 {
                    return Ok(());
                }
            }
            _ => {
                let increment = read_int(input, 6)?;
                received += increment;
                if increment == 0 || received > insert_count {
                    return Err(Fault::Invalid(
                        "an insert count increment is zero or too large",
                    ));
                }
            }
        }
        self.received = received;
        self.at_risk = self
            .sections
            .iter()
            .filter(|section| section.required > received)
            .count();
        Ok(())
    }
}
