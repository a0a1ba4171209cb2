"""Turns one camera's messages into frames, whether images or H.264 and H.265 video.

Times are nanoseconds.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import check_image_size
from lqdm_core.common.media.frames import Decoded, decode_image, reduction
from lqdm_core.common.media.photos import BitDepth
from lqdm_core.common.stamps import nanoseconds

# From the H.264 standard, to read the slices' headers.
NAL_UNIT = re.compile(rb"\0\0\x01(?=(.)(.{1,16}))", re.DOTALL)
SLICE = 1
KEY_SLICE = 5
SEQUENCE_PARAMETERS = 7
FIRST_HIGH_PROFILE = 100
CHROMA_444 = 3

START_CODES = (b"\0\0\1", b"\0\0\0\1")
# The first bytes of a parameter set tell the two codecs apart. A message's label is often wrong.
PARAMETER_SET = re.compile(rb"\0\0\x01(?:(?P<h264>[\x27\x47\x67])|(?P<hevc>\x40\x01))")
H264_SLICE = re.compile(rb"\0\0\x01(?:[\x01\x21\x41\x61]|(?P<key>[\x25\x45\x65]))")
NO_KEY_FRAME = (
    "the video is waiting for a key frame: if none comes, have the encoder send one every "
    "second, with its headers, and each frame in one message"
)
MAX_DELAYED_PACKETS = 32  # twice the 16 images that either standard lets a decoder hold

VIDEO_ENCODING = re.compile(r"h\.?26[45]|hevc|avc", re.IGNORECASE)  # of a sensor_msgs/Image
UNREAD_CODECS = ("av1", "vp8", "vp9", "theora")


class H264Loss:
    """Finds lost H.264 packets by the slices' frame numbers. FFmpeg conceals them unsaid."""

    def __init__(self) -> None:
        self._width = 0  # of a frame number, in bits; 0 while that is unknown
        self._last = 0  # the number of the last frame that others refer to

    def precedes(self, packet: bytes) -> bool:
        """Returns whether a frame that this packet needs has not come."""
        for unit in NAL_UNIT.finditer(packet):
            is_reference, kind = divmod(unit[1][0], 32)  # the header's top 3 bits, and its low 5
            bits = _Bits(unit[2])
            if kind == SEQUENCE_PARAMETERS:
                self._width = _frame_number_width(bits)
            elif kind in (SLICE, KEY_SLICE) and self._width:
                bits.skip_numbers(3)  # the first macroblock, the type and the image's parameters
                number = bits.take(self._width)
                step = (number - self._last) % 2**self._width
                if is_reference:
                    self._last = number
                return kind == SLICE and step > 1
        return False


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._text = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def take(self, count: int) -> int:
        taken = self._text[:count]
        self._text = self._text[count:]
        return int(taken or "0", 2)

    def number(self) -> int:
        """Returns the next number in exponential Golomb code."""
        return self.take(2 * self._text.find("1") + 1) - 1

    def skip_numbers(self, count: int) -> None:
        for _ in range(count):
            self.number()


def _frame_number_width(bits: _Bits) -> int:
    """Returns it from a sequence parameter set, or 0 for the kinds that cameras do not use."""
    profile = bits.take(8)
    bits.take(16)  # the constraints and the level
    bits.skip_numbers(1)  # the set's id
    if profile >= FIRST_HIGH_PROFILE:
        chroma = bits.number()
        bits.skip_numbers(2)  # bit depths
        bits.take(1)  # whether it is lossless
        has_scaling_lists = bits.take(1)
        if chroma == CHROMA_444 or has_scaling_lists:
            return 0
    width = bits.number() + 4
    return width if width <= 16 else 0


class VideoStream:
    """A decoder of every packet, in order. It gives nothing between a fault and a key frame.

    FFmpeg sees to that: once flushed, it keeps the parameter sets and gives only whole images.
    """

    def __init__(self) -> None:
        self._codec: Any = None
        self._headers: dict[int, Any] = {}  # of the messages whose images are still in the codec
        self._count = 0
        self._loss = H264Loss()
        self._preamble: deque[bytes] = deque(maxlen=MAX_DELAYED_PACKETS)
        self._is_waiting = False  # for a key frame of H.264, which FFmpeg does in silence

    @property
    def has_started(self) -> bool:
        return self._codec is not None

    def decode(self, data: bytes, header: Any) -> list[tuple[Any, Any]]:
        """Returns the images that are now complete, as their messages' headers and frames."""
        if found := PARAMETER_SET.search(data):
            self._use_codec(str(found.lastgroup))
        if self._codec is None:
            raise LqdmError(NO_KEY_FRAME)
        if self._codec.name == "h264":
            return self._decode_h264(data, header)
        return self._decode(data, header)

    def flush(self) -> list[tuple[Any, Any]]:
        """Returns the images that the codec still holds at the stream's end."""
        frames = self._codec.decode(None) if self._codec else []
        self._codec = None
        return self._with_headers(list(takewhile(lambda frame: not frame.is_corrupt, frames)))

    def _use_codec(self, name: str) -> None:
        import av

        if self._codec and self._codec.name == name:
            return
        self._codec = av.CodecContext.create(name, "r")
        self._codec.options = {"err_detect": "explode"}
        self._is_waiting = True
        if name == "h264":
            self._codec.thread_count = 1  # with more, it does not notice a missing slice

    def _decode_h264(self, data: bytes, header: Any) -> list[tuple[Any, Any]]:
        first_slice = H264_SLICE.search(data)
        if not first_slice:
            self._preamble.append(data)  # FFmpeg takes a packet with no image for damaged
            return []
        data = b"".join([*self._preamble, data])
        self._preamble.clear()
        if self._loss.precedes(data):
            self._restart()
        images = self._decode(data, header)
        if images or first_slice["key"]:
            self._is_waiting = False
        if self._is_waiting:
            raise LqdmError(NO_KEY_FRAME)
        return images

    def _decode(self, data: bytes, header: Any) -> list[tuple[Any, Any]]:
        import av

        self._count += 1
        self._headers[self._count] = header
        self._headers.pop(self._count - MAX_DELAYED_PACKETS, None)
        packet = av.Packet(data)
        packet.pts = self._count
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            frames = None
        if frames is None or any(frame.is_corrupt for frame in frames):
            self._restart()
            raise LqdmError(NO_KEY_FRAME)
        return self._with_headers(frames)

    def _restart(self) -> None:
        self._codec.flush_buffers()
        self._is_waiting = True

    def _with_headers(self, frames: list[Any]) -> list[tuple[Any, Any]]:
        return [(self._headers.pop(f.pts), f) for f in frames if f.pts in self._headers]


class CameraFrame(NamedTuple):
    """A frame whose pixels are made only on demand, so that one that is skipped costs little."""

    stamp: int
    frame_id: str
    decode: Callable[[int], Decoded]  # takes the shortest side that will do, or 0 for full size

    def rgb(self) -> Array:
        return self.decode(0).rgb


class CameraDecoder:
    """A decoder that needs every message. One of a video may complete no frame, or several."""

    def __init__(self) -> None:
        self._video = VideoStream()
        self._bits = BitDepth()

    @property
    def is_video(self) -> bool:
        return self._video.has_started

    def __call__(self, message: Any) -> list[CameraFrame]:
        if hasattr(message, "header"):
            header = nanoseconds(message.header.stamp), message.header.frame_id
        else:  # Foxglove's messages
            header = nanoseconds(message.timestamp), message.frame_id
        is_image = hasattr(message, "step")
        if is_image and not VIDEO_ENCODING.match(message.encoding):
            return [CameraFrame(*header, partial(decode_image, message, bits=self._bits))]
        if bytes(message.data[:4]).startswith(START_CODES):
            return _frames(self._video.decode(bytes(message.data), header))
        name = message.format if hasattr(message, "format") else message.encoding
        is_ffmpeg_packet = hasattr(message, "pts")
        if is_image or is_ffmpeg_packet or name.lower() in UNREAD_CODECS:
            raise LqdmError(f"this '{name}' video is not read: encode H.264 or H.265, as Annex B")
        return [CameraFrame(*header, partial(decode_image, message, bits=self._bits))]

    def flush(self) -> list[CameraFrame]:
        """Returns the frames that a video still holds back at its end."""
        return _frames(self._video.flush())


def _frames(images: list[tuple[Any, Any]]) -> list[CameraFrame]:
    return [
        CameraFrame(stamp, frame_id, partial(_converted, picture))
        for (stamp, frame_id), picture in images
    ]


def _converted(picture: Any, min_side: int) -> Decoded:
    size = picture.width, picture.height
    check_image_size(*size)
    width, height = (side // reduction(size, min_side) for side in size)
    # Picking pixels is fastest, and the resizing for the model smooths them.
    rgb = picture.to_ndarray(width=width, height=height, format="rgb24", interpolation="POINT")
    return Decoded(rgb, size)
