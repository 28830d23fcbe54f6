"""Lookup, flights, fills and invalidation, for any kind of answer."""
