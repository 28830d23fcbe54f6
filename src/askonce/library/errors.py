"""The library's own errors."""

from askonce.core.errors import AskonceError


class IdentityError(AskonceError, TypeError):
    """An argument has nothing stable to key it by."""


class NotCached(AskonceError, LookupError):
    """The cache is offline and does not hold this result."""


class UnstoredWarning(RuntimeWarning):
    """A result was returned but cannot be stored, so its function runs every time."""
