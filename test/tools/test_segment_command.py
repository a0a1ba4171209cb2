import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import closing

import cv2
import numpy as np
import pytest
import tiny
from PIL import Image
from tiny import put, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.common.limits import LAYER_FOLDERS
from lqdm_core.common.media.drawing import overlay, overlay_layers
from lqdm_core.common.media.inputs import VideoWriter
from lqdm_core.common.media.photos import jpeg, read_photo
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.sim.materials import read_linear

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


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("segment set/masks --out set", "could be overwritten"),
        ("segment set/masks/a.png --out set", "could be overwritten"),
        ("segment set/images --out set", "set/masks/a.png is not from a run here"),
        ("segment set --out set", "set/masks/a.png is not from a run here"),
        ("evaluate set --json set/masks/a.png", "would overwrite"),
        ("export --pictures set --out model.safetensors", "would overwrite"),
        ("import model.safetensors --out model.safetensors", "would overwrite"),
        ("synth --out set", "is not empty"),
    ],
)
def test_neither_input_nor_a_datasets_labels_are_overwritten(
    lqdm, tmp_path, tiny_model, command, words
):
    put(tmp_path / "set/images/a.png", PHOTO)
    put(tmp_path / "set/masks/a.png", square()[1])
    model = shutil.copy(tiny_model, "model.safetensors")
    before = contents(tmp_path)
    options = [] if command.startswith(("import", "synth")) else ["--model", model]
    status, text = lqdm(*command.split(), *options)
    assert status == 1 and words in text and contents(tmp_path) == before


def test_glass_and_floor_get_folders_of_their_own_and_a_rerun_leaves_nothing_stale(
    lqdm, tmp_path, tiny_model
):
    model = tiny.save_tiny(tmp_path / "three.safetensors", tiny.LQDM_HEADS)
    put(tmp_path / "in/a.png", PHOTO)
    gone = put(tmp_path / "in/deeper/b.png", PHOTO)
    assert lqdm("segment", "in", "--out", "o", "--model", model, "--coco")[0] == 0
    result = Segmenter.load(model)(PHOTO)
    masks = {"liquid": result.labels, "glass": result.glass, "floor": result.floor}
    for layer, folder in LAYER_FOLDERS.items():
        mask = Image.open(tmp_path / "o" / folder / "a.png")
        assert mask.mode == "P" and np.array_equal(mask, masks[layer])
        document = json.loads((tmp_path / f"o/annotations/instances_{layer}.json").read_text())
        assert [image["file_name"] for image in document["images"]] == ["a.jpg", "deeper/b.jpg"]
    assert not np.array_equal(overlay_layers(PHOTO, masks), overlay(PHOTO, result.labels))
    assert (tmp_path / "o/overlays/a.jpg").read_bytes() == jpeg(overlay_layers(PHOTO, masks), 90)
    assert "2 photos, masks layout" in lqdm("evaluate", "o", "--model", tiny_model)[1]

    gone.unlink()
    assert lqdm("segment", "in", "--out", "o", "--model", tiny_model)[0] == 0
    assert contents(tmp_path / "o").keys() == {".lqdm-segment", "masks/a.png", "overlays/a.jpg"}
    assert not (tmp_path / "o/glass_masks").exists()


def test_a_second_run_spares_corrections_and_the_results_of_other_input(lqdm, tmp_path, tiny_model):
    def refused(source, words):
        before = contents(tmp_path / "o")
        status, text = lqdm("segment", source, "--out", "o", "--model", tiny_model)
        return status == 1 and words in text and contents(tmp_path / "o") == before

    photo = put(tmp_path / "monday/a.png", PHOTO)
    put(tmp_path / "tuesday/b.png", PHOTO)
    assert lqdm("segment", "monday", "--out", "o", "--model", tiny_model)[0] == 0
    assert refused("tuesday", f"results of another input, {tmp_path / 'monday'}")
    put(photo, "junk")
    assert refused("monday", "not a readable image")
    put(photo, PHOTO)
    put(tmp_path / "o/masks/a.png", square()[1])
    assert refused("monday", "o/masks/a.png has been changed")


def test_a_kill_while_a_mask_is_written_leaves_no_empty_one_and_blocks_no_retry(
    lqdm, tmp_path, tiny_model
):
    script = """
import os, pathlib, signal, sys
from lqdm_core.tools.cli.main import main
write, calls = pathlib.Path.write_bytes, []
def dying(path, content):
    calls.append(write(path, content if len(calls) < 2 else b""))
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.write_bytes = dying
main(sys.argv[1:])
"""
    for name in "ab":
        put(tmp_path / f"in/{name}.png", PHOTO)
    arguments = ["segment", "in", "--out", "o", "--model", str(tiny_model)]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -9
    assert [Image.open(p).size for p in (tmp_path / "o").rglob("*.png")] == [(64, 48)]
    assert "2 segmented" in lqdm(*arguments)[1]


def test_photos_and_videos_whose_names_are_not_utf8(lqdm, tmp_path, tiny_model):
    name = os.fsdecode(b"caf\xe9 %d")
    put(tmp_path / name / f"{name}.png", PHOTO)
    with closing(VideoWriter(tmp_path / name / f"{name} 2.mp4", 10)) as video:
        video.add(PHOTO)
    model = shutil.copy(tiny_model, tmp_path / name)
    for _ in range(2):
        assert lqdm("segment", name, "--out", name, "--model", model, "--coco")[0] == 0
    assert (tmp_path / name / "masks" / f"{name} 2_000000.png").exists()
    dataset = Dataset(DatasetSource(path=tmp_path / name, format="coco"), "val")
    assert len(dataset) == 2


def test_a_panorama_whose_name_is_not_utf8(tmp_path):
    encoded = cv2.imencode(".hdr", np.ones((8, 16, 3), np.float32))[1]
    path = tmp_path / os.fsdecode(b"caf\xe9.hdr")
    path.write_bytes(encoded.tobytes())
    assert (read_linear(path) == 1).all()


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
