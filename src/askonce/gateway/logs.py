"""The gateway's log."""

import logging

from askonce.settings.model import Settings

# Dropping the connection is how the gateway passes on a cut stream.
_EXPECTED = "ASGI callable returned without completing response."


def set_up_logging(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("askonce").setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.msg != _EXPECTED)
