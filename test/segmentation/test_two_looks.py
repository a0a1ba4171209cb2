import numpy as np
import pytest
from pydantic import ValidationError
from safetensors import safe_open
from tiny import save_two_looks, square

from lqdm_core import LqdmError, Segmenter
from lqdm_core.segmentation.export import export_model
from lqdm_core.segmentation.models.model_file import read_tensors
from lqdm_core.segmentation.models.spec import STARTERS, Marking
from lqdm_core.segmentation.runtimes import devices
from lqdm_core.segmentation.runtimes.backend import Plan
from lqdm_core.segmentation.runtimes.marking import foreground, marks, window_round
from lqdm_core.segmentation.segmenter import LayerModels
from lqdm_core.sim.drive import Drive

PHOTO = square()[0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return save_two_looks(tmp_path_factory.mktemp("looks"))


def scores_of(probabilities):
    return np.float32([1 - probabilities, probabilities])


def confirmed_by(file, scores, rgb, look):
    """Returns the scores of both looks, where `look` gives the second's for its part of `rgb`."""
    backend = Segmenter.load(file, "cpu", "float32").backend
    second = backend.second.backend
    second.prepare = lambda part: (part[None], Plan(part.shape[:2]))
    second.run = lambda parts, boundary: look(parts[0])[None]
    return backend.confirm(scores, rgb)[0]


def test_the_large_model_looks_only_at_a_suspected_spill(starter, spill_photo, monkeypatch):
    looks = []
    second = starter.backend.second.backend
    look = second.run
    monkeypatch.setattr(second, "run", lambda *a: looks.append(a) or look(*a))
    drive = Drive()
    drive.scene.spills = []
    dry = drive.photo(0.8)
    before = starter(dry)
    assert not looks and not before.labels.any()
    assert starter(spill_photo).labels.any() and len(looks) == 1
    assert np.array_equal(starter(dry).confidence, before.confidence) and len(looks) == 1


@pytest.mark.parametrize(("first", "second", "both"), [(0.9, 0.01, 0.232), (0.4, 0.99, 0.89)])
def test_a_sure_second_look_overrules_a_doubtful_first(files, first, second, both):
    scores = scores_of(np.full((8, 8), first))
    together = confirmed_by(files[0], scores, PHOTO, lambda _: scores_of(np.full((16, 16), second)))
    np.testing.assert_allclose(foreground(together), both, atol=1e-3)


@pytest.mark.parametrize("corner", [(2, 3), (40, 60), (20, 30), (3, 58)])
def test_what_the_second_look_sees_close_up_lands_where_it_lies(files, corner):
    spill = np.zeros((48, 64), bool)
    spill[corner[0] : corner[0] + 6, corner[1] : corner[1] + 4] = True
    rgb = np.dstack([255 * np.kron(spill, np.ones((10, 10), np.uint8))] * 3)
    seen = []

    def look(part):
        seen.append(part.shape[1])
        return scores_of(np.where(part[..., 0], 0.99, 0.01))

    together = confirmed_by(files[0], scores_of(np.where(spill, 0.4, 0.1)), rgb, look)
    marked = np.argwhere(foreground(together) > 0.5) / together.shape[1:]
    expected = np.argwhere(rgb[..., 0]) / rgb.shape[:2]
    assert seen[0] == pytest.approx(0.6 * 640, abs=2)
    np.testing.assert_allclose(marked.min(0), expected.min(0), atol=0.005)
    np.testing.assert_allclose(marked.max(0), expected.max(0), atol=0.005)


def test_suspicions_far_apart_are_all_in_the_window():
    suspected = np.zeros((48, 64), bool)
    suspected[30, 2] = suspected[45, 60] = True
    assert window_round(suspected, 0.6) == (0, 0, 1)


def test_settings_that_would_mark_after_one_look_are_refused(tmp_path):
    with pytest.raises(ValidationError, match="marked with one look"):
        save_two_looks(tmp_path, suspicion=0.8, marking={"threshold": 0.3, "core": 0.6})


def test_nan_from_the_second_look_is_an_error_and_never_a_clear_mask(files):
    segmenter = Segmenter.load(files[0], "cpu", "float32")
    segmenter.backend.second.backend.net.network.heads["liquid"].class_head.bias[0] = np.nan
    with pytest.raises(LqdmError, match="NaN"):
        segmenter(PHOTO)


@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
def test_an_export_holds_both_looks(files, tmp_path, name):
    export_model(files[0], tmp_path / name, [PHOTO], (64, 48), "cpu")
    got, both, first = (
        Segmenter.load(model, "cpu", "float32")(PHOTO).confidence.astype(int)
        for model in (tmp_path / name, *files[:2])
    )
    assert np.abs(got - both).max() <= 1 and np.abs(got - first).mean() > 3


def test_only_a_file_that_needs_it_has_the_new_format(files):
    for path, version in zip(files, "322", strict=True):
        with safe_open(path, "numpy") as file:
            assert file.metadata()["format_version"] == version
            assert "kinds" not in file.metadata()["spec"]  # a key that those formats refuse


def test_the_starter_is_the_small_one_and_the_large_one():
    for look, name in enumerate(("starter_small", "starter_large")):
        alone = read_tensors(STARTERS[name])[1]
        tensors = read_tensors(STARTERS["starter"], look)[1]
        assert tensors and all(value.equal(alone[key]) for key, value in tensors.items())


def test_glass_and_floor_beside_another_liquid_model_load_no_second_look(tiny_model):
    models = LayerModels.load({"liquid": tiny_model, "glass": "starter"}, "cpu")
    assert models.segmenters["glass"].backend.second is None


def test_a_core_must_cover_its_share_of_the_image():
    probabilities = np.full((20, 20), 0.3)
    probabilities[0, :3] = 0.95
    assert marks(probabilities, Marking(threshold=0.2, core=0.9, core_area=0.005)).all()
    assert not marks(probabilities, Marking(threshold=0.2, core=0.9, core_area=0.01)).any()


@pytest.mark.parametrize(
    ("cores", "threads"), [(1, [1, 1]), (2, [1, 2]), (4, [2, 4]), (32, [2, 4])]
)
def test_a_robot_is_left_cores_unless_it_names_a_number(cores, threads, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(devices.os, "sched_getaffinity", lambda _: range(cores))
    assert [devices.sparing_thread_count(0, look) for look in (0, 1)] == threads
    assert devices.sparing_thread_count(7, 0) == 7


def test_the_first_run_says_that_it_compiles_and_the_next_is_silent(
    files, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("lqdm_core.common.terminal.INTERVAL_S", 0.01)
    Segmenter.load(files[0], "cpu")
    said = capsys.readouterr().err
    assert said.count("for the first run only") == 2 and "still compiling test_vit" in said
    Segmenter.load(files[0], "cpu")
    assert not capsys.readouterr().err
