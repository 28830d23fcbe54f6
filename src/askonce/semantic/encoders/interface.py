"""What the semantic tier needs from an encoder."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from askonce.core.errors import AskonceError

Vectors = NDArray[np.float32]


class EncoderError(AskonceError):
    """A model could not be fetched, read or run. The message names the cause."""


class Encoder(Protocol):
    """Safe to share between threads. Calls block, and release the GIL while they do."""

    name: str
    """Changes whenever the vectors would, so evidence can be keyed by it."""
    dimensions: int

    def encode(self, texts: Sequence[str]) -> Vectors:
        """One unit row for each text. Overlong texts are truncated."""

    def readable(self, text: str) -> bool:
        """Whether the vector would reflect all of the text."""


def unit_rows(vectors: Vectors) -> Vectors:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-12)[:, None], dtype=np.float32)
