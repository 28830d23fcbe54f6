"""Read from a request what its replica should be chosen by."""

import re
from collections.abc import Mapping

import xxhash

from askonce.exchange.messages import header
from askonce.exchange.turn import Turn
from askonce.gateway.replicas.pool import Need
from askonce.prefix.diagnosis.visits import kv_salt
from askonce.prefix.prompt import read_prompt, utf8
from askonce.prefix.trail import trace
from askonce.protocols.registry import EMBEDDINGS

# Other labels, such as a knowledge base's version, leave the KV cache as good as it was.
_MODEL_LABELS = ("model", "adapter")
# llama.cpp's and SGLang's. vLLM names an adapter in `model`.
_ADAPTER_FIELDS = ("lora", "lora_path")
_RESPONSE_PATH = re.compile(r"/v1/responses/([^/]+)")
_RESPONSE_ID = re.compile(rb'"id": ?"(resp[^"]+)"')


def need_of(turn: Turn, labels: Mapping[str, str]) -> Need:
    plan, request = turn.plan, turn.request
    named = header(request.headers, plan.service.settings.prefix.session_header.lower().encode())
    session = xxhash.xxh3_64_intdigest(named) if named else None
    body = None if plan.api is EMBEDDINGS else turn.body
    if body is None:
        path = _RESPONSE_PATH.match(request.path)
        return Need(None, session, _stored_key(utf8(path[1])) if path else None)
    weights = [*map(labels.get, _MODEL_LABELS), *map(body.get, _ADAPTER_FIELDS)]
    trail = trace(read_prompt(body), f"{plan.reading.model} {weights} {kv_salt(plan, body)}")
    previous = body.get("previous_response_id")
    return Need(trail, session, _stored_key(utf8(previous)) if isinstance(previous, str) else None)


def stored_response(chunk: bytes) -> int | None:
    """The key of the response whose id these bytes of an answer give."""
    found = _RESPONSE_ID.search(chunk)
    return _stored_key(found[1]) if found else None


def _stored_key(response_id: bytes) -> int:
    return xxhash.xxh3_64_intdigest(response_id)
