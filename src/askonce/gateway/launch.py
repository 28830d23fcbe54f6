"""How a gateway was started, in a form that its workers can be handed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from askonce.core.errors import SettingsError
from askonce.settings.loading import load_settings
from askonce.settings.model import Settings


class Launch(Struct, frozen=True):
    config: Path | None
    flags: dict[str, Any]

    def load(self, environ: Mapping[str, str]) -> Settings:
        settings = load_settings(self.config, self.flags, environ)
        if not settings.services:
            raise SettingsError("there is no upstream: give --upstream URL, or a [services.NAME] table")
        return settings
