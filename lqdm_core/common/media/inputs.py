"""A photo, a folder of photos or a video, as a stream of frames."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import plainly_named
from lqdm_core.common.limits import check_image_size
from lqdm_core.common.media.photos import PHOTO_SUFFIXES, find_files, read_photo

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".gif", ".3gp", ".h264", ".h265"}
)
# Listed so that a folder run reports them, instead of passing over them in silence.
UNREAD_SUFFIXES = frozenset({".avif", ".jxl", ".dng"})


class NamedImage(NamedTuple):
    name: str  # unique within the input, with no suffix; it may hold folders
    rgb: Array


class Images:
    """Reads one frame at a time. In a folder, bad files go to `failures` and the rest go on."""

    def __init__(self, source: Path, skip: tuple[Path, ...] = ()) -> None:
        """Lists the files, but for those under the folders in `skip`."""
        if not source.exists():
            raise LqdmError(f"no such photo, folder or video: {source}")
        self.source = source
        self.files = [source]
        self.failures: list[str] = []
        if source.is_dir():
            found = find_files(source, PHOTO_SUFFIXES | VIDEO_SUFFIXES | UNREAD_SUFFIXES)
            skipped = [folder.resolve() for folder in skip]
            self.files = [p for p in found if not any(map(p.resolve().is_relative_to, skipped))]
            if not self.files:
                raise LqdmError(f"no photos or videos in {source}")

    @property
    def is_video(self) -> bool:
        return self.source.is_file() and self.source.suffix.lower() in VIDEO_SUFFIXES

    def __iter__(self) -> Iterator[NamedImage]:
        root = self.source if self.source.is_dir() else self.source.parent
        stems = [path.relative_to(root).with_suffix("").as_posix() for path in self.files]
        uses = Counter(stem.lower() for stem in stems)
        taken = set()

        def unique(name: str) -> str:
            while name.lower() in taken:
                name += "_"
            taken.add(name.lower())
            return name

        names = [
            unique(stem if uses[stem.lower()] == 1 else stem + path.suffix)
            for path, stem in zip(self.files, stems, strict=True)
        ]
        for path, name in zip(self.files, names, strict=True):
            try:
                if path.suffix.lower() in VIDEO_SUFFIXES:
                    for index, rgb in enumerate(read_video(path)):
                        frame = f"{name}_{index:06d}"
                        yield NamedImage(unique(frame) if frame.lower() in taken else frame, rgb)
                else:
                    yield NamedImage(name, read_photo(path))
            except LqdmError as error:
                if not self.source.is_dir():
                    raise
                self.failures.append(str(error))


def read_video(path: Path) -> Iterator[Array]:
    """Yields upright H x W x 3 frames. OpenCV's releases disagree on how to turn a phone's."""
    import av

    promised = 0
    count = 0
    with suppress(av.FFmpegError, OSError), path.open("rb") as file, av.open(file, "r") as video:
        for stream in video.streams.video[:1]:
            stream.thread_type = "AUTO"
            promised = _promised_frames(video, stream)
            for frame in video.decode(stream):
                check_image_size(frame.width, frame.height)
                count += 1
                rgb = frame.to_ndarray(format="rgb24")
                yield np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)))
    if not count:
        raise LqdmError(f"{path}: not a readable video")
    if count < 0.9 * promised - 2:  # containers only estimate their length
        raise LqdmError(f"{path}: the video is cut short, at frame {count} of {promised}")


def _promised_frames(video: Any, stream: Any) -> int:
    """Returns how many the container says that it shows, or 0 if it does not say."""
    if stream.duration and stream.time_base:
        seconds = stream.duration * stream.time_base
    else:
        seconds = (video.duration or 0) / 1e6
    shown = round(seconds * (stream.average_rate or 0))
    # A trimmed clip keeps frames that it does not show.
    return int(min(shown, stream.frames or shown))


class VideoWriter:
    """An MP4 file, written a frame at a time."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path = path
        self.rate = rate
        self._writer: cv2.VideoWriter | None = None

    def add(self, rgb: Array) -> None:
        if self._writer is None:
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            with plainly_named(self.path) as name:
                self._writer = cv2.VideoWriter(name, codec, self.rate, rgb.shape[1::-1])
            if not self._writer.isOpened():
                raise LqdmError(f"cannot write the video {self.path}")
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer:
            self._writer.release()
            try:
                next(read_video(self.path))  # OpenCV reports no failed write
            except LqdmError as error:
                raise LqdmError(f"cannot write the video {self.path}: is the disk full?") from error
