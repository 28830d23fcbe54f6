"""`askonce demo`: the real gateway before a scripted model."""
