"""Runs revquic against other QUIC implementations on loopback. See docs/testing.md."""
