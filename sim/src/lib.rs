//! A seeded network simulator with virtual time, for testing revquic.
