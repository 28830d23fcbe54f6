"""The usual semantic cache, for comparison: serve the nearest stored question above a fixed cosine."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from askonce.insight.calibration.cases import Case
from askonce.insight.calibration.rehearsal import Hits
from askonce.semantic.encoders.interface import Encoder

THRESHOLDS = (0.99, 0.97, 0.95, 0.92, 0.90, 0.85, 0.80)
_BLOCK = 256


def hits_by_threshold(cases: Sequence[Case], encoder: Encoder) -> list[Hits]:
    """Each threshold starts empty, stores its own misses and keeps scopes apart."""
    scopes: defaultdict[str, list[int]] = defaultdict(list)
    for number, case in enumerate(cases):
        scopes[case.question.scope].append(number)
    hits: list[Hits] = [{} for _ in THRESHOLDS]
    for numbers in scopes.values():
        vectors = encoder.encode([cases[number].question.text for number in numbers])
        stored = np.ones((len(THRESHOLDS), len(numbers)), bool)
        for start in range(0, len(numbers), _BLOCK):
            block = vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T
            for place, cosines in enumerate(block, start):
                near = np.flatnonzero(cosines[:place] >= min(THRESHOLDS))
                for threshold, kept, served in zip(THRESHOLDS, stored, hits, strict=True):
                    usable = near[kept[near] & (cosines[near] >= threshold)]
                    if len(usable):
                        kept[place] = False
                        served[numbers[place]] = numbers[usable[cosines[usable].argmax()]]
    return hits
