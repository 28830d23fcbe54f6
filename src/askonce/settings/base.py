"""The vocabulary of settings."""

from typing import Annotated

from msgspec import Meta, Struct

_CENTURY = 100 * 365 * 86400

Seconds = Annotated[float, Meta(gt=0, le=_CENTURY)]
SecondsOrOff = Annotated[float, Meta(ge=0, le=_CENTURY)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]
Megabytes = Annotated[float, Meta(gt=0, le=2**30)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
MEGABYTE = 1024 * 1024


class Table(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A table of askonce.toml. A misspelt key is an error."""
