"""Training some of three masks, and keeping what a model knew."""

import numpy as np
import pytest
import tiny
import torch
import yaml
from test_runs import CONFIGS, checkpoint, run

from lqdm_core import LqdmError, Segmenter
from lqdm_core.learning.train import checkpoints
from lqdm_core.learning.train.recipe import load_recipe
from lqdm_core.learning.train.run import train
from lqdm_core.segmentation.models.model_file import load_model
from lqdm_core.segmentation.segmenter import LayerModels

FINETUNE = CONFIGS / "finetune.yaml"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changed(before, after):
    old, new = (load_model(path)[1].state_dict() for path in (before, after))
    return {".".join(name.split(".")[:2]) for name in old if not torch.equal(old[name], new[name])}


def dry_set(root):
    for split in ("train", "val"):
        for index in range(3):
            photo = np.random.default_rng(index).integers(90, 130, (48, 64, 3), np.uint8)
            tiny.put(root / "images" / split / f"{index}.jpg", photo)
            tiny.put(root / "masks" / split / f"{index}.png", 0 * photo[..., 0])
    tiny.put(root / "classes.txt", "background\nliquid")


def test_each_set_teaches_the_masks_that_it_labels(tmp_path):
    tiny.squares(tmp_path / "spills", 7)
    tiny.squares(tmp_path / "panes", 7, "glass_masks")
    sets = [{"path": "spills"}, {"path": "panes"}]
    settings = {
        "model": tiny.LQDM_HEADS,
        "pretrained": False,
        "preprocessing": {"size": [64, 64]},
        "data": {"train": sets, "val": sets, "cache": "cache"},
        "loss": {"boundary_weight": 1},
        "optimiser": {"lr": 4e-3},
        "keep_views": {"liquid": 5},
        "trainer": {"steps": 70, "batch_size": 6},
    }
    path = run(tiny.put(tmp_path / "r.yaml", yaml.safe_dump(settings)))
    spec = load_model(path)[0]
    # The same squares are in both sets, so a set that denied the other's mask would spoil it.
    assert (
        spec.scores["spills_val/mean_iou"] > 0.6 and spec.scores["panes_val_glass/mean_iou"] > 0.6
    )
    assert spec.kept_views == {"liquid": (5, 4, 4)}
    # No set taught floor, so that head's noise must reach nobody.
    result = Segmenter.load(path, "cpu")(tiny.square()[0])
    assert result.floor is None and result.glass is not None
    models = LayerModels.load({"liquid": path, "glass": "starter", "floor": "starter"}, "cpu")
    assert (
        models.segmenters["glass"] is models.segmenters["liquid"] is not models.segmenters["floor"]
    )
    with pytest.raises(LqdmError, match="never trained for floor"):
        LayerModels.load({"floor": path}, "cpu")


def test_a_fine_tuned_model_runs_alone_with_its_own_thresholds(tmp_path):
    both = tiny.save_two_looks(tmp_path, marking={"threshold": 0.9})[0]
    tiny.squares(tmp_path / "spills")
    overrides = [f"init={both}", "data.root=spills", "trainer.steps=2", "keep_knowledge=false"]
    tuned = Segmenter.load(train(load_recipe(FINETUNE, overrides)), "cpu", "float32")
    assert tuned.backend.second is None and tuned.spec.rule("liquid").threshold == 0.5


def test_heads_that_move_to_another_backbone_still_see(tmp_path):
    sets = [{"path": str(tiny.squares(tmp_path / "spills", 12))}]
    settings = {"model": tiny.LQDM_HEADS, "pretrained": False, "preprocessing": {"size": [64, 64]}}
    settings |= {"data": {"train": sets, "val": sets}, "loss": {"boundary_weight": 1}}
    settings |= {"optimiser": {"lr": 4e-3}, "trainer": {"steps": 50, "batch_size": 4}}
    recipe = tiny.put(tmp_path / "r.yaml", yaml.safe_dump(settings))
    donor = run(recipe)
    other = ["model.taps=[1, 2, 3]", "trainer.seed=1", "trainer.steps=10", "optimiser.lr=1.0e-9"]
    moved, fresh = (
        load_model(run(recipe, *other, f"heads_from={source}"))[0].scores["spills_val/mean_iou"]
        for source in (donor, "null")
    )
    assert moved > 0.5 > fresh
    with pytest.raises(LqdmError, match="are not this model's"):
        run(recipe, "model.width=64", f"heads_from={donor}")


@pytest.mark.parametrize(
    ("masks", "classes", "override", "head"),
    [
        ("masks", "liquid", "name=a", "liquid"),
        ("masks", "Glass", "name=a", "glass"),
        ("floor_masks", None, "name=a", "floor"),
        ("masks", "tiles", "data.train.0.layers=[floor]", "floor"),
    ],
)
def test_fine_tuning_changes_the_labelled_mask_alone(tmp_path, masks, classes, override, head):
    start = tiny.save_tiny(tmp_path / "start.safetensors", tiny.LQDM_HEADS)
    tiny.squares(tmp_path / "set", 2, masks)
    if classes:
        tiny.put(tmp_path / "set/classes.txt", f"background\n{classes}")
    options = [f"init={start}", "data.root=set", "data.val=[]", "trainer.steps=2", override]
    assert changed(start, run(FINETUNE, *options)) == {f"heads.{head}", f"necks.{head}"}


def test_one_set_of_labels_cannot_serve_two_masks(tmp_path):
    start = tiny.save_tiny(tmp_path / "start.safetensors", tiny.LQDM_HEADS)
    tiny.squares(tmp_path / "set", 2)
    with pytest.raises(LqdmError, match="one set of labels"):
        run(FINETUNE, f"init={start}", "data.root=set", "data.train.0.layers=[liquid,glass]")


def test_fine_tuning_the_starter_on_dry_photos_keeps_its_spills(
    tmp_path, spill_photo, spill_view, capsys
):
    dry_set(tmp_path / "set")
    path = run(FINETUNE, "data.root=set", "trainer.steps=30", "trainer.batch_size=2")
    assert (Segmenter.load(path, "cpu")(spill_photo).labels[spill_view.liquid > 0]).mean() > 0.7
    printed = capsys.readouterr().out
    assert "before" in printed and "kept_liquid/hit_rate" in printed
    for untouched in ("rendered_glass", "rendered_floor"):
        row = next(line.split() for line in printed.splitlines() if line.startswith(untouched))
        assert row[1] == row[2]
    assert changed("starter", path) == {"heads.liquid"}


def test_a_model_that_has_gone_blind_is_refused_and_not_lost(tmp_path):
    dry_set(tmp_path / "set")
    rash = ["trainer.steps=3", "trainer.batch_size=2", "optimiser.lr=1"]
    with pytest.raises(LqdmError, match=r"gone blind.*rendered_liquid"):
        run(FINETUNE, "data.root=set", *rash)
    assert {path.name for path in tmp_path.glob("runs/*/*/*.safetensors")} == {
        "rejected.safetensors"
    }


def test_a_run_resumes_after_its_starting_model_is_gone(tmp_path):
    start = tiny.save_tiny(tmp_path / "start.safetensors")
    tiny.squares(tmp_path / "set", 2)
    folder = run(FINETUNE, f"init={start}", "data.root=set", "trainer.steps=1").parent
    start.unlink()
    train(load_recipe(folder / "recipe.yaml", ["trainer.steps=2"]), folder)
    assert checkpoint(folder)["global_step"] == 2


def test_a_version_1_fine_tuning_of_the_first_starter_resumes_as_that_model(tmp_path):
    first = checkpoints.FIRST_STARTER
    tiny.squares(tmp_path / "set", 2)
    options = ["init=null", f"model={first['architecture']}", "frozen_blocks=9", "data.root=set"]
    options += ["preprocessing.size=[224,294]", "data.val=[]", "trainer.batch_size=1"]
    folder = run(FINETUNE, *options, "trainer.steps=1").parent
    stored = checkpoint(folder) | {"lqdm_ros": {"version": 1, "scores": {}}}
    torch.save(stored, folder / "last.ckpt")
    as_released = ["init=starter", "model=null", "frozen_blocks=null", "preprocessing=null"]
    path = train(load_recipe(folder / "recipe.yaml", [*as_released, "trainer.steps=2"]), folder)
    spec = load_model(path)[0]
    assert (spec.architecture.name, spec.hub_blocks) == ("lqdm", 9)
    assert checkpoint(folder)["global_step"] == 2
