"""Decrypts and parses what passed through the relay, in QUIC v1, v2 and VReverso.

It shares no code with any endpoint, so it is a second opinion on what they sent.
"""
