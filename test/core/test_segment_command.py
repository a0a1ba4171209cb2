import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from tiny import put, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.media.inputs import VideoWriter
from lqdm_core.media.photos import read_photo

PHOTO = square()[0]
GREY = np.dstack([PHOTO[..., 0]] * 3)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("name", "picture", "options", "expected"),
    [
        ("turned.png", np.rot90(PHOTO).copy(), {"exif": turned(6)}, PHOTO),
        ("turned.tif", np.rot90(PHOTO, 2).copy(), {"exif": turned(3)}, PHOTO),
        ("alpha.png", np.dstack((PHOTO, np.full((48, 64), 255, np.uint8))), {}, PHOTO),
        ("cmyk.tif", Image.fromarray(PHOTO).convert("CMYK"), {}, PHOTO),
        ("grey.png", PHOTO[..., 0], {}, GREY),
        ("deep.png", PHOTO[..., 0].astype(np.uint16) * 257, {}, GREY),
    ],
)
def test_a_photo_as_people_save_it_reads_as_the_clean_one(
    tmp_path, name, picture, options, expected
):
    assert np.array_equal(read_photo(put(tmp_path / name, picture, **options)), expected)


def test_a_photo_over_the_limit_is_refused_before_it_is_decoded(tmp_path):
    for side in (9000, 20000):
        with pytest.raises(LqdmError, match="megapixels"):
            read_photo(put(tmp_path / "huge.ppm", f"P5 {side} {side} 255 "))


def test_a_folder_run_names_every_result_and_goes_on_past_bad_files(lqdm, tmp_path, tiny_model):
    for name in ("Café floor.PNG", "same.png", "same.bmp", "deeper/same.png", "v1.2.png"):
        put(tmp_path / "in" / name, PHOTO)
    for name in ("broken.jpg", ".DS_Store", "._same.png", "notes.txt"):
        put(tmp_path / "in" / name, "junk")
    status, text = lqdm("segment", "in", "--out", "o", "--model", tiny_model)
    assert (
        status == 1
        and "5 segmented" in text
        and "1 files were left out" in text
        and "broken.jpg" in text
    )
    masks = sorted(
        str(p.relative_to(tmp_path / "o/masks")) for p in (tmp_path / "o/masks").rglob("*.png")
    )
    assert masks == [
        "Café floor.png",
        "deeper/same.png",
        "same.bmp.png",
        "same.png.png",
        "v1.2.png",
    ]
    mask = Image.open(tmp_path / "o/masks/Café floor.png")
    assert mask.mode == "P" and np.array_equal(mask, Segmenter.load(tiny_model)(PHOTO).labels)
    assert Image.open(tmp_path / "o/overlays/Café floor.jpg").size == (64, 48)


def test_a_video_gives_a_mask_per_frame(lqdm, tmp_path, tiny_model):
    with closing(VideoWriter(tmp_path / "clip.mp4", 10)) as video:
        for _ in range(4):
            video.add(PHOTO)
    assert lqdm("segment", "clip.mp4", "--out", "o", "--model", tiny_model)[0] == 0
    assert sorted(p.name for p in (tmp_path / "o/masks").iterdir())[-1] == "clip_000003.png"


@pytest.mark.parametrize("name", ["bad.jpg", "bad.mp4"])
def test_an_unreadable_input_gets_one_message(lqdm, tmp_path, tiny_model, name):
    put(tmp_path / name, "junk")
    status, text = lqdm("segment", name, "--out", "o", "--model", tiny_model)
    assert (
        status == 1 and text.startswith(f"error: {name}: not a readable") and text.count("\n") == 1
    )


def test_neither_input_nor_a_datasets_labels_are_overwritten(lqdm, tmp_path, tiny_model):
    put(tmp_path / "set/images/a.png", PHOTO)
    before = put(tmp_path / "set/masks/a.png", PHOTO).read_bytes()
    for source in ("set/masks", "set/masks/a.png", "set/images", "set"):
        assert lqdm("segment", source, "--out", "set", "--model", tiny_model)[0] == 1
    assert lqdm("evaluate", "set", "--json", "set/masks/a.png", "--model", tiny_model)[0] == 1
    assert lqdm("import", "set/masks/a.png", "--out", "set/masks/a.png")[0] == 1
    assert lqdm("synth", "--out", "set")[0] == 1
    assert (tmp_path / "set/masks/a.png").read_bytes() == before
    assert (
        "overwrite"
        in lqdm("export", "--model", tiny_model, "--out", tiny_model, "--pictures", "set")[1]
    )


def test_a_second_run_into_the_input_folder_does_not_read_its_own_results(
    lqdm, tmp_path, tiny_model
):
    put(tmp_path / "in/a.png", PHOTO)
    for _ in range(2):
        assert "1 segmented" in lqdm("segment", "in", "--out", "in", "--model", tiny_model)[1]


def test_a_folder_ten_times_as_long_takes_no_more_memory(lqdm, tmp_path, tiny_model):
    peaks = []
    for count in (3, 3, 30):  # the first run warms the imports
        for index in range(count):
            put(tmp_path / f"in{count}/{index}.bmp", square(size=(480, 640))[0])
        tracemalloc.start()
        assert lqdm("segment", f"in{count}", "--out", f"o{count}", "--model", tiny_model)[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
