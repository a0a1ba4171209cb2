"""The error that most pairs of pictures agree on, and how sure it is."""

from collections import deque
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration.pairs import HEIGHT, LIKELY_ERROR, SIZE, TILT

LEAST_PAIRS, MOST_PAIRS = 4, 150
KEPT_FOR_M = 60.0
UNKNOWN_ABOVE = LIKELY_ERROR * (0.5, 0.5, 0.5, 0.9, 0.4, 1)


class Estimate(NamedTuple):
    error: Array = np.zeros(SIZE)  # as `pairs` defines it
    sigma: Array = np.full(
        SIZE, np.inf
    )  # standard deviations; inf where the drive does not show it
    pairs: int = 0  # that agree with it


class Consensus:
    """Of the latest pairs of one kind. No number of them gets its sigma under `bias`."""

    def __init__(self, bias: Array, min_span_m: float) -> None:
        """No angle is known until the pairs span `min_span_m` of driving."""
        self._bias = bias
        self._min_span_m = min_span_m
        self._estimate = Estimate()
        self._pairs: deque[tuple[float, Array]] = deque(maxlen=MOST_PAIRS)

    def at(self, odometer: float) -> Estimate:
        while self._pairs and self._pairs[0][0] < odometer - KEPT_FOR_M:
            self._pairs.popleft()
        return self._estimate if self._pairs else Estimate()

    def add(self, rows: Array, odometer: float, expected: Array) -> None:
        self._pairs.append((odometer, rows))
        table = np.array([each for _, each in self._pairs])
        error, sigma, agreeing = _solve(table, expected)
        unknown = (sigma > UNKNOWN_ABOVE) | (agreeing < LEAST_PAIRS)
        unknown[:HEIGHT] |= odometer - self._pairs[0][0] < self._min_span_m
        # A wrong mounting is wrong everywhere. A ramp or a slip passes, and the halves then differ.
        weight = np.linalg.norm(table[..., TILT], axis=1).cumsum()
        middle = int(np.searchsorted(weight, weight[-1] / 2))
        first, second = (_solve(half, error) for half in (table[: middle + 1], table[middle:]))
        excess = np.abs(first.error - second.error) - np.hypot(first.sigma, second.sigma)
        sigma = np.sqrt(sigma**2 + np.maximum(excess, 0) ** 2 + self._bias**2)
        self._estimate = Estimate(error, np.where(unknown, np.inf, sigma), agreeing)


def _solve(table: Array, expected: Array) -> Estimate:
    """Robust least squares over N pairs' rows, in which a whole pair may be an outlier."""
    design, found = table[..., :SIZE], table[..., SIZE]
    weight, prior = np.ones(len(table)), np.diag(LIKELY_ERROR**-2.0)
    for _ in range(4):
        weighted = (design * weight[:, None, None]).reshape(-1, SIZE).T
        covariance = np.linalg.inv(weighted @ design.reshape(-1, SIZE) + prior)
        error = covariance @ (weighted @ found.ravel() + prior @ expected)
        misfit = ((design @ error - found) ** 2).sum(axis=1)
        weight = 1 / (1 + misfit / SIZE)
    scatter = max(float(np.sort(misfit)[len(misfit) // 2]) / 3, 0.5)
    return Estimate(error, np.sqrt(np.diag(covariance) * scatter), int((misfit < 15).sum()))
