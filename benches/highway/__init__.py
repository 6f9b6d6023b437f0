"""Measures QUIC clients against servers, after "QUIC on the Highway" (Jaeger et al.). See docs/measuring.md."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "target/highway"
SIDES = ("client", "server")


class HighwayError(Exception):
    """Something that the user can put right. The message says what."""
