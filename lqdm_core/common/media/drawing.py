"""Masks as palette PNGs, and as overlays on their photos."""

import io
import zlib
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED


def _palette() -> Array:
    hues = (100 + np.arange(256) * 180 * 0.618034) % 180  # golden steps keep neighbours apart
    shades = 255 - np.arange(256) // 2  # and no two classes share a colour
    hsv = np.stack((np.roll(hues, 1), np.full(256, 230), shades), axis=-1).astype(np.uint8)
    palette = cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0]
    palette[0] = 0
    palette[UNLABELLED] = 224
    return palette


PALETTE = _palette()
LAYER_COLOURS = {"liquid": (25, 150, 255), "glass": (255, 120, 20)}  # on a map
LAYER_TINTS = {"floor": ((60, 220, 90), 0.15), "glass": ((255, 150, 20), 0.35)}  # RGB, strength


def palette_png(labels: Array) -> bytes:
    image = Image.fromarray(labels)
    file = io.BytesIO()
    image.putpalette(PALETTE.tobytes())
    image.save(file, "PNG", compress_type=zlib.Z_RLE)  # for a mask, faster and smaller
    return file.getvalue()


def save_mask(path: Path, labels: Array) -> None:
    path.write_bytes(palette_png(labels))


def overlay_layers(rgb: Array, labels: Mapping[str, Array]) -> Array:
    """Returns the photo with floor in faint green, glass in orange, and other layers on top."""
    for layer, (colour, strength) in LAYER_TINTS.items():
        if layer in labels:
            one_colour = np.full((256, 3), colour, np.uint8)
            rgb = overlay(rgb, labels[layer], one_colour, strength)
    for layer, ids in labels.items():
        if layer not in LAYER_TINTS:
            rgb = overlay(rgb, ids)
    return rgb


def overlay(rgb: Array, labels: Array, palette: Array = PALETTE, strength: float = 0.4) -> Array:
    """Returns the photo with each class tinted and outlined."""
    colours = cv2.LUT(cv2.merge([labels] * 3), palette[None])
    picture = rgb.copy()
    cv2.copyTo(cv2.addWeighted(rgb, 1 - strength, colours, strength, 0), labels, picture)
    thickness = max(min(labels.shape) // 300, 1)
    kernel = np.ones((2 * thickness + 1, 2 * thickness + 1), np.uint8)
    cv2.copyTo(colours, labels - cv2.erode(labels, kernel), picture)
    return picture


def caption(picture: Array, text: str, line: int = 0) -> Array:
    """Writes on the image's top left, in place."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    (width, _), _ = cv2.getTextSize(text, font, 0.45, 1)
    top = 20 * line
    picture[top : top + 20, : width + 10] //= 4
    cv2.putText(picture, text, (5, top + 14), font, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
    return picture


def fit(picture: Array, width: int, height: int) -> Array:
    """Returns it scaled to fit that size, and centred on grey."""
    scale = min(width / picture.shape[1], height / picture.shape[0])
    w, h = max(round(picture.shape[1] * scale), 1), max(round(picture.shape[0] * scale), 1)
    canvas = np.full((height, width, 3), 40, np.uint8)
    x, y = (width - w) // 2, (height - h) // 2
    canvas[y : y + h, x : x + w] = cv2.resize(picture, (w, h), interpolation=cv2.INTER_AREA)
    return canvas


def tiled(tiles: list[Array], columns: int) -> Array:
    """Returns tiles of one size laid out in rows, with black after the last."""
    tiles = tiles + [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return np.vstack([np.hstack(tiles[n : n + columns]) for n in range(0, len(tiles), columns)])
