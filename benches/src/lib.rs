//! Benchmarks of revquic.
