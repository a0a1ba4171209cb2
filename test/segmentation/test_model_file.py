import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny import ROOT, put, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.segmentation.models.model_file import load_model, save_model
from lqdm_core.segmentation.models.spec import STARTERS

RELEASED = ROOT / "test" / "released"


def test_a_version_1_file_still_opens_and_gives_the_same_labels():
    """These two files are never to be made again: they stand for what users have stored."""
    labels = Segmenter.load(RELEASED / "model_v1.safetensors", "cpu", "float32")(square()[0]).labels
    expected = np.asarray(Image.open(RELEASED / "model_v1_labels.png"))
    assert 0.05 < expected.mean() < 0.95 and (labels == expected).mean() > 0.995


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.995), ("auto", 0.98)])
def test_a_version_2_file_gives_the_same_three_masks(precision, least):
    result = Segmenter.load(RELEASED / "model_v2.safetensors", "cpu", precision)(square()[0])
    expected = np.asarray(Image.open(RELEASED / "model_v2_labels.png"))
    assert expected.any((0, 1)).all()
    assert (np.dstack((result.labels, result.glass, result.floor)) == expected).mean() > least


def test_a_version_2_file_is_saved_again_under_the_keys_that_it_had(tmp_path):
    old, new = RELEASED / "model_v2.safetensors", tmp_path / "again.safetensors"
    spec, network = load_model(old)
    assert spec.rule("liquid").core == 0.6 and network.kept["liquid"].probabilities.any()
    save_model(new, spec, network, half=True)
    with safe_open(old, "pt") as before, safe_open(new, "pt") as after:
        assert (before.keys(), before.metadata()) == (after.keys(), after.metadata())


def test_the_first_released_starter_still_opens_and_gives_the_same_labels(tmp_path):
    stored = "642987f:lqdm_core/weights/starter.safetensors"
    shown = subprocess.run(["git", "-C", ROOT, "show", stored], capture_output=True)
    if shown.returncode:
        pytest.skip("the file is in git's history, which this checkout lacks")
    (tmp_path / "old.safetensors").write_bytes(shown.stdout)
    photo, expected = (
        np.asarray(Image.open(RELEASED / f"starter_v1_{name}.png")) for name in ("photo", "labels")
    )
    result = Segmenter.load(tmp_path / "old.safetensors", "cpu", "float32")(photo)
    assert expected.sum() > 1000 and (result.labels != expected).sum() < 5
    assert result.glass is None and result.floor is None


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data.replace(b'"format_version":"2"', b'"format_version":"9"'), "upgrade"),
        (lambda data: data.replace(b"lqdm_ros.model", b"someone.else.s"), "not an lqdm_ros model"),
    ],
)
def test_a_damaged_file_gets_one_clear_message(tiny_model, lqdm, tmp_path, damage, words):
    (tmp_path / "bad.safetensors").write_bytes(damage(tiny_model.read_bytes()))
    put(tmp_path / "a.png", square()[0])
    status, text = lqdm("segment", "a.png", "--out", "o", "--model", "bad.safetensors")
    assert status == 1 and len(text.splitlines()) == 1
    assert "bad.safetensors" in text and words in text


def test_a_missing_file_is_named():
    with pytest.raises(LqdmError, match=r"no model file at 'nowhere\.safetensors'"):
        Segmenter.load("nowhere.safetensors")


def redescribed(model, path, architecture=(), **changes):
    with safe_open(model, "pt") as file:
        metadata = file.metadata()
    spec = json.loads(metadata["spec"]) | changes
    spec["architecture"].update(architecture)
    save_file(load_file(model), path, metadata | {"spec": json.dumps(spec)})
    return path


def test_a_file_cannot_send_the_loader_to_another_source(tiny_model, tmp_path):
    path = redescribed(tiny_model, tmp_path / "a", {"backbone": f"local-dir:{tmp_path}"})
    with pytest.raises(LqdmError, match="no backbone named"):
        Segmenter.load(path)


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ({"queries": 10**12}, "wrong shape"),
        ({"upscale_width": 10**7}, "wrong shape"),
        ({"upscale_steps": 10**6}, "upscale_steps"),
        ({"patch_size": 1, "position_size": 4096}, "position_size"),
    ],
    ids=str,
)
def test_sizes_that_no_memory_could_hold_are_refused_unbuilt(tiny_model, tmp_path, claim, words):
    with pytest.raises(LqdmError, match=words):
        Segmenter.load(redescribed(tiny_model, tmp_path / "a", claim))


def test_control_characters_in_a_files_text_go_no_further(tiny_model, tmp_path):
    names, credits = ["background", "oil\x1b[2J\nwater"], ["\x9b31mme"]
    spec = Segmenter.load(
        redescribed(tiny_model, tmp_path / "a", class_names=names, credits=credits)
    ).spec
    assert spec.class_names[1] == "oil [2J water" and spec.credits == [" 31mme"]


def test_the_starter_is_small_and_describes_itself(starter):
    assert all(path.stat().st_size <= 25e6 for path in STARTERS.values())
    assert starter.class_names == ["background", "liquid"]
    assert starter.spec.credits and starter.spec.scores and starter.spec.hub_blocks


def test_with_no_network_the_starter_says_what_to_do_and_its_export_works(
    lqdm, tmp_path, spill_photo
):
    put(tmp_path / "a.png", spill_photo)
    assert (
        lqdm("export", "--pictures", "a.png", "--out", "whole.safetensors", "--device", "cpu")[0]
        == 0
    )
    script = (
        "from lqdm_core.tools.cli.main import main\n"
        "for model in 'starter', 'whole.safetensors':\n"
        "    print('status', main(['segment', 'a.png', '--out', 'o', '--model', model]))"
    )
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    offline["XDG_CACHE_HOME"] = str(tmp_path / "empty")
    done = subprocess.run(
        [sys.executable, "-c", script], env=offline, capture_output=True, text=True
    )
    assert "lqdm export" in done.stderr and "Traceback" not in done.stderr
    assert [line for line in done.stdout.splitlines() if "status" in line] == [
        "status 1",
        "status 0",
    ]
