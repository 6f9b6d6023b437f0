//! The `Range` header (RFC 9110 section 14).

use std::ops::Range;

#[derive(Debug, PartialEq)]
pub(super) enum Selection {
    Whole,
    Part(Range<u64>),
    Unsatisfiable,
}

/// Selects from `len` bytes. A server may ignore the header, and this one does if it is
/// malformed or if more than one of its ranges can be satisfied.
pub(super) fn select(header: &[u8], len: u64) -> Selection {
    let ranges = || {
        let (unit, list) = str::from_utf8(header).ok()?.split_once('=')?;
        let specs = list
            .split(',')
            .map(str::trim)
            .filter(|spec| !spec.is_empty());
        let ranges: Vec<_> = specs
            .map(|spec| resolve(spec, len))
            .collect::<Option<_>>()?;
        (unit.eq_ignore_ascii_case("bytes") && !ranges.is_empty()).then_some(ranges)
    };
    let Some(ranges) = ranges() else {
        return Selection::Whole;
    };
    let mut satisfiable = ranges.into_iter().filter(|range| !range.is_empty());
    match (satisfiable.next(), satisfiable.next()) {
        (None, _) => Selection::Unsatisfiable,
        (Some(range), None) => Selection::Part(range),
        _ => Selection::Whole,
    }
}

/// `None` if malformed, and empty if outside the content.
fn resolve(spec: &str, len: u64) -> Option<Range<u64>> {
    match spec.split_once('-')? {
        ("", suffix) => Some(len.saturating_sub(position(suffix)?)..len),
        (first, "") => Some(position(first)?..len),
        (first, last) => {
            let (first, last) = (position(first)?, position(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(len))
        }
    }
}

/// A number too large for 64 bits is valid, and past every end.
fn position(digits: &str) -> Option<u64> {
    let valid = !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit());
    valid.then(|| digits.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::Selection::*;
    use super::*;

    #[test]
    fn ranges_of_a_hundred_bytes() {
        for (header, expected) in [
            ("bytes=0-0", Part(0..1)),
            ("Bytes=10-19", Part(10..20)),
            ("bytes=90-", Part(90..100)),
            ("bytes=90-99999999999999999999999", Part(90..100)),
            ("bytes=-10", Part(90..100)),
            ("bytes=-500", Part(0..100)),
            ("bytes=200-, 5-6", Part(5..7)),
            ("bytes=100-", Unsatisfiable),
            ("bytes=-0", Unsatisfiable),
            ("bytes=0-1,5-6", Whole),
            ("bytes=5-4", Whole),
            ("bytes=+1-2", Whole),
            ("bytes=-", Whole),
            ("bytes=", Whole),
            ("lines=1-2", Whole),
        ] {
            assert_eq!(select(header.as_bytes(), 100), expected, "{header}");
        }
        assert_eq!(select(b"bytes=0-", 0), Unsatisfiable);
    }
}
