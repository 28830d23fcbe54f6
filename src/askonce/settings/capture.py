"""The `[capture]` table."""

from askonce.settings.base import Megabytes, Share, Table


class CaptureSettings(Table, frozen=True):
    """A traffic log for `askonce replay` and `askonce warm`. It holds prompts, so it is off unless named."""

    file: str | None = None
    share: Share = 1.0
    """The share of distinct requests to keep, each with all its repeats."""
    responses: bool = True
    max_mb: Megabytes = 1024
    """Capturing stops when the file has reached this size."""
