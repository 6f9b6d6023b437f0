use super::*;
use crate::keygen::{Progress, generate};
use crate::slots::Slots;

fn keys(capacity: u32, failure_rate: f64) -> (PublicKey, Slots) {
    let size = Size::new(capacity, failure_rate).unwrap();
    generate(size, 2, &Progress::default()).unwrap()
}

fn open(public: &PublicKey, ciphertext: &Ciphertext, slot: u64, key: &Slot) -> Option<[u8; 32]> {
    let mut secret = [0; 32];
    let is_open = public.decapsulate(ciphertext, slot, key, &mut secret);
    assert!(is_open || secret == [0; 32]);
    is_open.then_some(secret)
}

#[test]
fn each_of_its_slots_opens_a_ciphertext_in_every_shape() {
    for (capacity, rate) in [(1, 0.25), (700, 0.1), (9, 0.001), (2, 1e-9)] {
        let (public, slots) = keys(capacity, rate);
        let (mut secret, mut other) = ([0; 32], [0; 32]);
        let client = PublicKey::decode(&public.bytes).unwrap();
        let ciphertext = client.encapsulate(&mut secret);
        assert_ne!(client.encapsulate(&mut other).0, ciphertext.0);
        assert_ne!(secret, other);
        for slot in public.slots(&ciphertext.tag()) {
            let key = &slots[slot as usize];
            assert_eq!(open(&public, &ciphertext, slot, key), Some(secret));
        }
    }
}

#[test]
fn no_other_slot_opens_it() {
    let (public, slots) = keys(3, 0.1);
    let ciphertext = public.encapsulate(&mut [0; 32]);
    let receivers: Vec<_> = public.slots(&ciphertext.tag()).collect();
    let keys = (0..).zip(slots.iter().copied());
    for (slot, key) in keys.chain([(OUTSIDER, public.outsider.0.to_bytes())]) {
        for &posing_as in &receivers {
            let opened = open(&public, &ciphertext, posing_as, &key);
            assert_eq!(opened.is_some(), slot == posing_as);
        }
    }
}

#[test]
fn every_changed_bit_is_refused() {
    let (public, slots) = keys(2, 0.25);
    let genuine = public.encapsulate(&mut [0; 32]);
    // Most changes to a point make it invalid, and cost no pairing.
    let bits = (0..CIPHERTEXT_LEN * 8)
        .filter(|bit| (TAG_LEN..HEADER_LEN).contains(&(bit / 8)) || bit % 8 == bit / 8 % 8);
    for bit in bits {
        let mut changed = genuine;
        changed.0[bit / 8] ^= 1 << (bit % 8);
        let slot = public.slots(&changed.tag()).next().unwrap();
        assert_eq!(open(&public, &changed, slot, &slots[slot as usize]), None);
    }
}

/// The plain scheme opens these, which is what the transform is there to stop.
#[test]
fn a_well_formed_ciphertext_with_an_exponent_or_tag_of_its_own_is_refused() {
    let (public, slots) = keys(2, 0.1);
    let seed = [7; SEED_LEN];
    let (tag, r, secret) = public.expand(&seed);
    for (tag, r, expected) in [
        (tag, r, Some(secret)),
        (tag, r + r, None),
        ([1; 16], r, None),
    ] {
        let (c1, c2) = public.broadcast(&tag, r);
        let masked = public.mask(&seed, &pair([public.outsider.0 * r], [public.outsider.1]));
        let ciphertext = Ciphertext(prefix(&[&tag[..], &c1, &c2, &masked].concat()));
        let slot = public.slots(&tag).next().unwrap();
        let opened = open(&public, &ciphertext, slot, &slots[slot as usize]);
        assert_eq!(opened, expected);
    }
}

#[test]
fn points_outside_the_subgroups_are_refused() {
    // About half of all x are on the curve, and next to none of those in the subgroup.
    let mut on_curve = [0; 2];
    for x in 0..40 {
        let (mut g1, mut g2) = ([0; G1_LEN], [0; G2_LEN]);
        (g1[0], g1[G1_LEN - 1], g2[0], g2[G2_LEN - 1]) = (0x80, x, 0x80, x);
        on_curve[0] += u32::from(blst::min_pk::PublicKey::uncompress(&g1).is_ok());
        on_curve[1] += u32::from(blst::min_pk::Signature::uncompress(&g2).is_ok());
        assert!(G1::from_bytes(&g1).is_none() && G2::from_bytes(&g2).is_none());
    }
    assert!(on_curve.iter().all(|&count| count > 5));
    assert!(G1::from_bytes(&G1::default().to_bytes()).is_none());
    assert!(G2::from_bytes(&G2::default().to_bytes()).is_none());
}

#[test]
fn a_damaged_public_key_is_refused() {
    let bytes = keys(1, 0.25).0.bytes;
    let changed = |at: usize, byte: u8| {
        let mut bytes = bytes.clone();
        bytes[at] = byte;
        PublicKey::decode(&bytes).err().unwrap()
    };
    assert!(changed(0, 2).contains("scheme"));
    assert!(changed(1, 1).contains("shape") && changed(1, 31).contains("shape"));
    assert!(changed(5, 0).contains("shape"));
    assert!(changed(1, 3).contains("length"));
    for at in (20..bytes.len()).step_by(G1_LEN) {
        assert!(changed(at, !bytes[at]).contains("point"));
    }
    assert!((0..bytes.len()).all(|len| PublicKey::decode(&bytes[..len]).is_err()));
}
