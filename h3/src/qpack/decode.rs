//! The decoder: follows the peer's table updates and expands its field sections.

use super::primitive::{Fault, Literal, read_int, write_int};
use super::table::Table;
use super::{Progress, static_table};
use crate::error::{ConnectionError, ErrorCode};
use crate::field::{FIELD_OVERHEAD, Headers};

/// The outcome of [`Decoder::decode`].
#[derive(Debug, PartialEq, Eq)]
pub enum Decoded {
    /// The section's fields.
    Fields(Headers),
    /// The section needs table updates that have not arrived. Offer it again once
    /// [`Decoder::next_unblocked`] has named its stream.
    Blocked,
    /// The fields are over the size limit. Abandon the stream with [`Decoder::cancel`].
    TooLarge,
}

/// Decodes the field sections of one connection.
#[derive(Debug)]
pub struct Decoder {
    table: Table<()>,
    max_capacity: u64,
    max_blocked: u64,
    max_section: usize,
    /// Streams that wait, each with the insert count that it waits for.
    blocked: Vec<(u64, u64)>,
    /// The insert count that the encoder will know of once it has read `feedback`.
    reported: u64,
    /// The size of the entries inserted since the feedback was last looked at.
    unreported_bytes: u64,
    feedback: Vec<u8>,
    scratch: Vec<u8>,
    /// Sections resemble their forerunners, so this sizes the one allocation for the next.
    last_len: usize,
}

/// An encoder may evict only what was acknowledged (section 2.1.1), so it has no use for more than
/// one tableful between two reports. Without a bound, each byte could ask for a copy of the table.
const MAX_UNREPORTED_TABLES: u64 = 16;

const BAD_STATIC_INDEX: Fault = Fault::Invalid("a static table index is out of range");
const BAD_DYNAMIC_INDEX: Fault = Fault::Invalid("a dynamic table index is out of range");

impl Decoder {
    /// Makes a decoder that holds the peer to the limits announced to it: the table's capacity,
    /// the number of blocked streams and the size of a decoded section. Sizes above 256 MiB count
    /// as that.
    pub fn new(max_capacity: u64, max_blocked: u64, max_section: u64) -> Self {
        Self {
            table: Table::default(),
            max_capacity: max_capacity.min(Table::<()>::MAX_CAPACITY),
            max_blocked,
            max_section: max_section.min(Table::<()>::MAX_CAPACITY) as usize,
            blocked: Vec::new(),
            reported: 0,
            unreported_bytes: 0,
            feedback: Vec::new(),
            scratch: Vec::new(),
            last_len: 0,
        }
    }

    /// Applies the whole instructions at the start of `input`.
    pub fn read_encoder_stream(&mut self, input: &[u8]) -> Result<Progress, ConnectionError> {
        let mut progress = Progress::default();
        while progress.used < input.len() {
            let mut rest = &input[progress.used..];
            match self.instruction(&mut rest) {
                Ok(()) => progress.used = input.len() - rest.len(),
                Err(Fault::Short(more)) => {
                    progress.wanted = input.len() - progress.used + more as usize;
                    break;
                }
                Err(Fault::Invalid(reason)) => {
                    return Err(ErrorCode::QPACK_ENCODER_STREAM_ERROR.because(reason));
                }
            }
        }
        Ok(progress)
    }

    /// Decodes the payload of a HEADERS frame that came on `stream`.
    pub fn decode(&mut self, stream: u64, section: &[u8]) -> Result<Decoded, ConnectionError> {
        self.section(stream, section).map_err(|fault| {
            ErrorCode::QPACK_DECOMPRESSION_FAILED.because(match fault {
                Fault::Short(_) => "a field section is cut short",
                Fault::Invalid(reason) => reason,
            })
        })
    }

    /// Takes a stream whose section can now be decoded.
    pub fn next_unblocked(&mut self) -> Option<u64> {
        let inserted = self.table.insert_count();
        let position = self
            .blocked
            .iter()
            .position(|&(_, required)| required <= inserted)?;
        Some(self.blocked.remove(position).0)
    }

    /// Tells the encoder that no more sections will be read from `stream`.
    pub fn cancel(&mut self, stream: u64) {
        self.blocked.retain(|&(blocked, _)| blocked != stream);
        if self.max_capacity > 0 {
            write_int(&mut self.feedback, 0x40, 6, stream);
        }
    }

    /// The bytes due on the decoder stream. Remove those that you send.
    ///
    /// Call it after reading the encoder stream: an encoder that goes on and on without feedback
    /// is an error.
    pub fn feedback(&mut self) -> &mut Vec<u8> {
        self.unreported_bytes = 0;
        let unreported = self.table.insert_count() - self.reported;
        if unreported > 0 {
            write_int(&mut self.feedback, 0x00, 6, unreported);
            self.reported += unreported;
        }
        &mut self.feedback
    }

    /// Section 4.3. Changes nothing unless the instruction is whole.
    fn instruction(&mut self, input: &mut &[u8]) -> Result<(), Fault> {
        let first = input[0];
        let capacity = self.table.capacity();
        let relative = |index: u64| {
            let index = self.table.insert_count().checked_sub(index + 1);
            index
                .and_then(|index| Some((index, self.table.get(index)?.0)))
                .ok_or(BAD_DYNAMIC_INDEX)
        };
        let name = match first {
            0xc0.. => Literal::plain(static_entry(read_int(input, 6)?)?.0),
            0x80.. => Literal::plain(relative(read_int(input, 6)?)?.1),
            0x40.. => Literal::read(input, 5, capacity as u64)?,
            0x20.. => {
                let capacity = read_int(input, 5)?;
                if capacity > self.max_capacity {
                    return Err(Fault::Invalid("the table's capacity is over the limit"));
                }
                self.table.set_capacity(capacity as usize);
                return Ok(());
            }
            _ => {
                let (index, _) = relative(read_int(input, 5)?)?;
                self.table.duplicate(index, ());
                return self.count_insertion();
            }
        };
        let value = Literal::read(input, 7, capacity as u64)?;
        self.scratch.clear();
        name.append_to(&mut self.scratch)?;
        let name_len = self.scratch.len();
        value.append_to(&mut self.scratch)?;
        if self.scratch.len() + FIELD_OVERHEAD > capacity {
            return Err(Fault::Invalid("an entry is larger than the table"));
        }
        let (name, value) = self.scratch.split_at(name_len);
        self.table.insert(name, value, ());
        self.count_insertion()
    }

    fn count_insertion(&mut self) -> Result<(), Fault> {
        let newest = self.table.get(self.table.insert_count() - 1);
        self.unreported_bytes += newest.map_or(0, |(name, value)| name.len() + value.len()) as u64;
        match self.unreported_bytes > MAX_UNREPORTED_TABLES * self.max_capacity {
            true => Err(Fault::Invalid(
                "entries are evicted before they are acknowledged",
            )),
            false => Ok(()),
        }
    }

    /// Section 4.5.
    fn section(&mut self, stream: u64, mut input: &[u8]) -> Result<Decoded, Fault> {
        let required = self.required_insert_count(read_int(&mut input, 8)?)?;
        let negative = input.first().is_some_and(|first| first & 0x80 != 0);
        let delta = read_int(&mut input, 7)?;
        let base = match negative {
            true => required
                .checked_sub(delta + 1)
                .ok_or(Fault::Invalid("the base is negative"))?,
            false => required + delta,
        };
        if required > self.table.insert_count() {
            return self.block(stream, required);
        }

        let mut headers = Headers::with_capacity(self.last_len.clamp(128, 4096) + 64);
        let mut size = 0;
        while !input.is_empty() {
            let (name, value, never_index) = self.field_line(&mut input, base, required)?;
            size += headers.push_with(
                never_index,
                |out| name.append_to(out),
                |out| value.append_to(out),
            )?;
            if size > self.max_section {
                return Ok(Decoded::TooLarge);
            }
        }
        self.last_len = headers.packed_len();
        if required > 0 {
            write_int(&mut self.feedback, 0x80, 7, stream);
            self.reported = self.reported.max(required);
        }
        Ok(Decoded::Fields(headers))
    }

    #[inline]
    fn field_line<'a: 'b, 'b>(
        &'b self,
        input: &mut &'a [u8],
        base: u64,
        required: u64,
    ) -> Result<(Literal<'b>, Literal<'b>, bool), Fault> {
        let dynamic = |index: Option<u64>| {
            let index = index.filter(|&index| index < required);
            index
                .and_then(|index| self.table.get(index))
                .ok_or(BAD_DYNAMIC_INDEX)
        };
        let before_base = |index: u64| dynamic(base.checked_sub(index + 1));
        let after_base = |index: u64| dynamic(base.checked_add(index));
        let whole = |(name, value)| (Literal::plain(name), Literal::plain(value), false);
        let max_len = u64::MAX;

        let first = input[0];
        let (name, never_index_bit) = match first {
            0xc0.. => return static_entry(read_int(input, 6)?).map(whole),
            0x80.. => return before_base(read_int(input, 6)?).map(whole),
            0x40.. if first & 0x10 != 0 => {
                (Literal::plain(static_entry(read_int(input, 4)?)?.0), 0x20)
            }
            0x40.. => (Literal::plain(before_base(read_int(input, 4)?)?.0), 0x20),
            0x20.. => (Literal::read(input, 3, max_len)?, 0x10),
            0x10.. => return after_base(read_int(input, 4)?).map(whole),
            _ => (Literal::plain(after_base(read_int(input, 3)?)?.0), 0x08),
        };
        Ok((
            name,
            Literal::read(input, 7, max_len)?,
            first & never_index_bit != 0,
        ))
    }

    fn block(&mut self, stream: u64, required: u64) -> Result<Decoded, Fault> {
        self.blocked.retain(|&(blocked, _)| blocked != stream);
        let inserted = self.table.insert_count();
        let waiting = self
            .blocked
            .iter()
            .filter(|&&(_, required)| required > inserted)
            .count();
        if waiting as u64 >= self.max_blocked {
            return Err(Fault::Invalid("more streams are blocked than was allowed"));
        }
        self.blocked.push((stream, required));
        Ok(Decoded::Blocked)
    }

    /// Undoes the wrapping of section 4.5.1.1: the count is the only one with this remainder that
    /// is within a table's worth of entries of ours.
    fn required_insert_count(&self, encoded: u64) -> Result<u64, Fault> {
        const IMPOSSIBLE: Fault = Fault::Invalid("the required insert count is impossible");
        if encoded == 0 {
            return Ok(0);
        }
        let max_entries = self.max_capacity / FIELD_OVERHEAD as u64;
        let period = 2 * max_entries;
        if encoded > period {
            return Err(IMPOSSIBLE);
        }
        let highest = self.table.insert_count() + max_entries;
        let distance = highest.checked_sub(encoded - 1).ok_or(IMPOSSIBLE)? % period;
        Some(highest - distance)
            .filter(|&required| required > 0)
            .ok_or(IMPOSSIBLE)
    }
}

#[inline]
fn static_entry<'a>(index: u64) -> Result<(&'a [u8], &'a [u8]), Fault> {
    static_table::get(index).ok_or(BAD_STATIC_INDEX)
}
