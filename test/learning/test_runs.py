import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys

import pytest
import tiny
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lqdm_core import LqdmError, Segmenter
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.learning.evaluation import evaluate
from lqdm_core.learning.train import losses
from lqdm_core.learning.train.recipe import Trainer, load_recipe
from lqdm_core.learning.train.run import TrainingRun, _make_fabric, train
from lqdm_core.segmentation.models.model_file import load_model
from lqdm_core.segmentation.runtimes import devices

CONFIGS = tiny.ROOT / "training" / "configs"
TRAIN = [sys.executable, str(tiny.ROOT / "training" / "train.py")]
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}
QUICK = [
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "data.workers=0",
    "loss.points=256",
]
SHRUNK = [
    "pretrained=false",
    "preprocessing.size=[64,64]",
    "trainer.steps=2",
    "trainer.batch_size=4",
    "trainer.device_batch_size=2",
]

KILLED_AT_STEP_10 = """
import runpy, signal, sys
from lqdm_core.learning.train.run import TrainingRun
check = TrainingRun._require_finite
TrainingRun._require_finite = (
    lambda self, x: signal.raise_signal(signal.SIGKILL) if self.loop.step == 10 else check(self, x)
)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.squares(tmp_path / "set", 7)
    settings = {
        "model": tiny.LQDM,
        "pretrained": False,
        "preprocessing": {"size": [64, 64]},
        "data": {"train": [{"path": "set"}], "val": [{"path": "set"}]},
        "optimiser": {"lr": 2e-3, "clip_norm": 1},
        "trainer": {"steps": 4, "batch_size": 4, "checkpoint_every": 2, "validate_every": 100},
    }
    return tiny.put(tmp_path / "tiny.yaml", yaml.safe_dump(settings))


def run(path, *overrides):
    return train(load_recipe(path, [*QUICK, *overrides]))


def checkpoint(folder):
    return torch.load(folder / "last.ckpt", weights_only=True)


@pytest.mark.parametrize("model", [tiny.LQDM, tiny.TRANSLAB], ids=["lqdm", "translab"])
def test_a_run_learns_logs_and_ends_in_a_model_file(recipe, model, capsys):
    path = run(
        recipe,
        f"model={model}",
        "trainer.steps=90",
        "trainer.checkpoint_every=45",
        "loss.boundary_weight=1",
    )
    assert "7 photos, masks layout" in capsys.readouterr().out
    segmenter = Segmenter.load(path, "cpu", "float32")
    photo, mask = tiny.square(999)
    assert (segmenter(photo).labels == mask).mean() > 0.9
    assert segmenter.spec.scores["set_val/mean_iou"] > 0.55
    tags = EventAccumulator(str(path.parent)).Reload().Tags()
    assert {"loss/mask", "loss/boundary", "set_val/mean_iou"} <= set(tags["scalars"]) and tags[
        "images"
    ]
    if model is tiny.LQDM:
        assert not load_model(path)[1].masking.any()


def test_a_new_run_never_overwrites_an_old_one(recipe):
    first = run(recipe)
    before = first.read_bytes()
    assert run(recipe, "trainer.seed=1").parent != first.parent and first.read_bytes() == before


def test_the_cache_gives_the_uncached_runs_weights_and_is_reused(recipe, tmp_path):
    frozen = ["frozen_blocks=2", "optimiser.name=sgd", "optimiser.lr=0.1"]
    plain, cached = (
        load_model(run(recipe, *frozen, *more))[1] for more in ([], ["data.cache=cache"])
    )
    torch.testing.assert_close(cached.state_dict(), plain.state_dict(), atol=2e-3, rtol=0)
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
    run(recipe, *frozen, "data.cache=cache")
    assert len(files) == 16 and files == {
        path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()
    }


@pytest.mark.parametrize(
    ("name", "make", "overrides", "classes"),
    [
        ("lqdm_lqds", tiny.lqds, [], 15),
        (
            "lqdm_lqds",
            tiny.lqds,
            ["model.cross_attention=false", "trainer.precision=bf16-mixed"],
            15,
        ),
        ("lqdm_lqds", tiny.lqds, ["model.boundary_branch=false"], 15),
        ("lqdm_lqds", tiny.trans10k, ["data.train.0.format=auto", "data.val.0.format=auto"], 3),
        ("lqdm_ade20k", tiny.ade20k, [], 150),
        ("lqdm_base", tiny.lqds, [], 15),
        ("translab_trans10k", tiny.trans10k, [], 3),
        ("translab_trans10k", tiny.trans10k, ["model.bam=[c1]", "loss.boundary_loss=focal"], 3),
        (
            "translab_trans10k",
            tiny.trans10k,
            ["model.bam=[]", "model.boundary_stream=false", "model.fuse_c2=false"],
            3,
        ),
    ],
)
def test_the_papers_recipes_and_ablations_take_steps(name, make, overrides, classes, tmp_path):
    backbone = "test_resnet" if "translab" in name else "test_vit"
    places = [
        f"data.root={make(tmp_path / 'set')}",
        f"out={tmp_path}",
        f"model.backbone={backbone}",
    ]
    path = run(CONFIGS / f"{name}.yaml", *SHRUNK, *places, *overrides)
    assert (
        len(Segmenter.load(path).class_names) == classes
        and checkpoint(path.parent)["global_step"] == 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lqdm_lqds", "lqdm_ade20k", "translab_trans10k"])
def test_the_papers_recipes_take_steps_at_full_size(name, tmp_path):
    gc.collect()  # the last case's 7 GB of weights and optimiser state
    root = getattr(tiny, name.split("_")[1])(tmp_path / "set")
    batch = 2 if "translab" in name else 1
    sizes = ["trainer.steps=2", f"trainer.batch_size={batch}", "pretrained=false", "data.val=[]"]
    overrides = [*sizes, f"data.root={root}", f"out={tmp_path}", "trainer.accelerator=cpu"]
    path = train(load_recipe(CONFIGS / f"{name}.yaml", overrides))
    count = sum(parameter.numel() for parameter in load_model(path)[1].parameters())
    assert count == {"lqdm_lqds": 453_667_840, "lqdm_ade20k": 453_667_840 + 135 * 1153}.get(
        name, 40_146_929
    )
    assert torch.load(path.parent / "last.ckpt", mmap=True)["optimizer_states"][0]["state"]


def test_fine_tuning_the_starter_on_new_classes_keeps_what_it_knew(
    tmp_path, spill_photo, spill_view
):
    tiny.put(
        tiny.squares(tmp_path / "set", 2, class_id=2) / "classes.txt", "background\nliquid\npaint"
    )
    small = [
        "trainer.steps=1",
        "trainer.batch_size=2",
        f"data.root={tmp_path / 'set'}",
        f"out={tmp_path}",
    ]
    path = run(CONFIGS / "finetune.yaml", *small)
    segmenter = Segmenter.load(path, "cpu")
    assert segmenter.class_names == ["background", "liquid", "paint"] and segmenter.spec.credits
    assert (segmenter(spill_photo).labels[spill_view.liquid > 0] == 1).mean() > 0.7
    assert path.stat().st_size < 30e6  # the frozen blocks still come from the hub


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(recipe, tmp_path, monkeypatch):
    calls, real = iter(range(100)), losses.boundary_loss
    monkeypatch.setattr(
        losses, "boundary_loss", lambda *a: real(*a) * (torch.nan if next(calls) == 3 else 1)
    )
    with pytest.raises(LqdmError, match="NaN at step 3"):
        run(recipe)
    kept = checkpoint(tmp_path / "runs/tiny/001")
    assert kept["global_step"] == 2 and all(
        value.isfinite().all() for value in kept["state_dict"].values()
    )
    assert not (tmp_path / "runs/tiny/001/model.safetensors").exists()


def test_sigterm_is_no_success_and_says_how_to_carry_on(recipe, monkeypatch):
    forward = losses.LqdmLoss.forward
    monkeypatch.setattr(
        losses.LqdmLoss, "forward", lambda *a: signal.raise_signal(signal.SIGTERM) or forward(*a)
    )
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with pytest.raises(LqdmError, match="--resume runs/tiny/001"):
            run(recipe)
    finally:
        signal.signal(signal.SIGTERM, handler)


def test_bad_data_stops_a_run_before_it_starts(recipe, tmp_path):
    tiny.put(tmp_path / "photos/a.jpg", tiny.square()[0])
    for override, words in [
        ("data.train.0.path=photos", "format: dry"),
        ("data.val.0.split=test", "no 'test' split"),
        ("data.val.0.split=train", "its own training photos"),
    ]:
        with pytest.raises(LqdmError, match=words):
            run(recipe, override)
    assert not (tmp_path / "runs").exists()


def test_an_unknown_recipe_key_gets_one_line_and_a_non_zero_exit(recipe):
    done = subprocess.run(
        [*TRAIN, "--config", recipe, "trainer.step=3"], capture_output=True, text=True
    )
    assert done.returncode == 1 and done.stderr == f"error: {recipe}: unknown key 'trainer.step'\n"


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(recipe, tmp_path):
    longer = [
        "trainer.steps=16",
        "trainer.checkpoint_every=4",
        "trainer.device_batch_size=2",
        "data.val=[]",
    ]
    folder = tmp_path / "runs/tiny/001"
    command = [sys.executable, "-c", KILLED_AT_STEP_10, *TRAIN[1:], "--config", recipe]
    assert subprocess.run([*command, *QUICK, *longer], env=ONE_THREAD).returncode == -signal.SIGKILL
    assert checkpoint(folder)["global_step"] == 8
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the killed run, so that sums round alike
    try:
        resumed = train(load_recipe(folder / "recipe.yaml"), folder)
        unbroken = run(recipe, *longer)
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*(load_model(path)[1].state_dict() for path in (resumed, unbroken)))
    again = train(load_recipe(folder / "recipe.yaml"), folder)  # with nothing left to do
    torch.testing.assert_close(*(load_model(path)[1].state_dict() for path in (again, unbroken)))


def test_a_released_checkpoint_resumes_with_its_optimiser(recipe, tmp_path):
    folder = shutil.copytree(tiny.ROOT / "test/released/run_v1", tmp_path / "moved")
    train(load_recipe(folder / "recipe.yaml", ["trainer.steps=4"]), folder)
    states = checkpoint(folder)["optimizer_states"][0]["state"].values()
    assert {int(state["step"]) for state in states} == {4}
    (steps,) = {
        event.step for event in EventAccumulator(str(folder)).Reload().Scalars("loss/total")
    }
    assert steps == 3  # a fresh start would have logged step 1 too


@pytest.mark.parametrize("version", [2, 3])
def test_a_later_checkpoint_resumes_with_its_three_heads(version, recipe, tmp_path):
    folder = shutil.copytree(tiny.ROOT / f"test/released/run_v{version}", tmp_path / "moved")
    before = checkpoint(folder)["state_dict"]
    for masks in ("glass_masks", "floor_masks"):
        tiny.squares(tmp_path / "set", 7, masks)
    train(load_recipe(folder / "recipe.yaml", ["trainer.steps=42"]), folder)
    after = checkpoint(folder)
    assert {int(s["step"]) for s in after["optimizer_states"][0]["state"].values()} == {42}
    torch.testing.assert_close(after["state_dict"], before, atol=0.01, rtol=0)


def test_two_processes_train_and_score_as_one_does(recipe, tmp_path):
    overrides = [
        "trainer.devices=2",
        "trainer.steps=60",
        "trainer.checkpoint_every=30",
        "loss.boundary_weight=1",
    ]
    subprocess.run(
        [*TRAIN, "--config", recipe, *QUICK, *overrides],
        env=ONE_THREAD | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=300,
    )
    (folder,) = (tmp_path / "runs/tiny").iterdir()
    segmenter = Segmenter.load(folder / "model.safetensors", "cpu", "float32")
    alone = (
        evaluate(segmenter, Dataset(DatasetSource(path=tmp_path / "set"), "val"))
        .groups["all"]
        .summary()
    )
    assert alone["photos"] == 7 and alone["mean_iou"] > 0.4
    assert {f"set_val/{name}": value for name, value in alone.items()} == pytest.approx(
        segmenter.spec.scores, abs=1e-3
    )


def test_the_samples_reach_a_worker_by_pickle_as_from_python_3_14(recipe):
    mosaics = ["data.augment.mosaic=1", f"model={tiny.LQDM_HEADS}"]
    samples = TrainingRun(load_recipe(recipe, [*QUICK, *mosaics]), None).samples
    copy = pickle.loads(pickle.dumps(samples))
    assert copy[3][0].equal(samples[3][0])


@pytest.mark.parametrize("accelerator", ["auto", "cuda"])
@pytest.mark.parametrize("rank", [0, 2])
def test_each_process_touches_only_its_own_gpu(rank, accelerator, monkeypatch):
    touched = []
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", touched.append)
    monkeypatch.setattr(devices, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(devices, "_run_a_kernel", touched.append)
    fabric = _make_fabric(Trainer(steps=1, accelerator=accelerator))
    assert fabric.device == torch.device("cuda", rank) and touched == [rank, rank]
