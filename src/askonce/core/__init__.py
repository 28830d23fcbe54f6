"""Decisions without I/O: given the clock and randomness, everything here is pure."""
