"""Where entries and the invalidation ledger live."""
