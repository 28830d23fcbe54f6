"""The gateway under load, beside its limits and peers."""
