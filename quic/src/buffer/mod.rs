//! Memory for stream data.

#[allow(unsafe_code)]
mod block;
pub(crate) mod budget;
pub(crate) mod map;
pub(crate) mod recv;
pub(crate) mod send;
