"""Exact masks, spoilt the way a small model spoils them."""

import cv2
import numpy as np

from lqdm_core.loop.eyes import Perception


def _field(rng, shape, cells):
    coarse = rng.uniform(-1, 1, (cells, cells)).astype(np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_LINEAR)


def flawed(view, rng):
    """Each mask's edges stray by up to 10 px in 640. Glass has holes, and all have specks."""
    masks = {}
    for layer in ("floor", "glass", "liquid"):
        mask = getattr(view, layer)
        reach = mask.shape[1] / 64 * (0.5 if layer == "liquid" else 1)
        y, x = np.indices(mask.shape, np.float32)
        x, y = (along + reach * _field(rng, mask.shape, 4) for along in (x, y))
        mask = cv2.remap(mask, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        if layer == "glass":
            mask[_field(rng, mask.shape, 9) > 0.55] = 0
        for _ in range(3):
            centre = rng.integers(mask.shape[::-1]).tolist()
            cv2.circle(
                mask,
                centre,
                mask.shape[1] // 150,
                0 if layer == "floor" else 2 if layer == "glass" else 1,
                -1,
            )
        masks[layer] = mask
    return masks


class Flawed(Perception):
    def eyes(self, seed):
        rng = np.random.default_rng(seed)
        return lambda view: (flawed(view, rng), None)
