//! Sans-I/O QUIC that decrypts into contiguous buffers owned by the application.

pub mod congestion;
