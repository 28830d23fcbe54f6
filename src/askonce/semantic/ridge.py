"""Ridge regression in single precision."""

import numpy as np

from askonce.semantic.vocabulary import Floats

_SMALL = 128
"""Below this many rows, one call of the library is quicker than any way of dividing the work."""


def ridge_fit(inputs: Floats, targets: Floats, ridge: float) -> Floats:
    """The weights that map the rows of `inputs` to `targets`. It solves the smaller of two equal systems."""
    if len(inputs) < inputs.shape[1]:
        return inputs.T @ (ridge_inverse(inputs @ inputs.T, ridge) @ targets)
    return ridge_inverse(inputs.T @ inputs, ridge) @ (inputs.T @ targets)


def ridge_inverse(products: Floats, ridge: float) -> Floats:
    """It overwrites `products`. NumPy's own inverse works in double precision, at three times the cost."""
    np.fill_diagonal(products, products.diagonal() + ridge)
    factor = _inverse_cholesky(products)
    return factor.T @ factor


def _inverse_cholesky(matrix: Floats) -> Floats:
    if len(matrix) < _SMALL:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(matrix)), np.float32)
    half = len(matrix) // 2
    first = _inverse_cholesky(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    second = _inverse_cholesky(matrix[half:, half:] - below @ below.T)
    return np.block([[first, np.zeros_like(below.T)], [-second @ (below @ first), second]])
