"""H.264 and H.265 packets to pictures."""

import re
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.media.h264_loss import H264Loss

START_CODES = (b"\0\0\1", b"\0\0\0\1")
# A key frame follows its parameter set, whose first bytes also tell the two codecs apart.
PARAMETER_SET = re.compile(rb"\0\0\x01(?:(?P<h264>[\x27\x47\x67])|(?P<hevc>\x40\x01))")
NO_KEY_FRAME = (
    "the video is waiting for a key frame: if none comes, have the encoder send one every "
    "second, with its headers"
)
MOST_DELAYED = 32  # packets


class VideoStream:
    """It needs every packet, in order, and gives no picture between a fault and a key frame."""

    def __init__(self) -> None:
        self._codec: Any = None
        self._headers: dict[int, Any] = {}  # of the packets still in the codec
        self._count, self._loss = 0, H264Loss()
        self._is_decoding = False  # from a parameter set, until a fault
        self._has_key_frame = False

    def decode(self, data: bytes, header: Any) -> list[tuple[Any, Any]]:
        """The pictures that are now complete, each as its packet's header and PyAV's frame."""
        import av

        found = PARAMETER_SET.search(data, 0, 4096)
        if found and (self._codec is None or self._codec.name != found.lastgroup):
            self._codec = av.CodecContext.create(str(found.lastgroup), "r")
            self._codec.options = {"err_detect": "explode"}
        if self._codec and self._codec.name == "h264" and self._loss.precedes(data):
            self._is_decoding = False
        if not self._is_decoding:
            self._is_decoding, self._has_key_frame = bool(found), False
            self._headers.clear()
            if not found:
                raise LqdmError(NO_KEY_FRAME)
        packet = av.Packet(data)
        packet.pts = self._count = self._count + 1
        self._headers[self._count] = header
        self._headers.pop(self._count - MOST_DELAYED, None)
        try:
            return self._intact(self._codec.decode(packet))
        except av.FFmpegError as error:
            self._is_decoding = False
            raise LqdmError(NO_KEY_FRAME) from error

    def flush(self) -> list[tuple[Any, Any]]:
        """The pictures that the codec still holds at the stream's end."""
        codec, self._codec = self._codec, None
        return self._intact(codec.decode(None)) if codec and self._has_key_frame else []

    def _intact(self, frames: list[Any]) -> list[tuple[Any, Any]]:
        pictures = []
        for frame in frames:
            self._has_key_frame = (self._has_key_frame or frame.key_frame) and not frame.is_corrupt
            if self._has_key_frame and frame.pts in self._headers:
                pictures.append((self._headers.pop(frame.pts), frame))
        return pictures
