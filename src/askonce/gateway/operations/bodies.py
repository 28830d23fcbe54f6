"""Reading an admin request's body as a structure."""

from typing import TypeVar

import msgspec

from askonce.core.errors import RequestError
from askonce.exchange.messages import Request
from askonce.gateway.admin import json_of

T = TypeVar("T")


def read(request: Request, kind: type[T], example: str) -> T:
    try:
        return msgspec.convert(json_of(request), kind)
    except msgspec.ValidationError as error:
        raise RequestError(400, "bad_request", f"this route takes a body like {example}: {error}") from error
