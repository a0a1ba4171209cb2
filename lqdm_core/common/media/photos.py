"""Photos as people save them, to upright 8-bit RGB."""

import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import is_hidden
from lqdm_core.common.limits import MAX_PIXELS, check_image_size

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".heic", ".heif", ".hif"}
)
FRAME_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
FORMATS = (*FRAME_FORMATS, "HEIF")
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError)
# By EXIF orientation: the anticlockwise quarter turns to upright, and whether it is then mirrored.
ORIENTATIONS = {2: (0, 1), 3: (2, 0), 4: (2, 1), 5: (3, 1), 6: (3, 0), 7: (1, 1), 8: (1, 0)}
Source = Path | IO[bytes]


class BitDepth:
    """Sensors of 10, 12 or 14 bits fill 16 from the bottom, and no header says so.

    The brightest value so far does. It is kept, so that darkness later on is not made bright.
    """

    def __init__(self) -> None:
        self._brightest = 255

    def to_8_bits(self, pixels: Array) -> Array:
        self._brightest = max(self._brightest, int(pixels.max()))
        bits = self._brightest.bit_length()
        bits = min(bits + bits % 2, 16)  # sensors have an even number
        return cv2.convertScaleAbs(pixels, alpha=255 / (2**bits - 1))


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not is_hidden(path.relative_to(folder))
    )


@contextmanager
def open_image(
    source: Source, name: str | None = None, formats: tuple[str, ...] = FORMATS
) -> Iterator[Image.Image]:
    """Opens it, and checks its size before decoding. Errors in the block name the file."""
    name = name or str(source)
    if "HEIF" in formats and "HEIF" not in Image.OPEN:
        from pillow_heif import register_heif_opener

        register_heif_opener()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            opened = Image.open(source, formats=formats)
        with opened as image:
            check_image_size(*image.size)
            yield image
    except Image.DecompressionBombError as error:
        raise LqdmError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        readable = ", ".join(formats)
        raise LqdmError(f"{name}: not a readable image: save it as one of {readable}") from error
    except (LqdmError, *DECODING_ERRORS) as error:
        raise LqdmError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def read_photo(source: Source, name: str | None = None) -> Array:
    """Returns it upright, as H x W x 3 uint8."""
    return upright(*read_stored(source, name))


def upright(stored: Array, orientation: int) -> Array:
    """Returns a photo's stored pixels, or labels on them, as its EXIF orientation shows them."""
    quarter_turns, is_mirrored = ORIENTATIONS.get(orientation, (0, 0))
    turned = np.rot90(stored, quarter_turns)
    return np.ascontiguousarray(turned[:, ::-1] if is_mirrored else turned)


def read_stored(source: Source, name: str | None = None) -> tuple[Array, int]:
    """Returns its pixels as they are stored, H x W x 3 uint8, and its EXIF orientation."""
    with open_image(source, name) as image:
        image.load()  # first, since that turns a TIFF and takes its tag away
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
            image = Image.fromarray(BitDepth().to_8_bits(np.asarray(image).astype(np.int32)))
        if image.mode == "F":
            raise LqdmError("floating-point images have no fixed range: save as 8 or 16 bits")
        return np.array(image.convert("RGB")), orientation


def jpeg(rgb: Array, quality: int = 75) -> bytes:
    """Returns the file's bytes. Pillow's own writing of a JPEG misses a disk that fills up."""
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=quality)
    return file.getvalue()
