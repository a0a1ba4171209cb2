"""The edges of masks that lie on the floor. They stand in for corners where there are none."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array, unit
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.geometry.camera import Camera

LONG_SIDE = 160  # edges are traced in a mask of about this size
STEP_PX = 3  # between points of an edge
MIN_OUTLINE_PX = 6 * STEP_PX  # less is a speck
# Nearer the horizon, a drop on the lens could pass for a far spill under a wrong tilt.
MIN_DIP = np.sin(np.radians(8))
MIN_FACING = 0.25  # an upright edge faces neither up nor down, and is not on the floor


class Edges(NamedTuple):
    """N points, in the optical frame."""

    rays: Array
    normals: Array  # square to the ray and to the edge, out of the mask
    is_liquid: Array

    def where(self, chosen: Array | slice) -> "Edges":
        return Edges(*(column[chosen] for column in self))


def find_edges(masks: Mapping[str, Array], camera: Camera, up: Array) -> Edges:
    """Returns the edges on the floor of masks by layer. `up` is in the optical frame."""
    parts = [Edges(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, bool))]
    # The floor's own edge is the better one: glass often stands on a rail.
    boundary_layer = "floor" if "floor" in masks else "glass"
    for layer in ("liquid", boundary_layer):
        outline = _outline(masks[layer]) if layer in masks else None
        if outline is None:
            continue
        pixels = outline.reshape(-1, 2) * (camera.width, camera.height) - 0.5
        behind, rays, ahead = camera.rays(pixels).reshape(3, -1, 3)
        normals = unit(np.cross(rays, ahead - behind))
        is_on_floor = {
            "liquid": rays @ up < -MIN_DIP,
            "floor": normals @ up > MIN_FACING,
            "glass": normals @ up < -MIN_FACING,
        }[layer]
        parts.append(Edges(rays, normals, np.full(len(rays), layer == "liquid")).where(is_on_floor))
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def _outline(mask: Array) -> Array | None:
    """Returns 3 x N x 2 positions from 0 to 1: a step behind each edge point, on it, and ahead."""
    step = max(max(mask.shape) // LONG_SIDE, 1)
    small = mask[step // 2 :: step, step // 2 :: step]
    if min(small.shape) < 4 * STEP_PX:
        return None
    known = (small != UNLABELLED).astype(np.uint8)
    inside = cv2.medianBlur(known & (small > 0), 3)
    # An edge along the image's border, or beside unlabelled pixels, is not the mask's own.
    known = cv2.erode(known, np.ones((3, 3), np.uint8), borderValue=(0,))
    contours, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    triples = []
    for contour in contours:
        if len(contour) >= MIN_OUTLINE_PX:
            indices = np.arange(0, len(contour), STEP_PX) + np.array([[-STEP_PX], [0], [STEP_PX]])
            triples.append(contour[indices % len(contour), 0])
    if not triples:
        return None
    points = np.concatenate(triples, axis=1)
    tangents = points[2] - points[0]
    is_kept = known[points[..., 1], points[..., 0]].all(axis=0) & tangents.any(axis=1)
    if not is_kept.any():
        return None
    # A contour runs through the outermost pixels, half a pixel inside the edge.
    outward = unit(tangents[is_kept, ::-1] * (-1.0, 1.0))
    points = points[:, is_kept] + 0.5 * outward
    return (points * step + step // 2 + 0.5) / mask.shape[::-1]
