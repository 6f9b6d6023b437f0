//! The real `itertools`, unchanged. The build script is the reason for this crate.

pub use real::*;
