"""Video, deep and large frames, as cameras send them."""

import io
import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from recordings import encoded

from lqdm_core import LqdmError
from lqdm_core.common.media.camera_decoder import CameraDecoder

Y, X = np.mgrid[:96, :128]
IMAGES = [np.dstack((X + 10 * n, 2 * Y, 0 * X + 15 * n)).astype(np.uint8) for n in range(12)]
RGB = IMAGES[9]


def message(index=0, **fields):
    header = SimpleNamespace(stamp=SimpleNamespace(sec=0, nanosec=index), frame_id="camera")
    return SimpleNamespace(header=header, **fields)


def raw(pixels, encoding):
    height, width = pixels.shape[:2]
    data = pixels.tobytes()
    sizes = {"height": height, "width": width, "step": len(data) // height}
    return message(**sizes, encoding=encoding, is_bigendian=0, data=data)


def error(rgb, expected):
    return np.abs(rgb.astype(int) - expected).mean()


def play(packets, label="h264"):
    """Returns the frames' stamps and the faults. Each frame must be the one of its stamp."""
    decoder = CameraDecoder()
    frames = []
    faults = set()
    for index, data in packets:
        try:
            frames += decoder(message(index, format=label, data=data))
        except LqdmError as fault:
            faults.add(str(fault))
    frames += decoder.flush()
    assert all(error(frame.rgb(), IMAGES[frame.stamp]) < 3 for frame in frames)
    return [frame.stamp for frame in frames], " ".join(faults)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("b_frames", [0, 2])
def test_each_image_keeps_its_stamp_and_a_late_start_waits_for_a_key_frame(codec, b_frames):
    packets = encoded(IMAGES, codec, b_frames=b_frames)
    assert play(packets, "jpeg") == (list(range(12)), "")
    stamps, faults = play(packets[2:])
    assert stamps == list(range(4, 12)) and "waiting for a key frame" in faults


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_no_smeared_image_follows_a_lost_packet(codec):
    packets = encoded(IMAGES, codec, key_every=8)
    assert play(packets[:2] + packets[3:])[0] == [0, 1, 8, 9, 10, 11]
    assert play(packets[:8] + packets[9:])[0] == list(range(8))


def units(packets):
    """Gives each NAL unit on its own, with its image's index."""
    return [(n, b"\0\0\1" + unit) for n, data in packets for unit in data.split(b"\0\0\1")[1:]]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_headers_may_come_in_messages_of_their_own(codec):
    assert play(units(encoded(IMAGES, codec))) == (list(range(12)), "")


@pytest.mark.parametrize(
    ("codec", "headers"), [("libx264", rb"[\x67\x68]"), ("libx265", rb"[\x40\x42\x44]")]
)
def test_headers_that_came_once_serve_after_a_loss(codec, headers):
    first, _, *rest = encoded(IMAGES, codec)
    bare = [(n, data) for n, data in units(rest) if not re.match(headers, data[3:])]
    stamps, faults = play([first, *bare])
    assert stamps == [0, *range(4, 12)] and "waiting for a key frame" in faults


def libx264(settings):
    """Returns the packets of PICTURES, as `encoded` does, under more of x264's settings."""
    return encoded(IMAGES, key_every=f"4:{settings}")


def test_a_stream_that_refreshes_by_columns_recovers_with_no_key_frame():
    packets = libx264("intra-refresh=1")
    stamps, _ = play(packets[:1] + packets[2:])
    assert stamps[0] == 0 and stamps[-3:] == [9, 10, 11]


def test_an_image_that_lacks_a_slice_is_not_given():
    packets = libx264("slices=2")
    packets[2] = units(packets[2:3])[0]
    assert play(packets)[0] == [0, 1, *range(4, 12)]


@pytest.mark.parametrize(("codec", "encoding"), [("libx264", "h264"), ("libx265", "HEVC")])
def test_video_may_come_as_an_image_and_black_pixels_are_no_video(codec, encoding):
    decoder = CameraDecoder()
    (frame,) = decoder(message(encoding=encoding, step=0, data=encoded([RGB], codec)[0][1]))
    assert error(frame.rgb(), RGB) < 3
    start_code = np.full((4, 4, 3), (0, 0, 1), np.uint8)
    assert np.array_equal(decoder(raw(start_code, "rgb8"))[0].rgb(), start_code)


def test_a_cut_packet_and_a_change_of_codec_cost_only_the_frames_up_to_a_key_frame():
    packets = encoded(IMAGES[:8]) + encoded(IMAGES, "libx265")[8:]
    packets[0] = 0, packets[0][1][:-150]
    assert play(packets)[0] == list(range(4, 12))


@pytest.mark.parametrize("b_frames", [0, 3])
def test_frame_numbers_that_wrap_round_are_no_loss(b_frames):
    decoder = CameraDecoder()
    packets = encoded(IMAGES * 6, key_every=70, b_frames=b_frames)
    frames = [f for n, data in packets for f in decoder(message(n, format="h264", data=data))]
    assert [frame.stamp for frame in frames + decoder.flush()] == list(range(72))


def test_another_codec_is_refused_by_name():
    with pytest.raises(LqdmError, match=r"'av1' video is not read.*H\.264"):
        CameraDecoder()(message(format="av1", data=b"\x12\0\n\v"))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_any_bit_depth_in_sixteen_is_bright_and_later_darkness_stays_dark(bits):
    deep = (RGB / 255 * (2**bits - 1)).astype(np.uint16)
    decoder = CameraDecoder()
    png = cv2.imencode(".png", deep[..., ::-1])[1].tobytes()
    for sent in (raw(deep, "rgb16"), message(format="rgb16; png compressed bgr16", data=png)):
        assert error(decoder(sent)[0].rgb(), RGB) < 1
    assert decoder(raw(deep // 16, "rgb16"))[0].rgb().max() <= 16


def test_a_compressed_bayer_mosaic_gets_its_colours():
    mosaic = RGB[..., 1].copy()
    mosaic[::2, ::2] = RGB[::2, ::2, 0]
    mosaic[1::2, 1::2] = RGB[1::2, 1::2, 2]
    png = cv2.imencode(".png", mosaic)[1].tobytes()
    (frame,) = CameraDecoder()(message(format="bayer_rggb8; png compressed ", data=png))
    assert error(frame.rgb(), RGB) < 1


def test_a_large_frame_is_reduced_whole_and_tells_its_size():
    jpeg = io.BytesIO()
    Image.fromarray(RGB).save(jpeg, "JPEG", quality=95)
    for sent in (
        raw(RGB[..., ::-1], "bgr8"),
        message(format="jpeg", data=jpeg.getvalue()),
        message(format="h264", data=encoded([RGB])[0][1]),
    ):
        rgb, size = CameraDecoder()(sent)[0].decode(20)
        assert size == (128, 96) and error(rgb, cv2.resize(RGB, (32, 24))) < 3
