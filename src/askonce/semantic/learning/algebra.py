"""Matrix products that stay on the calling thread."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=np.floating[Any])

_SINGLE_THREADED = 250_000
"""Above this many multiplications OpenBLAS calls in threads, which on a busy machine cost milliseconds."""


def product(left: NDArray[F], right: NDArray[F]) -> NDArray[F]:
    """In blocks, since turning the threads off would do so for the whole of a user's program."""
    step = max(_SINGLE_THREADED // max(right.size, 1), 1)
    if step >= len(left):
        return np.asarray(left @ right)
    result = np.empty((len(left), right.shape[1]), left.dtype)
    right = np.ascontiguousarray(right)
    for start in range(0, len(left), step):
        np.matmul(left[start : start + step], right, out=result[start : start + step])
    return result
