import io
import struct
from importlib.util import find_spec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import decode_colour

from lqdm_core import LqdmError
from lqdm_core.common.media.frames import decode_depth, decode_mask

Y, X = np.mgrid[:24, :32]
RGB = np.dstack((200 - 2 * X, 60 + 3 * Y, 30 + X + Y)).astype(np.uint8)


def raw(pixels, encoding, padding=0, big_endian=False, height=None):
    ordered = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"))
    rows = np.pad(
        ordered.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=77
    )
    return SimpleNamespace(
        height=height or len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=big_endian,
        step=rows.shape[1],
        data=rows.tobytes(),
    )


def compressed(pixels, kind, label, header=b""):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind)
    return SimpleNamespace(format=label, data=header + buffer.getvalue())


def encode(rgb, encoding):
    """Encodes by the encodings' definitions, so that it shares no mistake with the decoder."""
    red, green, blue = rgb.transpose(2, 0, 1).astype(float)
    y = 16 + (65.481 * red + 128.553 * green + 24.966 * blue) / 255
    u = 128 + (-37.797 * red - 74.203 * green + 112 * blue) / 255
    v = 128 + (112 * red - 93.786 * green - 18.214 * blue) / 255
    name = encoding.removesuffix("16").removesuffix("8")
    if name.startswith("bayer"):
        pixels = np.empty(rgb.shape[:2])
        for index, colour in enumerate(name[-4:]):
            pixels[index // 2 :: 2, index % 2 :: 2] = rgb[
                index // 2 :: 2, index % 2 :: 2, "rgb".index(colour)
            ]
    elif name.startswith("nv"):
        chroma = np.dstack((u, v) if name == "nv12" else (v, u))[::2, ::2]
        pixels = np.vstack((y, chroma.reshape(len(chroma), -1)))
    elif "y" in name:
        chroma = np.dstack((u, v))[:, ::2].reshape(y.shape)
        pixels = np.dstack((chroma, y) if name in ("uyvy", "yuv422") else (y, chroma))
    else:
        pixels = np.dstack([{"r": red, "g": green, "b": blue, "a": 0 * red}[c] for c in name])
    return (
        (pixels * 257).astype(np.uint16)
        if encoding.endswith("16")
        else pixels.round().astype(np.uint8)
    )


EXACT = [f"{order}{bits}" for order in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)]
LOSSY = ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"]
LOSSY += [f"bayer_{tile}{bits}" for tile in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)]


@pytest.mark.parametrize("encoding", EXACT + LOSSY)
@given(padding=st.integers(0, 9), big_endian=st.booleans())
def test_every_encoding_gives_the_rgb8_image(encoding, padding, big_endian):
    decoded = decode_colour(raw(encode(RGB, encoding), encoding, padding, big_endian, len(RGB)))
    assert np.abs(decoded.astype(int) - RGB).max() <= (0 if encoding in EXACT else 5)


@pytest.mark.parametrize(
    "encoding", ["bgra8", "yuv422_yuy2", "uyvy", "rgb16", "bayer_rggb8", "nv12", "nv21"]
)
def test_other_encodings_give_the_mask_of_rgb8(encoding, starter, spill_photo):
    frame = raw(encode(spill_photo, encoding), encoding, height=len(spill_photo))
    expected = starter(spill_photo).labels
    got = starter(decode_colour(frame)).labels
    assert (expected & got).sum() / (expected | got).sum() > 0.9


def test_grey_frames_and_nv12_that_counts_its_chroma_rows():
    grey = RGB[..., 0]
    for frame in (raw(grey, "mono8"), raw(grey.astype(np.uint16) * 257, "mono16", 2, True)):
        assert np.array_equal(decode_colour(frame), np.dstack([grey] * 3))
    assert np.abs(decode_colour(raw(encode(RGB, "nv12"), "nv12")).astype(int) - RGB).max() <= 5


@pytest.mark.parametrize(("padding", "planes_in_step"), [(0, 1), (5, 1), (0, 3)])
def test_nv24_gives_the_rgb8_image(padding, planes_in_step):
    packed = encode(RGB.repeat(2, axis=1), "yuyv")  # doubled, so that each pixel has its U and V
    luma = packed[:, ::2, 0]
    chroma = packed[..., 1]
    frame = raw(luma, "nv24", padding)
    frame.data = bytes(frame.data) + bytes(raw(chroma, "nv24", 2 * padding).data)
    frame.step *= planes_in_step
    assert np.abs(decode_colour(frame).astype(int) - RGB).max() <= 2
    frame.data = frame.data[:-1]
    with pytest.raises(LqdmError, match="too short"):
        decode_colour(frame)


def test_three_pixels_in_a_step_of_twelve():
    assert np.array_equal(decode_colour(raw(RGB[:, :3], "rgb8", padding=3)), RGB[:, :3])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"step": 90}, "step 90 is too short"),
        ({"data": b"abc"}, "data is too short"),
        ({"encoding": "h264"}, "unknown encoding 'h264'"),
        ({"encoding": "32FC1", "width": 8}, "cannot get colour"),
        ({"width": 0}, "empty"),
        ({"width": 10**5, "height": 10**5}, "megapixels"),
    ],
)
def test_a_bad_frame_is_refused_by_its_cause(changes, words):
    with pytest.raises(LqdmError, match=words):
        decode_colour(SimpleNamespace(**vars(raw(RGB, "rgb8")) | changes))


@pytest.mark.parametrize(
    "label", ["jpeg", "bgr8; jpeg compressed bgr8", "rgb8; png compressed rgb8", ""]
)
def test_the_payload_decides_and_not_the_format_text(label):
    assert np.array_equal(decode_colour(compressed(RGB, "PNG", label)), RGB)


def test_depth_in_either_unit_is_metres_and_the_rest_is_no_reading():
    metres = decode_depth(
        raw(np.array([[1.0, 0, np.nan, np.inf, -np.inf]], np.float32), "32FC1", 4, True)
    )
    np.testing.assert_array_equal(metres, [[1, np.nan, np.nan, np.nan, np.nan]])
    np.testing.assert_allclose(
        decode_depth(raw(np.array([[1000, 0]], np.uint16), "16UC1")), [[1, np.nan]]
    )


def test_compressed_depth_is_decoded_as_png_and_refused_by_name_as_rvl():
    header = struct.pack("<iff", 0, 10100.0, -1009.0)
    values = np.array([[2000, 0]], np.uint16)
    millimetres = compressed(values, "PNG", "16UC1; compressedDepth png", header)
    np.testing.assert_allclose(decode_depth(millimetres), [[2, np.nan]])
    inverse = compressed(values, "PNG", "32FC1; compressedDepth", header)
    np.testing.assert_allclose(decode_depth(inverse), [[10100 / 3009, np.nan]], rtol=1e-6)
    with pytest.raises(LqdmError, match="RVL"):
        decode_depth(SimpleNamespace(format="16UC1; compressedDepth rvl", data=header + bytes(40)))
    with pytest.raises(LqdmError, match="compressedDepth"):
        decode_colour(millimetres)


@given(
    encoding=st.sampled_from(
        [*EXACT, *LOSSY, "mono8", "16UC1", "32FC1", "8UC0", "8SC3", "64FC9", "é"]
    ),
    sizes=st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(0, 60), st.integers(0, 500)),
)
def test_any_raw_frame_is_decoded_or_refused(encoding, sizes):
    height, width, step, length = sizes
    frame = SimpleNamespace(
        height=height, width=width, step=step, encoding=encoding, is_bigendian=0, data=bytes(length)
    )
    for decode, dimensions in ((decode_colour, 3), (decode_depth, 2), (decode_mask, 2)):
        try:
            pixels = decode(frame)
        except LqdmError:
            continue
        assert pixels.ndim == dimensions and pixels.shape[1] == width


@given(
    kind=st.sampled_from(["PNG", "JPEG"]),
    place=st.integers(0, 700),
    byte=st.integers(0, 255),
    cut=st.booleans(),
)
def test_any_damaged_compressed_frame_is_decoded_or_refused(kind, place, byte, cut):
    data = compressed(RGB, kind, "").data
    data = data[:place] + (b"" if cut else bytes([byte]) + data[place + 1 :])
    try:
        assert decode_colour(SimpleNamespace(format="jpeg", data=data)).shape[2] == 3
    except LqdmError as error:
        assert "compressed frame" in str(error)


@pytest.mark.parametrize(
    "encoding", [*EXACT, "yuv422", "yuv422_yuy2", "bayer_rggb8", "bayer_grbg8"]
)
def test_decoding_agrees_with_cv_bridge(encoding):
    if int(np.__version__[0]) > 1 and "/opt/ros/" in str(find_spec("cv_bridge")):
        pytest.skip("this cv_bridge was built against NumPy 1, and crashes beside NumPy 2")
    bridge = pytest.importorskip("cv_bridge", reason="cv_bridge is not installed").CvBridge()
    message = bridge.cv2_to_imgmsg(encode(RGB, encoding))
    message.encoding = encoding
    assert cv2.absdiff(decode_colour(message), bridge.imgmsg_to_cv2(message, "rgb8")).max() <= 1
