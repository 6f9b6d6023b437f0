//! Multiplying one secret point by millions of secret scalars, in constant time and without
//! doublings. It is nearly all of key generation.

use subtle::Choice;

use crate::curve::{G1, Scalar, Sum};

const WINDOW: usize = 6;
/// A signed digit is from -31 to 32.
const ROW_LEN: usize = 1 << (WINDOW - 1);
/// They cover 258 bits, so the last digit has room for its carry.
const ROWS: usize = 43;

/// Row `i` has the multiples 1 to 32 of `64^i` times the point. It is secret, so it belongs in
/// a [`Vault`](crate::system::Vault).
pub(crate) struct Comb([G1; ROWS * ROW_LEN]);

impl Comb {
    pub(crate) fn new(mut base: G1) -> Self {
        let mut table = [G1::default(); ROWS * ROW_LEN];
        for row in table.chunks_mut(ROW_LEN) {
            let mut sum = Sum::default();
            let sums: [Sum; ROW_LEN] = std::array::from_fn(|_| {
                sum = sum.plus(&base);
                sum
            });
            Sum::normalize(&sums, row);
            Sum::normalize(
                &[sum.plus(&row[ROW_LEN - 1])],
                std::slice::from_mut(&mut base),
            );
        }
        Self(table)
    }

    pub(crate) fn times(&self, scalar: Scalar) -> Sum {
        let mut bytes = [0; 33];
        bytes[..32].copy_from_slice(&scalar.to_bytes());
        let (mut sum, mut carry) = (Sum::default(), 0);
        for (row, bit) in self.0.chunks_exact(ROW_LEN).zip((0..).step_by(WINDOW)) {
            let pair = u16::from_le_bytes([bytes[bit / 8], bytes[bit / 8 + 1]]);
            let value = (u64::from(pair) >> (bit % 8) & 63) + carry;
            carry = std::hint::black_box((value + 31) >> WINDOW);
            let magnitude = value ^ ((value ^ (64 - value)) & carry.wrapping_neg());
            let masks: [u64; ROW_LEN] = std::array::from_fn(|index| {
                ((magnitude ^ (index as u64 + 1)).wrapping_sub(1) >> 63).wrapping_neg()
            });
            // Hidden from the optimiser, which might otherwise turn masking into branches.
            let point = G1::select(row, std::hint::black_box(&masks));
            sum = sum.plus(&point.negate_if(Choice::from(carry as u8)));
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kem::identity;

    #[test]
    fn it_agrees_with_plain_multiplication() {
        let base = G1::generator() * identity(0);
        let comb = Comb::new(base);
        let repeated = |bytes: [u8; 3]| {
            let wide = std::array::from_fn(|at| if at < 31 { bytes[at % 3] } else { 0 });
            Scalar::from_wide(&wide)
        };
        // Digits of 63, 32 and 33 throughout are where carries start and stop.
        let edges = [[0; 3], [0xff; 3], [0x20, 0x08, 0x82], [0x61, 0x18, 0x86]].map(repeated);
        let scalars = (1..200).map(identity);
        for scalar in scalars.chain(edges).chain([Scalar::one(), -Scalar::one()]) {
            let mut product = [G1::default()];
            Sum::normalize(&[comb.times(scalar)], &mut product);
            assert_eq!(product[0].to_bytes(), (base * scalar).to_bytes());
        }
    }
}
