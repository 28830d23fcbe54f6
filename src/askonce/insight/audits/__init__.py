"""Checking served answers against the model, and the red lines that stop a tier."""
