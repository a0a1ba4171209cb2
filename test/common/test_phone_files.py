"""Photos and videos as phones save them."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from lqdm_core import LqdmError
from lqdm_core.common.media.inputs import Images, read_video
from lqdm_core.common.media.photos import read_photo

Y, X = np.mgrid[:96, :64]
UPRIGHT = np.dstack((250 - 2 * Y, 3 * X, 60 + Y)).astype(np.uint8)


def is_upright(rgb):
    return rgb.shape == UPRIGHT.shape and np.abs(rgb.astype(int) - UPRIGHT).mean() < 6


@pytest.mark.parametrize("name", ["a.heic", "IMG_1.HEIF", "renamed.jpg"])
def test_a_heic_photo_is_read_upright_whatever_its_name(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(UPRIGHT)))
    stored.save(tmp_path / name, exif=exif.tobytes())
    ((_, rgb),) = Images(tmp_path)
    assert is_upright(rgb)


def test_a_heic_of_ten_bits_is_read_and_a_cut_one_is_named(tmp_path):
    deep = pillow_heif.from_bytes("RGB;16", (64, 96), (UPRIGHT.astype("<u2") * 257).tobytes())
    deep.save(path := tmp_path / "a.heic")
    assert is_upright(read_photo(path))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(LqdmError, match=r"a\.heic"):
        read_photo(path)


@pytest.mark.parametrize(
    ("turns", "name", "codec", "pixels"),
    [
        (1, "a.mp4", "libx264", "yuv420p"),
        (2, "a.mp4", "libx264", "yuv420p"),
        (3, "a.MOV", "libx265", "yuv420p10le"),
    ],
)
def test_a_video_is_turned_as_its_phone_was_held(tmp_path, turns, name, codec, pixels):
    stored = np.ascontiguousarray(np.rot90(UPRIGHT, -turns))
    with av.open(str(tmp_path / name), "w", "mov") as video:
        stream = video.add_stream(codec, 10, width=stored.shape[1], height=len(stored))
        stream.pix_fmt = pixels
        for frame in [av.VideoFrame.from_ndarray(stored) for _ in range(3)] + [None]:
            video.mux(stream.encode(frame))
    data = bytearray((tmp_path / name).read_bytes())
    cos, sin = ((0, 1), (-1, 0), (0, -1))[turns - 1]
    matrix = struct.pack(">5i", *(value << 16 for value in (cos, -sin, 0, sin, cos)))
    start = data.rindex(b"tkhd") + 44  # of the track's display matrix
    data[start : start + len(matrix)] = matrix
    (tmp_path / name).write_bytes(data)
    assert [is_upright(rgb) for rgb in read_video(tmp_path / name)] == [True] * 3
