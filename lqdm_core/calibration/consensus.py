"""The error that most pairs of pictures agree on, and how sure it is."""

from collections import deque
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration.pairs import ANGLES, ERROR_SIZE, LIKELY_ERROR, TILT

MIN_PAIRS = 4
MAX_PAIRS = 150
KEPT_FOR_M = 60.0  # of driving
# A part of the error is unknown until the pairs have narrowed its prior to this share.
MAX_SIGMA = LIKELY_ERROR * (0.5, 0.5, 0.5, 0.9, 0.4, 1)
MAX_MISFIT = 15  # of a pair that agrees: chi-square of six degrees of freedom, at 98%
UNKNOWN = np.full(ERROR_SIZE, np.inf)


class Estimate(NamedTuple):
    error: Array = np.zeros(ERROR_SIZE)  # as `pairs` defines it
    sigma: Array = UNKNOWN  # standard deviations; inf where the drive does not show it
    pairs: int = 0  # that agree with it


class _Pair(NamedTuple):
    odometer: float
    measurement: Array


class Consensus:
    """Of the latest pairs of one kind. No number of them gets its sigma under `bias`."""

    def __init__(self, bias: Array, min_span_m: float) -> None:
        self._bias = bias
        self._min_span_m = min_span_m  # of driving, before any angle is known
        self._estimate = Estimate()
        self._pairs: deque[_Pair] = deque(maxlen=MAX_PAIRS)

    def at(self, odometer: float) -> Estimate:
        """Returns the last estimate, unless all its pairs are now too old."""
        while self._pairs and self._pairs[0].odometer < odometer - KEPT_FOR_M:
            self._pairs.popleft()
        return self._estimate if self._pairs else Estimate()

    def add(self, measurement: Array, odometer: float, expected: Array) -> None:
        self._pairs.append(_Pair(odometer, measurement))
        measurements = np.array([pair.measurement for pair in self._pairs])
        fit = _solve(measurements, expected)
        is_unknown = (fit.sigma > MAX_SIGMA) | (fit.pairs < MIN_PAIRS)
        if odometer - self._pairs[0].odometer < self._min_span_m:
            is_unknown[ANGLES] = True
        sigma = np.sqrt(fit.sigma**2 + _disagreement(measurements, fit.error) ** 2 + self._bias**2)
        self._estimate = fit._replace(sigma=np.where(is_unknown, np.inf, sigma))


def _disagreement(measurements: Array, error: Array) -> Array:
    """Returns by how much more than their noise the earlier and the later half differ.

    A wrong mounting is wrong everywhere. A ramp or a slip passes, and the halves then differ.
    """
    weight_so_far = np.linalg.norm(measurements[..., TILT], axis=1).cumsum()
    middle = int(np.searchsorted(weight_so_far, weight_so_far[-1] / 2))
    earlier = _solve(measurements[: middle + 1], error)
    later = _solve(measurements[middle:], error)
    excess = np.abs(earlier.error - later.error) - np.hypot(earlier.sigma, later.sigma)
    return np.maximum(excess, 0)


def _solve(measurements: Array, expected: Array) -> Estimate:
    """Returns the robust least-squares fit of N measurements, any of which may be an outlier."""
    design = measurements[..., :ERROR_SIZE]
    values = measurements[..., ERROR_SIZE]
    prior = np.diag(LIKELY_ERROR**-2.0)
    weights = np.ones(len(measurements))
    for _ in range(4):
        weighted = (design * weights[:, None, None]).reshape(-1, ERROR_SIZE).T
        covariance = np.linalg.inv(weighted @ design.reshape(-1, ERROR_SIZE) + prior)
        error = covariance @ (weighted @ values.ravel() + prior @ expected)
        misfit = ((design @ error - values) ** 2).sum(axis=1)
        weights = 1 / (1 + misfit / ERROR_SIZE)
    # Pairs that scatter more than their noise allows widen the result.
    median_misfit = float(np.sort(misfit)[len(misfit) // 2])
    scatter = max(median_misfit / 3, 0.5)
    sigma = np.sqrt(np.diag(covariance) * scatter)
    return Estimate(error, sigma, pairs=int(np.count_nonzero(misfit < MAX_MISFIT)))
