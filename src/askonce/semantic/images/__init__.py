"""Near-duplicate frames: the same picture, recompressed or with other sensor noise."""
