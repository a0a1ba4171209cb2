"""Which marks are the ones that an operator has dismissed."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.mapping.hazard import Hazard
from lqdm_core.mapping.look import Look

# How far from its place the same thing is marked, on another lap or from another side.
SLACK_M = {"liquid": 0.15, "glass": 0.3}
GROWN_BY = 0.25  # beyond that slack, as a share of its area...
GROWN_M2 = (0.02, 0.1)  # ...within these limits
LARGER = 3  # times its area is no longer the same mark, however near


def marks_of(dismissed: Hazard, look: Look, is_known: Array) -> Array | None:
    """Returns which of the look's marks are this dismissed hazard, or None if it has changed.

    `is_known` says which marks belong to active hazards.
    """
    keys = look.observation.marked.keys
    inside = cells.among(keys, dismissed.shape.grown(SLACK_M[dismissed.layer]))
    if not inside.any():
        return inside
    blobs = cells.blobs(keys)
    whole = np.isin(blobs, blobs[inside])
    if is_known[whole].any():  # it adjoins a hazard, as a doorway does its glass wall
        return inside
    cell_area = dismissed.resolution**2
    area = dismissed.shape.area
    has_spread = (whole & ~inside).sum() * cell_area > np.clip(GROWN_BY * area, *GROWN_M2)
    has_swollen = dismissed.layer == "liquid" and whole.sum() * cell_area > LARGER * area
    class_id = int(np.bincount(look.observation.classes[inside]).argmax())
    # A stain's kind flickers: unsure, or any that it has looked like, is no news.
    known_classes = dismissed.layer, dismissed.class_name, *dismissed.class_shares
    is_same_class = look.frame.class_name(class_id) in known_classes
    return whole if is_same_class and not (has_spread or has_swollen) else None
