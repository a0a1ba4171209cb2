"""One camera's messages to its frames, whatever the transport. Times are nanoseconds."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import nanoseconds
from lqdm_core.limits import check_image_size
from lqdm_core.media.frames import Decoded, decode_image, reduction
from lqdm_core.media.photos import BitDepth
from lqdm_core.media.video_stream import START_CODES, VideoStream

VIDEO_ENCODING = re.compile(r"h\.?26[45]|hevc|avc", re.IGNORECASE)  # of a sensor_msgs/Image
UNREAD_CODECS = ("av1", "vp8", "vp9", "theora")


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


def _frames(pictures: list[tuple[Any, Any]]) -> list[CameraFrame]:
    return [
        CameraFrame(stamp, frame_id, partial(_converted, picture))
        for (stamp, frame_id), picture in pictures
    ]


def _converted(picture: Any, min_side: int) -> Decoded:
    size = picture.width, picture.height
    check_image_size(*size)
    width, height = (side // reduction(size, min_side) for side in size)
    # Picking pixels is fastest, and the resizing for the model smooths them.
    rgb = picture.to_ndarray(width=width, height=height, format="rgb24", interpolation="POINT")
    return Decoded(rgb, size)
