"""What the tier learns from misses: which answers agree, and where reuse is safe."""
