"""The facts that are kept beside a prepared model."""

from typing import Literal

import msgspec

MODEL_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
CARD_FILE = "card.json"


class Card(msgspec.Struct, frozen=True):
    fingerprint: str
    max_tokens: int
    pooling: Literal["mean", "first", "last"]
    unknown_id: int | None
    scripts: frozenset[str]
    same_label: int
    """Which output of a pair classifier means "these say the same"."""
