import cv2
import numpy as np
import pytest
import torch
from tiny import put

from lqdm_core import Segmenter
from lqdm_core.common.media.inputs import NamedImage, VideoWriter
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.learning.adapt import run
from lqdm_core.learning.adapt.lap import Learner, pick_varied, read_lap, upright
from lqdm_core.segmentation.models.model_file import load_model
from lqdm_core.segmentation.models.spec import open_model
from lqdm_core.segmentation.runtimes.torch_backend import TorchBackend
from lqdm_core.sim.drive import Drive
from lqdm_core.sim.materials import made_up_panorama
from lqdm_core.sim.pouring import pour


def lap(folder, wet=False, count=8):
    drive = Drive(camera=Camera.from_field_of_view(320, 240, 70))
    drive.scene.spills = drive.scene.spills if wet else []
    for index in range(count):
        put(folder / f"{index}.png", drive.photo(index / count))
    return folder


def noise(seed):
    coarse = np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, (64, 48))


def test_a_lap_of_any_length_gives_a_bounded_even_choice_without_the_standing_still():
    for length in (100, 1000):
        images = (NamedImage(str(n // 3), noise(n // 3)) for n in range(3 * length))
        names = [int(frame.name) for frame in pick_varied(images, most=40)]
        assert 20 <= len(names) <= 40 and len(set(np.diff(names))) == 1
        assert names[0] == 0 and names[-1] > 0.9 * length


def test_a_bag_and_a_video_are_laps_too(lqdm, tmp_path):
    video = VideoWriter(tmp_path / "lap.mp4", 10)
    for seed in range(5):
        video.add(noise(seed))
    video.close()
    assert len(read_lap(tmp_path / "lap.mp4")[0]) == 5
    assert lqdm("synth", "--bag", "--out", "bag", "--count", 4, "--size", "96x72")[0] == 0
    frames, failures = read_lap(tmp_path / "bag")
    assert len(frames) > 1 and frames[0].rgb.shape == (72, 96, 3) and not failures


@pytest.mark.parametrize("roll", [1, 2])
def test_a_rolled_cameras_lap_is_learnt_upright(roll):
    photo = Drive(
        camera=Camera.from_field_of_view(320, 240, 70), floor_from_camera=camera_mount(0.7, 8)
    ).photo(0)
    frames = pick_varied([NamedImage("a", np.ascontiguousarray(np.rot90(photo, roll)))])
    assert np.array_equal(upright(Learner("starter"), frames)[0].rgb, photo)


def test_poured_spills_stay_on_the_floor_and_change_nothing_else(spill_view, spill_photo):
    floor = spill_view.floor[::2, ::2] > 0
    photo = np.ascontiguousarray(spill_photo[::2, ::2])
    for seed in range(4):
        rng = np.random.default_rng(seed)
        wet, liquid = pour(rng, photo, floor, made_up_panorama(rng))
        change = cv2.absdiff(wet, photo).max(axis=2)
        near = cv2.dilate(liquid, np.ones((21, 21))) > 0
        assert (liquid == 1).mean() >= 0.005 and not liquid[~floor].any()
        assert change[liquid == 1].mean() > 4 and (change[~near] > 1).mean() < 0.002
    assert not pour(rng, photo, floor & False, made_up_panorama(rng))[1].any()


def test_adapting_changes_only_the_liquid_head_and_keeps_its_spills(
    lqdm, tmp_path, spill_photo, spill_view
):
    status, text = lqdm("adapt", lap(tmp_path / "lap"), "--out", "m.safetensors", "--steps", 8)
    assert status == 0 and "false alarms" in text and "hit rate" in text
    assert (tmp_path / "m_sheet.png").exists()
    old, new = (load_model(model)[1].state_dict() for model in ("starter", "m.safetensors"))
    changed = {name.split(".")[1] for name in old if not torch.equal(old[name], new[name])}
    assert changed == {"liquid"}
    adapted = Segmenter.load("m.safetensors", "cpu")
    assert adapted.spec.second_look == load_model("starter")[0].second_look is not None
    labels = adapted(spill_photo).labels
    assert labels[spill_view.liquid > 0].mean() > 0.7


def test_what_was_marked_is_unlearnt_and_rehearsal_saves_other_spills(spill_photo, monkeypatch):
    learner = Learner("starter")
    view = learner.look(spill_photo)[0]  # said to be dry, as a stain that looks wet would be
    before = learner.mark(learner.probabilities(view)).mean()
    learner.train([view], [], 50)
    assert learner.mark(learner.probabilities(view)).mean() < 0.1 * before
    rehearsed = learner.still_found()
    learner.blend(0)
    assert learner.still_found() == 1
    monkeypatch.setattr("lqdm_core.learning.train.objective.REHEARSAL_WEIGHT", 0)
    learner.train([view], [], 50)
    assert learner.still_found() < rehearsed - 0.3


def test_a_dismissed_image_is_learnt_as_dry_however_wet_it_looks(
    lqdm, tmp_path, spill_photo, monkeypatch
):
    taught = []
    monkeypatch.setattr(
        Learner, "train", lambda self, dry, *_: taught.extend(map(self.probabilities, dry))
    )
    put(tmp_path / "dismissed/a.jpg", spill_photo)
    options = "--dismissed", "dismissed", "--out", "m.safetensors", "--steps", 4
    status, text = lqdm("adapt", lap(tmp_path / "lap"), *options)
    assert status == 0 and "on the whole lap 11.1%" in " ".join(text.split())
    assert max((view > 0.9).mean() for view in taught) > 0.01


def test_a_worse_model_is_not_written(lqdm, tmp_path, monkeypatch):
    monkeypatch.setattr("lqdm_core.learning.adapt.lap.OPTIMISER.lr", 1.0)
    monkeypatch.setattr(run, "BLENDS", (1.0,))
    status, text = lqdm("adapt", lap(tmp_path / "lap"), "--out", "m.safetensors", "--steps", 4)
    assert status == 1 and "worse" in text and not (tmp_path / "m.safetensors").exists()


@pytest.mark.parametrize("fault", ["real spill", "show a floor"])
def test_a_lap_that_would_mislead_is_refused_with_its_frames(lqdm, tmp_path, fault):
    if fault == "real spill":
        lap(tmp_path / "lap", wet=True)
    for seed in range(8) if fault == "show a floor" else ():
        put(tmp_path / "lap" / f"{seed}.png", np.full((48, 64, 3), 255 * (seed % 2), np.uint8))
    status, text = lqdm("adapt", "lap", "--out", "m.safetensors")
    assert status == 1 and fault in text and "m_sheet.png" in text
    assert {path.name for path in tmp_path.iterdir()} == {"lap", "m_sheet.png"}


def test_a_model_with_nothing_to_rehearse_is_not_adapted(lqdm, tmp_path, tiny_model):
    status, text = lqdm("adapt", ".", "--out", "m.safetensors", "--model", tiny_model)
    assert status == 1 and "forget" in text


def test_an_adapted_starter_kinds_still_names_spills(tmp_path):
    Learner("starter_kinds", "cpu").save(tmp_path / "m.safetensors", {})
    with open_model(tmp_path / "m.safetensors") as (spec, _):
        assert "dark" in spec.label_names("liquid")


def test_torch_gives_the_head_what_the_cpus_runtime_does(starter, spill_photo):
    """That is how adapting reads images on a GPU."""
    windows = starter.backend.prepare(spill_photo)[0]
    backends = starter.backend, TorchBackend(*load_model("starter"))
    for ours, torchs in zip(
        *(backend.features_and_scores(windows) for backend in backends), strict=True
    ):
        assert ours.shape == torchs.shape and np.corrcoef(ours.ravel(), torchs.ravel())[0, 1] > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("model", ["starter", "starter_large"])
def test_cuda_adapts_both_starters(lqdm, tmp_path, model):
    options = "--model", model, "--device", "cuda", "--steps", 8
    assert lqdm("adapt", lap(tmp_path / "lap"), "--out", "m.safetensors", *options)[0] == 0
