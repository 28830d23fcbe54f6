"""Invalidation that is fed from outside: events, and the full list that makes up for lost ones."""
