//! Bytes to values and back. Nothing here keeps state.

pub(crate) mod frame;
pub(crate) mod header;
pub(crate) mod number;
pub(crate) mod order;
pub(crate) mod params;

/// Bytes from hexadecimal test vectors, ignoring white space.
#[cfg(test)]
pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|c| c.to_digit(16)).collect();
    digits
        .chunks(2)
        .map(|pair| (pair[0] * 16 + pair[1]) as u8)
        .collect()
}
