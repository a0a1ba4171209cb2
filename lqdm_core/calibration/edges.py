"""The edges of masks that lie on the floor. They stand in for corners where there are none."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array, unit
from lqdm_core.geometry.camera import Camera
from lqdm_core.limits import UNLABELLED

LONG_SIDE, STEP_PX = 160, 3
# Nearer the horizon, a drop on the lens could pass for a far spill under a wrong tilt.
LEAST_LIQUID_DIP = np.sin(np.radians(8))
LEAST_FACING = 0.25  # an upright edge faces neither up nor down, and is not on the floor


class Edges(NamedTuple):
    """N points, in the optical frame."""

    rays: Array
    normals: Array  # square to the ray and to the edge, out of the mask
    is_liquid: Array

    def where(self, chosen: Array | slice) -> "Edges":
        return Edges(*(column[chosen] for column in self))


def find_edges(masks: Mapping[str, Array], camera: Camera, up: Array) -> Edges:
    """`masks` are by layer, and `up` is the floor's normal in the optical frame."""
    parts = [Edges(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, bool))]
    # The floor's own edge is the better one: glass often stands on a rail.
    for layer in ("liquid", "floor" if "floor" in masks else "glass"):
        if layer not in masks or not len(outline := _outline(masks[layer])):
            continue
        pixels = outline.reshape(-1, 2) * (camera.width, camera.height) - 0.5
        behind, rays, ahead = camera.rays(pixels).reshape(3, -1, 3)
        normals = unit(np.cross(rays, ahead - behind))
        kept = {
            "liquid": rays @ up < -LEAST_LIQUID_DIP,
            "floor": normals @ up > LEAST_FACING,
            "glass": normals @ up < -LEAST_FACING,
        }[layer]
        parts.append(Edges(rays[kept], normals[kept], np.full(kept.sum(), layer == "liquid")))
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def _outline(mask: Array) -> Array:
    """3 x N x 2 positions from 0 to 1: a little behind each point of the edge, on it, and ahead."""
    step = max(max(mask.shape) // LONG_SIDE, 1)
    small = mask[step // 2 :: step, step // 2 :: step]
    if min(small.shape) < 4 * STEP_PX:
        return np.empty(0)
    known = (small != UNLABELLED).astype(np.uint8)
    inside = cv2.medianBlur(known & (small > 0), 3)
    known = cv2.erode(known, np.ones((3, 3), np.uint8), borderValue=(0,))
    triples = []
    for ring in cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        if len(ring) >= 6 * STEP_PX:  # less is a speck
            at = np.arange(0, len(ring), STEP_PX) + np.array([[-STEP_PX], [0], [STEP_PX]])
            triples.append(ring[at % len(ring), 0])
    if not triples:
        return np.empty(0)
    points = np.concatenate(triples, axis=1)
    along = points[2] - points[0]
    kept = known[points[..., 1], points[..., 0]].all(axis=0) & along.any(axis=1)
    # A contour runs through the outermost pixels, half a pixel inside the edge.
    points = points[:, kept] + 0.5 * unit(along[kept, ::-1] * (-1.0, 1.0))
    return (points * step + step // 2 + 0.5) / mask.shape[::-1] if kept.any() else np.empty(0)
