//! The transport between well-behaved peers, in the simulator and in every wire format.

mod buffers;
mod closing;
mod congestion;
mod datagrams;
mod ecn;
mod endpoint;
mod extensions;
mod flow;
mod handshake;
mod keys;
mod mtu;
mod paths;
mod random;
mod recovery;
mod streams;
mod util;
mod versions;
