"""ROS image messages to arrays: the one decoder of the nodes, the doctor and bag replay.

It reads `sensor_msgs/Image` and `CompressedImage` by their fields, whichever library made them.
"""

import io
import re
from typing import Any, NamedTuple

import cv2
import numpy as np
from rosbags.image.image import ImageError, convert_color, to_cvtype

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import check_image_size
from lqdm_core.common.media.photos import FRAME_FORMATS, BitDepth, open_image

VIDEO_TYPES = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\n"
    "int32 height\nstring encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
}  # with their definitions, which a Humble bag lacks
IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", *VIDEO_TYPES)
OUTPUT_IMAGES = ("mask", "confidence", "overlay", "boundary")  # ours, per layer
# These name no colour order. Drivers that use them fill them from OpenCV, whose order is BGR.
OPENCV_ENCODINGS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16"}
DEPTH_UNITS_M = {"16UC1": 0.001, "mono16": 0.001, "32FC1": 1.0}
DEPTH_HEADER_BYTES = 12
# YUV to RGB at video levels, as OpenCV has it for the other YUV encodings.
BT601 = np.array([[1.164, 0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0]])
PNG = b"\x89PNG"
PNG_BIT_DEPTH_BYTE = 24


class Decoded(NamedTuple):
    rgb: Array  # H x W x 3 uint8, perhaps reduced
    size: tuple[int, int]  # the width and height that the camera sent


def reduction(size: tuple[int, ...], min_side: int) -> int:
    """Returns the largest whole divisor that leaves `min_side` pixels, or 1 if that is 0."""
    return max(min(size) // min_side, 1) if min_side else 1


def decode_image(message: Any, min_side: int, bits: BitDepth) -> Decoded:
    """Returns a raw or compressed image as RGB, reduced as far as `min_side` allows."""
    size = None
    if _is_compressed(message):
        pixels, encoding, size = _decompressed(message, min_side)
    elif message.encoding == "nv24":
        pixels = _nv24(message)
        encoding = "rgb8"
    else:
        encoding = OPENCV_ENCODINGS.get(message.encoding, message.encoding)
        pixels = _pixels(message, encoding)
    if encoding.startswith(("rgb", "bgr", "mono")):  # these can be reduced first, which is cheaper
        size = size or (pixels.shape[1], len(pixels))
        pixels = _reduced(pixels, min_side)
    if pixels.dtype == np.uint16:
        pixels = bits.to_8_bits(pixels)
        encoding = encoding.replace("16", "8")
    try:
        rgb = convert_color(pixels, encoding, "rgb8")
    except (ImageError, cv2.error):
        rgb = None
    names_no_colours = encoding[0].isdigit()  # as 32FC3
    if rgb is None or names_no_colours or rgb.shape[2:] != (3,):
        shape = f"{pixels.shape[1]} x {len(pixels)}"
        raise LqdmError(f"cannot get colour from the encoding '{encoding}' at {shape}")
    return Decoded(_reduced(rgb, min_side), size or (rgb.shape[1], len(rgb)))


def _reduced(pixels: Array, min_side: int) -> Array:
    step = reduction(pixels.shape[:2], min_side)
    size = pixels.shape[1] // step, len(pixels) // step
    return cv2.resize(pixels, size) if step > 1 else pixels


def _decompressed(message: Any, min_side: int) -> tuple[Array, str, tuple[int, int]]:
    """Returns its pixels, their encoding and its size, by the payload: `format` is often wrong."""
    if "compressedDepth" in message.format:
        raise LqdmError("this is a compressedDepth image, and a colour image is needed")
    data = bytes(message.data)
    with open_image(io.BytesIO(data), "compressed frame", FRAME_FORMATS) as image:
        size = image.size
        bayer = re.match("bayer_[rgb]{4}", message.format)
        if bayer and len(image.getbands()) == 1:  # the sensor's mosaic, compressed as grey
            pixels = np.asarray(image)
            order = bayer[0]
        elif image.mode.startswith("I"):
            pixels = np.asarray(image)
            order = "mono"
        elif data.startswith(PNG) and data[PNG_BIT_DEPTH_BYTE] == 16:
            image.load()  # only as a check, since Pillow keeps just the top 8 bits of colour
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            pixels = np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), flags))
            order = "bgr"
        else:
            step = reduction(size, min_side)
            image.draft("RGB", (size[0] // step, size[1] // step))
            pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
            order = "rgb"
        if pixels.dtype == np.uint8:
            return pixels, f"{order}8", size
        return pixels.astype(np.uint16), f"{order}16", size


def decode_mask(message: Any) -> Array:
    """Returns H x W uint8."""
    if message.encoding not in ("mono8", "8UC1"):
        raise LqdmError(f"a mask must be mono8, not '{message.encoding}'")
    return _pixels(message, "mono8")


def decode_depth(message: Any) -> Array:
    """Returns H x W float32 metres, with NaN for no reading."""
    if _is_compressed(message):
        metres = _compressed_depth(message)
    elif message.encoding in DEPTH_UNITS_M:
        metres = _pixels(message, message.encoding) * np.float32(DEPTH_UNITS_M[message.encoding])
    else:
        raise LqdmError(f"depth must be 16UC1 or 32FC1, not '{message.encoding}'")
    has_reading = np.isfinite(metres) & (metres > 0)
    return np.where(has_reading, metres, np.nan).astype(np.float32, copy=False)


def _is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _pixels(message: Any, encoding: str) -> Array:
    """Returns H x W, or H x W x channels, without row padding and in native byte order."""
    try:
        _, _, element, channels = to_cvtype(encoding)
    except ImageError:
        raise LqdmError(f"unknown encoding '{message.encoding}'") from None
    width = int(message.width)
    rows = int(message.height)
    step = int(message.step)
    check_image_size(width, rows)
    data = np.frombuffer(message.data, np.uint8)
    # Chroma rows follow the image's. Some drivers count them in the height, as OpenCV does.
    height_counts_chroma = len(data) == rows * step and rows % 3 == 0
    if encoding in ("nv12", "nv21") and not height_counts_chroma:
        rows += rows // 2
    dtype = np.dtype(element).newbyteorder(">" if message.is_bigendian else "<")
    row_bytes = width * channels * dtype.itemsize
    if not 0 < row_bytes <= step:
        raise LqdmError(f"step {step} is too short for {width} pixels of {message.encoding}")
    if len(data) < rows * step:
        raise LqdmError(f"the data is too short: {len(data)} bytes for {rows} rows of {step}")
    packed = np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes])
    pixels = packed.view(dtype).astype(element, copy=False)
    return pixels if channels == 1 else pixels.reshape(rows, width, channels)


def _nv24(message: Any) -> Array:
    """Returns H x W x 3 RGB, from a plane of Y and one of U and V by turns."""
    width = int(message.width)
    rows = int(message.height)
    step = int(message.step)
    check_image_size(width, rows)
    data = np.frombuffer(message.data, np.uint8)
    if len(data) == rows * step and step >= 3 * width:  # some drivers count both planes in it
        step //= 3
    if step < width or len(data) < 3 * rows * step:
        raise LqdmError(f"the step or the data is too short for {width} x {rows} pixels of nv24")
    luma, chroma = np.split(data[: 3 * rows * step], [rows * step])
    yuv = np.dstack((luma.reshape(rows, step), chroma.reshape(rows, step, 2)))[:, :width]
    return cv2.transform(yuv, np.column_stack((BT601, BT601 @ (-16, -128, -128))))


def _compressed_depth(message: Any) -> Array:
    """Returns H x W metres."""
    data = bytes(message.data)
    header = b"" if data.startswith(PNG) else data[:DEPTH_HEADER_BYTES]
    if not data.startswith(PNG, len(header)):
        raise LqdmError(
            "this compressedDepth is RVL or damaged, and only PNG is read: "
            "set the transport's format parameter to png"
        )
    with open_image(io.BytesIO(data[len(header) :]), "compressedDepth frame", ("PNG",)) as image:
        if not image.mode.startswith("I"):
            raise LqdmError("depth must be 16-bit grey")
        values = np.asarray(image).astype(np.float32)
    if not message.format.startswith("32FC1"):
        return values / 1000
    if not header:
        raise LqdmError("this 32FC1 compressedDepth lacks its header")
    scale, offset = np.frombuffer(header, "<f4")[1:]  # it holds inverse depth
    with np.errstate(all="ignore"):
        return np.where(values > 0, scale / (values - offset), np.nan)
