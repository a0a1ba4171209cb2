"""Masks: pictures whose pixels are labels."""

import io
from collections.abc import Collection
from pathlib import PurePath

import numpy as np
from PIL import ImageOps

from lqdm_core.arrays import Array
from lqdm_core.limits import UNLABELLED
from lqdm_core.media.drawing import PALETTE
from lqdm_core.media.photos import open_image

COLOUR = 1 << 24  # a code from here up is 0xRRGGBB; one below is an index or a grey level
VOID = 256  # index 255, where the palette itself shows that it is not white
MAX_COUNTED_CODES = 300  # more than any mask has: a photo that is taken for one has thousands


def is_lossless(name: PurePath) -> bool:
    return name.suffix.lower() not in (".jpg", ".jpeg")


def read_mask_codes(data: bytes, name: str, colours: Collection[int] = ()) -> Array:
    """Returns H x W codes. A palette PNG gives indices, unless it shows only `colours`."""
    with open_image(io.BytesIO(data), name) as stored:
        image = ImageOps.exif_transpose(stored)
        indices = None
        if len(image.getbands()) == 1:
            indices = np.asarray(image).astype(np.int32).clip(0, COLOUR - 1)
            last_colour = (image.getpalette() or [])[3 * UNLABELLED :]
            if last_colour == PALETTE[UNLABELLED].tolist():
                indices[indices == UNLABELLED] = VOID
            if not (colours and image.mode in ("P", "L", "1")):
                return indices
        red, green, blue, alpha = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    shown = COLOUR | (red.astype(np.int32) << 16) | (green.astype(np.int32) << 8) | blue
    listed = np.isin(shown, list(colours))
    if indices is not None:
        return shown if listed.all() else indices
    is_grey = (red == green) & (green == blue)
    codes = np.where(is_grey & ~listed, red, shown)
    return np.where(alpha == 0, 0, codes) if alpha.any() else codes


def read_first_channel(data: bytes, name: str) -> Array:
    """Returns H x W codes as LQDS's authors read them: the first channel, as stored."""
    with open_image(io.BytesIO(data), name) as image:
        return np.atleast_3d(np.asarray(image))[..., 0].astype(np.int32).clip(0, UNLABELLED)


def colour_code(red: int, green: int, blue: int) -> int:
    return COLOUR | (red << 16) | (green << 8) | blue


def describe_code(code: int) -> str:
    return f"colour #{code - COLOUR:06x}" if code >= COLOUR else f"id {code}"


def count_codes(codes: Array) -> dict[int, int]:
    """Returns how many pixels have each code."""
    if codes.max() > VOID:
        values, counts = np.unique(codes, return_counts=True)
    else:
        counts = np.bincount(codes.ravel())
        values = np.flatnonzero(counts)
        counts = counts[counts > 0]
    kept = slice(MAX_COUNTED_CODES)
    return dict(zip(values[kept].tolist(), counts[kept].tolist(), strict=True))


def recode(codes: Array, table: dict[int, int]) -> Array:
    """Returns H x W uint8 class ids. A code that the table lacks is unlabelled."""
    if codes.max() <= VOID:
        return np.array([table.get(code, UNLABELLED) for code in range(VOID + 1)], np.uint8)[codes]
    ids = np.full(codes.shape, UNLABELLED, np.uint8)
    for code, class_id in table.items():
        ids[codes == code] = class_id
    return ids


def same_shape(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Returns whether the smaller is the larger scaled down, but for rounding."""
    (height, width), (full_height, full_width) = sorted((one, other))
    return abs(height * full_width - width * full_height) < max(full_height, full_width)


def resized(labels: Array, size: tuple[int, ...], offset: float = 0.5) -> Array:
    """Returns them at `size`. Each pixel takes the label that lies `offset` of the way into it."""
    if labels.shape == size:
        return labels
    rows, columns = (
        ((np.arange(new) + offset) * old / new).astype(int)
        for old, new in zip(labels.shape, size, strict=True)
    )
    return labels[rows[:, None], columns]
