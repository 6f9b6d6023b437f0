//! Sizes and times as people type them.

use std::time::Duration;

use crate::text::decimal;

/// Parses `1500`, `64K`, `16MiB` or `1gb`. Every suffix is a power of 1024.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, suffix) = text.split_at(digits);
    let shift = match suffix.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    let Some(shift) = shift.filter(|_| digits > 0) else {
        return Err("expected a whole number of bytes, such as 1500, 64K, 16M or 1G".into());
    };
    decimal(number)
        .and_then(|number| number.checked_mul(1 << shift))
        .filter(|bytes| *bytes < 1 << 62)
        .ok_or_else(|| "that size is too large".into())
}

/// Parses a number of seconds, with or without a fraction.
pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    // The bound keeps sums of instants and durations from overflowing.
    const MAX_SECONDS: f64 = 1e9;
    match text.trim().parse() {
        Ok(seconds @ 0.0..=MAX_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds, such as 30 or 0.5".into()),
    }
}

/// Like [`seconds`], for a timer that cannot be turned off.
pub(crate) fn timeout(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(10)..=Duration::from_secs(86_400);
    Some(seconds(text)?)
        .filter(|time| range.contains(time))
        .ok_or_else(|| "it must be from 0.01 to 86400 seconds".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        assert_eq!(size("1500"), Ok(1500));
        assert_eq!(size("64k"), Ok(65536));
        assert_eq!(size("16 MiB"), Ok(16 << 20));
        for bad in ["", "M", "-1", "+1", "1.5M", "1,000", "1X", "99999999999T"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn times() {
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        for bad in ["", "-1", "nan", "inf", "1e30", "1,5"] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }
}
