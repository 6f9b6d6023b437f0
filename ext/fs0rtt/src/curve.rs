//! BLS12-381 through `blst`. All of it takes constant time, except where it says "public".
//!
//! `blst` reads and writes only the objects that it is pointed to, any bits are valid for its
//! types, and an output may alias an input. That is "blst's contract" below.
#![allow(unsafe_code)]

use std::ops::{Add, Mul, Neg};
use std::ptr;

use blst::*;
use subtle::Choice;

pub(crate) const G1_LEN: usize = 48;
pub(crate) const G2_LEN: usize = 96;
const GT_LEN: usize = 576;
const SCALAR_BITS: usize = 255;
const TABLE_WINDOW: usize = 6;

/// Returns what a function writes through its first argument.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        let mut out = Default::default();
        // SAFETY: blst's contract. Each argument is a reference, or a buffer of the length needed.
        unsafe { $function(&mut out, $($argument),*) };
        out
    }};
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Scalar(blst_fr);

impl Scalar {
    pub(crate) fn one() -> Self {
        Self(call!(blst_fr_from_uint64([1, 0, 0, 0].as_ptr())))
    }

    /// Twice as many bits as the group's order, so that the result has no bias to speak of.
    pub(crate) fn from_wide(bytes: &[u8; 64]) -> Self {
        let reduced: blst_scalar = call!(blst_scalar_from_le_bytes(bytes.as_ptr(), bytes.len()));
        Self(call!(blst_fr_from_scalar(&reduced)))
    }

    pub(crate) fn inverse(self) -> Self {
        Self(call!(blst_fr_inverse(&self.0)))
    }

    /// Least significant first.
    pub(crate) fn to_bytes(self) -> [u8; 32] {
        let scalar: blst_scalar = call!(blst_scalar_from_fr(&self.0));
        scalar.b
    }
}

impl Add for Scalar {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(call!(blst_fr_add(&self.0, &other.0)))
    }
}

impl Mul for Scalar {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self(call!(blst_fr_mul(&self.0, &other.0)))
    }
}

impl Neg for Scalar {
    type Output = Self;

    fn neg(self) -> Self {
        Self(call!(blst_fr_cneg(&self.0, true)))
    }
}

/// Declares a group's points in affine form. The default is the point at infinity.
macro_rules! group {
    ($name:ident($affine:ty), $len:ident, $generator:ident, $uncompress:ident, $compress:ident,
     $in_group:ident, $is_infinity:ident, $from_affine:ident, $to_affine:ident, $mult:ident) => {
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub(crate) struct $name($affine);

        impl $name {
            pub(crate) fn generator() -> Self {
                // SAFETY: it points to a constant.
                Self(unsafe { *$generator() })
            }

            /// Takes only the one encoding of a point that generates the prime-order subgroup.
            pub(crate) fn from_bytes(bytes: &[u8; $len]) -> Option<Self> {
                let mut point = Default::default();
                // SAFETY: blst's contract; the array has the length of a compressed point.
                let is_valid = unsafe {
                    $uncompress(&mut point, bytes.as_ptr()) == BLST_ERROR::BLST_SUCCESS
                        && $in_group(&point)
                        && !$is_infinity(&point)
                };
                is_valid.then_some(Self(point))
            }

            /// The first byte is never zero.
            pub(crate) fn to_bytes(self) -> [u8; $len] {
                let mut bytes = [0; $len];
                // SAFETY: blst's contract; the array has the length of a compressed point.
                unsafe { $compress(bytes.as_mut_ptr(), &self.0) };
                bytes
            }
        }

        impl Mul<Scalar> for $name {
            type Output = Self;

            fn mul(self, scalar: Scalar) -> Self {
                let (point, scalar) = (call!($from_affine(&self.0)), scalar.to_bytes());
                let product = call!($mult(&point, scalar.as_ptr(), SCALAR_BITS));
                Self(call!($to_affine(&product)))
            }
        }
    };
}

group! {
    G1(blst_p1_affine), G1_LEN, blst_p1_affine_generator, blst_p1_uncompress,
    blst_p1_affine_compress, blst_p1_affine_in_g1, blst_p1_affine_is_inf, blst_p1_from_affine,
    blst_p1_to_affine, blst_p1_mult
}

group! {
    G2(blst_p2_affine), G2_LEN, blst_p2_affine_generator, blst_p2_uncompress,
    blst_p2_affine_compress, blst_p2_affine_in_g2, blst_p2_affine_is_inf, blst_p2_from_affine,
    blst_p2_to_affine, blst_p2_mult
}

impl G1 {
    /// The point whose mask is all ones, or infinity if all are zero. It reads every point.
    #[inline]
    pub(crate) fn select(points: &[Self], masks: &[u64]) -> Self {
        let mut out = blst_p1_affine::default();
        for (Self(point), mask) in points.iter().zip(masks) {
            for limb in 0..out.x.l.len() {
                out.x.l[limb] |= point.x.l[limb] & *mask as limb_t;
                out.y.l[limb] |= point.y.l[limb] & *mask as limb_t;
            }
        }
        Self(out)
    }

    pub(crate) fn negate_if(mut self, negate: Choice) -> Self {
        self.0.y = call!(blst_fp_cneg(&self.0.y, negate.unwrap_u8() != 0));
        self
    }
}

/// A point of G1 in the form that is cheap to add to. The default is the point at infinity.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct Sum(blst_p1);

impl Sum {
    pub(crate) fn plus(&self, point: &G1) -> Self {
        Self(call!(blst_p1_add_or_double_affine(&self.0, &point.0)))
    }

    /// Converts them all for the price of one inversion.
    pub(crate) fn normalize(sums: &[Self], out: &mut [G1]) {
        assert_eq!(sums.len(), out.len());
        let list = [sums.as_ptr().cast(), ptr::null()];
        // SAFETY: a list that ends after one pointer stands for an array. Both types are
        // transparent, and both slices have the length given.
        unsafe { blst_p1s_to_affine(out.as_mut_ptr().cast(), list.as_ptr(), out.len()) }
    }
}

/// Small multiples of public points of G2.
pub(crate) struct Table(Vec<blst_p2_affine>);

impl Table {
    pub(crate) fn new(points: &[G2]) -> Self {
        assert!(!points.is_empty());
        let mut table = vec![Default::default(); points.len() << (TABLE_WINDOW - 1)];
        let list = [points.as_ptr().cast(), ptr::null()];
        // SAFETY: the list is as in `normalize`, and the table has the size that blst documents.
        unsafe {
            let (table, count) = (table.as_mut_ptr(), points.len());
            blst_p2s_mult_wbits_precompute(table, TABLE_WINDOW, list.as_ptr(), count);
        }
        Self(table)
    }

    /// The sum of the first points, each times its public scalar.
    pub(crate) fn combine_public(&self, scalars: &[Scalar]) -> G2 {
        assert!((1..=self.0.len() >> (TABLE_WINDOW - 1)).contains(&scalars.len()));
        let bytes: Vec<_> = scalars.iter().map(|scalar| scalar.to_bytes()).collect();
        let (list, mut sum) = ([bytes.as_ptr().cast(), ptr::null()], blst_p2::default());
        // SAFETY: the table has a row for each scalar. Without scratch space, blst uses the stack.
        unsafe {
            blst_p2s_mult_wbits(
                &mut sum,
                self.0.as_ptr(),
                TABLE_WINDOW,
                bytes.len(),
                list.as_ptr(),
                SCALAR_BITS,
                ptr::null_mut(),
            );
        }
        G2(call!(blst_p2_to_affine(&sum)))
    }
}

/// The product of the pairings of `left[i]` and `right[i]`.
pub(crate) fn pair<const N: usize>(left: [G1; N], right: [G2; N]) -> [u8; GT_LEN] {
    const { assert!(N > 0) };
    let left = left.each_ref().map(|point| &raw const point.0);
    let right = right.each_ref().map(|point| &raw const point.0);
    let product: blst_fp12 = call!(blst_miller_loop_n(right.as_ptr(), left.as_ptr(), N));
    product.final_exp().to_bendian()
}

/// The first 16 bytes of a value as they lie in memory, inverted.
#[cfg(feature = "testing")]
fn inverted(limbs: &[limb_t]) -> [u8; 16] {
    let width = size_of::<limb_t>();
    std::array::from_fn(|at| !limbs[at / width].to_ne_bytes()[at % width])
}

#[cfg(feature = "testing")]
impl Scalar {
    pub(crate) fn inverted_limbs(&self) -> [u8; 16] {
        inverted(&self.0.l)
    }
}

#[cfg(feature = "testing")]
impl G1 {
    pub(crate) fn inverted_limbs(&self) -> [u8; 16] {
        inverted(&self.0.x.l)
    }
}
