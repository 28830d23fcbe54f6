"""Reuse of answers across rewordings, within an error budget."""
