"""H.264 and H.265 packets to pictures."""

import re
from collections import deque
from itertools import takewhile
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.media.h264_loss import H264Loss

START_CODES = (b"\0\0\1", b"\0\0\0\1")
# The first bytes of a parameter set tell the two codecs apart. A message's label is often wrong.
PARAMETER_SET = re.compile(rb"\0\0\x01(?:(?P<h264>[\x27\x47\x67])|(?P<hevc>\x40\x01))")
H264_SLICE = re.compile(rb"\0\0\x01(?:[\x01\x21\x41\x61]|(?P<key>[\x25\x45\x65]))")
NO_KEY_FRAME = (
    "the video is waiting for a key frame: if none comes, have the encoder send one every "
    "second, with its headers, and each frame in one message"
)
MAX_DELAYED_PACKETS = 32  # twice the 16 pictures that either standard lets a decoder hold


class VideoStream:
    """A decoder of every packet, in order. It gives nothing between a fault and a key frame.

    FFmpeg sees to that: once flushed, it keeps the parameter sets and gives only whole pictures.
    """

    def __init__(self) -> None:
        self._codec: Any = None
        self._headers: dict[int, Any] = {}  # of the messages whose pictures are still in the codec
        self._count = 0
        self._loss = H264Loss()
        self._preamble: deque[bytes] = deque(maxlen=MAX_DELAYED_PACKETS)
        self._is_waiting = False  # for a key frame of H.264, which FFmpeg does in silence

    @property
    def has_started(self) -> bool:
        return self._codec is not None

    def decode(self, data: bytes, header: Any) -> list[tuple[Any, Any]]:
        """Returns the pictures that are now complete, as their messages' headers and frames."""
        if found := PARAMETER_SET.search(data):
            self._use_codec(str(found.lastgroup))
        if self._codec is None:
            raise LqdmError(NO_KEY_FRAME)
        if self._codec.name == "h264":
            return self._decode_h264(data, header)
        return self._decode(data, header)

    def flush(self) -> list[tuple[Any, Any]]:
        """Returns the pictures that the codec still holds at the stream's end."""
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
            self._preamble.append(data)  # FFmpeg takes a packet with no picture for damaged
            return []
        data = b"".join([*self._preamble, data])
        self._preamble.clear()
        if self._loss.precedes(data):
            self._restart()
        pictures = self._decode(data, header)
        if pictures or first_slice["key"]:
            self._is_waiting = False
        if self._is_waiting:
            raise LqdmError(NO_KEY_FRAME)
        return pictures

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
