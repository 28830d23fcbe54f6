"""The clock, waiting and spawning, injected so that one engine serves sync and async callers."""
