//! The KEM: Delerablée's identity-based broadcast encryption to a ciphertext's Bloom slots, under
//! the Fujisaki-Okamoto transform. `docs/fs0rtt.md` has the equations, in the same letters.

use ring::digest::{Context, SHA512};
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

use crate::curve::{G1, G1_LEN, G2, G2_LEN, Scalar, Table, pair};
use crate::size::{PARTS, Size};
use crate::system::scrubbed;

/// The first byte of a public key.
const SCHEME: u8 = 1;
const TAG_LEN: usize = 16;
const SEED_LEN: usize = 32;
const HEADER_LEN: usize = TAG_LEN + G1_LEN + G2_LEN;
/// The size of a ciphertext in bytes, for a key of any size.
pub const CIPHERTEXT_LEN: usize = HEADER_LEN + SEED_LEN;
/// An identity that is no slot's. Its key is public, in place of a pairing's value.
pub(crate) const OUTSIDER: u64 = u64::MAX;

/// Chooses a ciphertext's slots.
pub(crate) type Tag = [u8; TAG_LEN];
pub(crate) type Slot = [u8; G1_LEN];
type Seed = [u8; SEED_LEN];

/// Each label has parts of fixed lengths, or only one part.
fn hash(label: &str, parts: &[&[u8]]) -> [u8; 64] {
    let mut context = Context::new(&SHA512);
    for part in [b"revquic-fs0rtt 1 ", label.as_bytes(), b"\0"]
        .iter()
        .chain(parts)
    {
        context.update(part);
    }
    prefix(context.finish().as_ref())
}

fn prefix<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the system has a random number generator");
    bytes
}

/// The broadcast identity `x` of a slot.
pub(crate) fn identity(slot: u64) -> Scalar {
    Scalar::from_wide(&hash("identity", &[&slot.to_be_bytes()]))
}

/// The product of `X + identity(slot)`, lowest coefficient first.
fn polynomial(slots: impl Iterator<Item = u64>) -> Vec<Scalar> {
    let mut product = vec![Scalar::one()];
    for x in slots.map(identity) {
        let mut lower = Scalar::default();
        for coefficient in &mut product {
            (*coefficient, lower) = (*coefficient * x + lower, *coefficient);
        }
        product.push(lower);
    }
    product
}

/// The tag, `C1`, `C2` and the masked seed.
#[derive(Clone, Copy)]
pub(crate) struct Ciphertext(pub(crate) [u8; CIPHERTEXT_LEN]);

impl Ciphertext {
    pub(crate) fn tag(&self) -> Tag {
        prefix(&self.0)
    }

    fn points(&self) -> Option<(G1, G2)> {
        let c1 = G1::from_bytes(&prefix(&self.0[TAG_LEN..]))?;
        Some((c1, G2::from_bytes(&prefix(&self.0[TAG_LEN + G1_LEN..]))?))
    }
}

pub(crate) struct PublicKey {
    pub(crate) size: Size,
    pub(crate) bytes: Vec<u8>,
    hash: [u8; 32],
    w: G1,
    /// Their pairing is `e(g, h)`.
    outsider: (G1, G2),
    /// `h` times each power of `γ` from 0 to `k`.
    powers: Table,
}

impl PublicKey {
    pub(crate) fn encode(size: Size, w: G1, outsider: G1, powers: &[G2]) -> Vec<u8> {
        let mut bytes = vec![SCHEME, size.parts as u8];
        bytes.extend(size.part_len.to_be_bytes());
        bytes.extend([w, outsider].into_iter().flat_map(G1::to_bytes));
        bytes.extend(powers.iter().flat_map(|power| power.to_bytes()));
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        const BAD_POINT: &str = "a point is not in its group";
        let Some((&[SCHEME, parts, a, b, c, d], points)) = bytes.split_first_chunk() else {
            return Err("it is of an unknown scheme");
        };
        let size = Size {
            parts: parts.into(),
            part_len: u32::from_be_bytes([a, b, c, d]),
        };
        if !PARTS.contains(&size.parts) || size.part_len == 0 {
            return Err("its filter has an impossible shape");
        }
        if points.len() != 2 * G1_LEN + (size.parts + 1) * G2_LEN {
            return Err("it has the wrong length");
        }
        let g1 = |at: usize| G1::from_bytes(&prefix(&points[at..])).ok_or(BAD_POINT);
        let (w, outsider) = (g1(0)?, g1(G1_LEN)?);
        let powers = points[2 * G1_LEN..]
            .as_chunks()
            .0
            .iter()
            .map(G2::from_bytes);
        let powers = Table::new(&powers.collect::<Option<Vec<_>>>().ok_or(BAD_POINT)?);
        Ok(Self {
            size,
            bytes: bytes.to_vec(),
            hash: prefix(&hash("public key", &[bytes])),
            w,
            outsider: (
                outsider,
                powers.combine_public(&polynomial([OUTSIDER].into_iter())),
            ),
            powers,
        })
    }

    /// The slots that can open a ciphertext with this tag, one in each part of the filter.
    pub(crate) fn slots(&self, tag: &Tag) -> impl Iterator<Item = u64> {
        let part_len = u64::from(self.size.part_len);
        (0..self.size.parts as u8).map(move |part| {
            let word = u64::from_be_bytes(prefix(&hash("slot", &[&self.hash, tag, &[part]])));
            u64::from(part) * part_len + word % part_len
        })
    }

    /// Everything else about a ciphertext follows from its seed: the tag, `r` and the secret.
    fn expand(&self, seed: &Seed) -> (Tag, Scalar, [u8; 32]) {
        let derive = |label| hash(label, &[&self.hash, seed]);
        (
            prefix(&derive("tag")),
            Scalar::from_wide(&derive("exponent")),
            prefix(&derive("secret")),
        )
    }

    /// `C1` and `C2`. Only `r` is secret.
    fn broadcast(&self, tag: &Tag, r: Scalar) -> ([u8; G1_LEN], [u8; G2_LEN]) {
        let receivers = self.powers.combine_public(&polynomial(self.slots(tag)));
        ((self.w * -r).to_bytes(), (receivers * r).to_bytes())
    }

    fn mask(&self, seed: &[u8], pairing: &[u8]) -> Seed {
        let mask = hash("mask", &[&self.hash, pairing]);
        std::array::from_fn(|index| seed[index] ^ mask[index])
    }

    pub(crate) fn encapsulate(&self, secret: &mut [u8; 32]) -> Ciphertext {
        scrubbed(|| {
            let (seed, tag, r);
            seed = random();
            (tag, r, *secret) = self.expand(&seed);
            let (c1, c2) = self.broadcast(&tag, r);
            let masked = self.mask(&seed, &pair([self.outsider.0 * r], [self.outsider.1]));
            Ciphertext(prefix(&[&tag[..], &c1, &c2, &masked].concat()))
        })
    }

    /// Opens `ciphertext` with `key`, which is the content of its slot number `slot`.
    pub(crate) fn decapsulate(
        &self,
        ciphertext: &Ciphertext,
        slot: u64,
        key: &Slot,
        secret: &mut [u8; 32],
    ) -> bool {
        scrubbed(|| {
            let (Some((c1, c2)), Some(key)) = (ciphertext.points(), G1::from_bytes(key)) else {
                return false;
            };
            let tag = ciphertext.tag();
            let others = polynomial(self.slots(&tag).filter(|&other| other != slot));
            // Applied before the pairings, this spares a power of their product.
            let scale = others[0].inverse();
            let quotient: Vec<_> = others[1..].iter().map(|&it| it * scale).collect();
            let quotient = self.powers.combine_public(&quotient);
            let pairing = pair([c1, key * scale], [quotient, c2]);
            let seed = self.mask(&ciphertext.0[HEADER_LEN..], &pairing);

            // If the seed gives this header, the pairing was the sender's, and so is the mask.
            let (own_tag, r, opened) = self.expand(&seed);
            let (c1, c2) = self.broadcast(&tag, r);
            let (header, at_c2) = (&ciphertext.0[..HEADER_LEN], TAG_LEN + G1_LEN);
            let is_genuine = own_tag.ct_eq(&tag)
                & c1.ct_eq(&header[TAG_LEN..at_c2])
                & c2.ct_eq(&header[at_c2..]);
            if is_genuine.into() {
                *secret = opened;
            }
            is_genuine.into()
        })
    }
}

#[cfg(test)]
mod tests;
