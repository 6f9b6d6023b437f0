//! Forward-secure 0-RTT through the public API, in the simulator and in every wire format.

mod fallback;
mod flight;
mod handshake;
mod http3;
mod net;
mod operation;
mod rates;
mod records;
mod replay;
mod secrecy;
mod tampering;
