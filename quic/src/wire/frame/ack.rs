//! The ACK frame. Its ranges are checked when it is decoded and read again on demand.

use std::ops::Range;

use crate::wire::order::{Forward, Order, Reader, Reverse, Writer, varint_len};

/// Packets received with each ECN mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EcnCounts {
    pub(crate) ect0: u64,
    pub(crate) ect1: u64,
    pub(crate) ce: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ack<'a> {
    pub(crate) largest: u64,
    /// Still scaled by the sender's exponent.
    pub(crate) delay: u64,
    pub(crate) ecn: Option<EcnCounts>,
    /// The first range's length, then the gap and length pairs.
    encoded: &'a [u8],
    reversed: bool,
}

impl<'a> Ack<'a> {
    pub(super) fn decode<O: Order>(r: &mut Reader<'a, O>, with_ecn: bool) -> Option<Self> {
        let (largest, delay, pairs) = (r.varint()?, r.varint()?, r.varint()?);
        let mut start = *r;
        let mut smallest = largest.checked_sub(r.varint()?)?;
        for _ in 0..pairs {
            smallest = smallest
                .checked_sub(r.varint()? + 2)?
                .checked_sub(r.varint()?)?;
        }
        let encoded = start.take(start.rest().len() - r.rest().len())?;
        let ecn = match with_ecn {
            true => Some(EcnCounts {
                ect0: r.varint()?,
                ect1: r.varint()?,
                ce: r.varint()?,
            }),
            false => None,
        };
        Some(Self {
            largest,
            delay,
            ecn,
            encoded,
            reversed: O::REVERSED,
        })
    }

    /// The acknowledged packet numbers, highest range first.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<u64>> + Clone + use<'a> {
        let mut forward = Reader::<Forward>::new(self.encoded);
        let mut reverse = Reader::<Reverse>::new(self.encoded);
        let (reversed, mut next_end) = (self.reversed, Some(self.largest + 1));
        std::iter::from_fn(move || {
            let mut field = || {
                if reversed {
                    reverse.varint()
                } else {
                    forward.varint()
                }
            };
            let end = next_end?;
            let start = end - 1 - field()?;
            next_end = field().map(|gap| start - gap - 1);
            Some(start..end)
        })
    }
}

/// Writes an ACK of as many of `ranges`, given highest first, as there is room for.
pub(crate) fn encode_ack<O: Order>(
    w: &mut Writer<'_, O>,
    ranges: impl Iterator<Item = Range<u64>> + Clone,
    delay: u64,
    ecn: Option<EcnCounts>,
) -> Option<()> {
    let first = ranges.clone().next()?;
    let pairs = ranges
        .clone()
        .zip(ranges.skip(1))
        .map(|(above, r)| [above.start - r.end - 1, r.end - r.start - 1]);
    let size = |fields: &[u64]| fields.iter().map(|&field| varint_len(field)).sum::<usize>();
    let counts = ecn.map(|e| [e.ect0, e.ect1, e.ce]);
    let counts = counts.as_ref().map_or(&[][..], |counts| counts);
    let (largest, first_len) = (first.end - 1, first.end - 1 - first.start);
    // One byte for the type and up to two for the count.
    let mut needed = 3 + size(&[largest, delay, first_len]) + size(counts);
    let fitting = pairs.clone().take_while(|pair| {
        needed += size(pair);
        needed <= w.room()
    });
    let count = fitting.count();
    w.varints(&[
        0x02 + u64::from(ecn.is_some()),
        largest,
        delay,
        count as u64,
        first_len,
    ])?;
    pairs.take(count).try_for_each(|pair| w.varints(&pair))?;
    w.varints(counts)
}
