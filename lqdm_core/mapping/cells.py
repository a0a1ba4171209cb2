"""Sets of grid cells anywhere on the plane, as sorted arrays of int64 keys."""

import numpy as np

from lqdm_core.arrays import Array

ROW = 1 << 32  # keys add like vectors: one step in x is ROW, and one in y is 1
NONE = np.empty(0, np.int64)


def pack(i: Array, j: Array) -> Array:
    return np.asarray(i, np.int64) * ROW + j


def unpack(keys: Array) -> Array:
    """N x 2 cell indices."""
    i = (keys + ROW // 2) >> 32
    return np.column_stack((i, keys - i * ROW))


def containing(xy: Array, resolution: float) -> Array:
    """The key of each of N x 2 points."""
    return pack(*np.floor(xy / resolution).astype(np.int64).T)


def centres(keys: Array, resolution: float) -> Array:
    return (unpack(keys) + 0.5) * resolution


def find(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each wanted key is in the sorted `keys`, and whether it is there at all."""
    if not len(keys):
        return np.zeros(wanted.shape, int), np.zeros(wanted.shape, bool)
    index = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return index, keys[index] == wanted


def union(*sets: Array) -> Array:
    keys = np.sort(np.concatenate([keys.ravel() for keys in sets]))
    return keys[np.diff(keys, prepend=keys[:1] - 1) > 0]


def disc(radius: float) -> Array:
    """Offsets to the cells whose centres lie within `radius` cells."""
    i, j = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    return pack(i, j)[np.hypot(i, j) <= radius]


def grow(keys: Array, radius: float) -> Array:
    if radius < 1:
        return keys
    inner = find(keys, keys[:, None] + disc(1))[1].all(axis=1)
    rim, offsets = keys[~inner], disc(radius)
    for part in np.array_split(offsets, 1 + len(rim) * len(offsets) // 2_000_000):
        keys = union(keys, rim[:, None] + part)
    return keys


def picture(keys: Array, border: int = 0) -> tuple[Array, Array]:
    """The cells as a tight uint8 picture indexed [i, j], and each one's place in it (2 x N)."""
    places = unpack(keys)
    places -= places.min(axis=0) - border
    image = np.zeros(places.max(axis=0) + 1 + border, np.uint8)
    image[places[:, 0], places[:, 1]] = 1
    return image, places.T
