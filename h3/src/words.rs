//! Looks at short strings eight bytes at a time, which beats both byte loops and vector loops at
//! the lengths that fields have.

/// Folds over words that together hold every byte of `bytes`, some twice, and no others.
#[inline(always)]
pub(crate) fn fold<T>(bytes: &[u8], start: T, mut step: impl FnMut(T, u64) -> T) -> T {
    if let Some(&last) = bytes.last_chunk() {
        let (words, _) = bytes[..bytes.len() - 1].as_chunks();
        let state = words
            .iter()
            .fold(start, |state, &word| step(state, u64::from_le_bytes(word)));
        return step(state, u64::from_le_bytes(last));
    }
    let halves = match (bytes.first_chunk(), bytes.last_chunk(), bytes) {
        (Some(&first), Some(&last), _) => [first, last],
        (_, _, &[]) => return start,
        _ => {
            [[
                bytes[0],
                bytes[0],
                bytes[bytes.len() / 2],
                bytes[bytes.len() - 1],
            ]; 2]
        }
    };
    let [low, high] = halves.map(|half| u64::from(u32::from_le_bytes(half)));
    step(start, low | high << 32)
}

/// Whether some byte is below `bound`, which is at most 0x80, or is DEL.
#[inline(always)]
pub(crate) fn has_control(bytes: &[u8], bound: u8) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    // A subtraction borrows into the top bit of a byte that was smaller.
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let hits = fold(bytes, 0, |hits, word| {
        hits | below(word, bound) | below(word ^ (ONES * 0x7f), 1)
    });
    hits & (ONES * 0x80) != 0
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_every_control_byte_in_every_position() {
        assert!(!super::has_control(b"", b' '));
        for filler in [b' ', b'~', 0x80, 0xff] {
            for (len, byte) in (1..26).flat_map(|len| (0..=u8::MAX).map(move |byte| (len, byte))) {
                for position in 0..len {
                    let mut text = vec![filler; len];
                    text[position] = byte;
                    assert_eq!(
                        super::has_control(&text, b' '),
                        byte.is_ascii_control(),
                        "{text:x?}"
                    );
                }
            }
        }
    }
}
