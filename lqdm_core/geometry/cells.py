"""Sets of grid cells anywhere on the plane, as sorted arrays of int64 keys."""

import math

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.poses import invert, move_xy

ROW = 1 << 32  # keys add like vectors: one step in x is ROW, and one in y is 1
NONE = np.empty(0, np.int64)
MAX_KEYS_AT_ONCE = 2_000_000  # bounds the memory that growing takes


def pack(i: Array, j: Array) -> Array:
    return np.asarray(i, np.int64) * ROW + j


def unpack(keys: Array) -> Array:
    """Returns N x 2 cell indices."""
    i = (keys + ROW // 2) >> 32
    return np.column_stack((i, keys - i * ROW))


def containing(xy: Array, resolution: float) -> Array:
    """Returns the key of each of N x 2 points."""
    return pack(*np.floor(xy / resolution).astype(np.int64).T)


def centres(keys: Array, resolution: float) -> Array:
    return (unpack(keys) + 0.5) * resolution


def find(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Returns where each wanted key is in the sorted `keys`, and whether it is there at all."""
    if not len(keys):
        return np.zeros(wanted.shape, int), np.zeros(wanted.shape, bool)
    index = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return index, keys[index] == wanted


def among(keys: Array, sorted_keys: Array) -> Array:
    """Returns which of `keys` are in `sorted_keys`."""
    return find(sorted_keys, keys)[1]


def union(*sets: Array) -> Array:
    """Returns the keys of all the sets, sorted, and each once."""
    keys = np.sort(np.concatenate([NONE, *(keys.ravel() for keys in sets)]))
    return keys[np.diff(keys, prepend=keys[:1] - 1) > 0]


def disc(radius: float) -> Array:
    """Returns key offsets to the cells whose centres lie within `radius` cells."""
    i, j = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    return pack(i, j)[np.hypot(i, j) <= radius]


def grow(keys: Array, radius: float) -> Array:
    """Returns the cells within `radius` cells of any of these."""
    if radius < 1:
        return keys
    is_inner = among(keys[:, None] + disc(1), keys).all(axis=1)
    rim = keys[~is_inner]
    offsets = disc(radius)
    for part in np.array_split(offsets, 1 + len(rim) * len(offsets) // MAX_KEYS_AT_ONCE):
        keys = union(keys, rim[:, None] + part)
    return keys


def picture(keys: Array, border: int = 0) -> tuple[Array, Array]:
    """Returns the cells as a tight uint8 mask indexed [i, j], and their places in it (2 x N)."""
    places = unpack(keys)
    places -= places.min(axis=0) - border
    mask = np.zeros(places.max(axis=0) + 1 + border, np.uint8)
    mask[places[:, 0], places[:, 1]] = 1
    return mask, places.T


def blobs(keys: Array, gap: int = 0) -> Array:
    """Returns the number of each cell's blob. Up to `gap` empty cells do not split a blob."""
    if not len(keys):
        return NONE
    mask, (i, j) = picture(keys, border=gap)
    bridged = cv2.dilate(mask, np.ones((gap + 1, gap + 1), np.uint8))
    return cv2.connectedComponents(bridged)[1][i, j] - 1


def connected_parts(keys: Array, gap: int) -> list[Array]:
    """Returns the indices in `keys` of each blob, the largest blob first."""
    numbers = blobs(keys, gap)
    parts = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers)))
    return sorted((part for part in parts if len(part)), key=len, reverse=True)


def moved(
    keys: Array, resolution: float, new_from_old: Array, new_resolution: float
) -> tuple[Array, Array]:
    """Returns the cells on another grid, and the index in `keys` that each came from.

    No cell is lost, and no hole opens.
    """
    landed = containing(move_xy(new_from_old, centres(keys, resolution)), new_resolution)
    # Each new cell round those also looks itself up in the old grid, which fills the holes.
    around = grow(union(landed), 1.5 * math.ceil(resolution / new_resolution))
    back = move_xy(invert(new_from_old), centres(around, new_resolution))
    source, covered = find(keys, containing(back, resolution))
    new_keys, first = np.unique(np.concatenate((around[covered], landed)), return_index=True)
    return new_keys, np.concatenate((source[covered], np.arange(len(keys))))[first]
