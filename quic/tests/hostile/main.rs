//! How an endpoint takes a peer that breaks the rules, in both roles and every wire format.

mod flood;
mod frames;
mod handshake;
mod limits;
mod parameters;
mod paths;
mod placement;
mod random;
mod sizes;
mod stalls;
mod tls;
mod util;

use revquic_sim::heap::Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
