"""Against outputs of the authors' implementations, filled with seeded random weights."""

import json
import pickle

import numpy as np
import pytest
import torch
from gmac import count_gmac
from PIL import Image
from tiny import ROOT

from lqdm_core import Segmenter
from lqdm_core.common.media.photos import read_photo
from lqdm_core.learning.train.recipe import load_recipe
from lqdm_core.segmentation.models.authors import import_checkpoint
from lqdm_core.segmentation.models.model_file import build_network, load_model
from lqdm_core.segmentation.models.translab import resize
from lqdm_core.segmentation.runtimes.torch_backend import normalise

CASES = ROOT / "test" / "parity"


def authors_tensors(name):
    case = json.loads((CASES / f"{name}.json").read_text())
    tensors = {}
    for index, (key, shape, mean, std) in enumerate(case["tensors"]):
        values = np.asarray(
            np.random.RandomState(case["seed"] + index).standard_normal(shape) * std + mean
        )
        tensors[key] = torch.from_numpy(
            values.astype(np.int64 if "num_batches" in key else np.float32)
        )
    return case, tensors


def error(got, expected):
    return np.linalg.norm(got.numpy().reshape(expected.shape) - expected) / np.linalg.norm(expected)


def network_input(name, spec):
    image = torch.from_numpy(read_photo(CASES / f"{name}_square.png")).permute(2, 0, 1)[None]
    return normalise(image, spec.preprocessing)


@pytest.mark.parametrize("mode", ["annealed", "masked"])
@pytest.mark.parametrize("name", ["lqdm_tiny", pytest.param("lqdm_paper", marks=pytest.mark.slow)])
@torch.no_grad()
def test_lqdm_matches_the_authors(name, mode, lqdm, tmp_path):
    case, tensors = authors_tensors(name)
    tensors["network.attn_mask_probs"] = torch.tensor(case["attn_mask_probs"][mode])
    torch.save({"state_dict": {**tensors, "criterion.empty_weight": torch.ones(16)}}, "a.ckpt")
    del tensors
    status, text = lqdm("import", "a.ckpt", "--out", "a.safetensors")
    assert status == 0 and "assumed" in text
    expected, tolerance = np.load(CASES / f"{name}.npz"), 1e-3 if mode == "masked" else 1e-4

    spec, network = load_model(tmp_path / "a.safetensors")
    for lean in (False, True):
        classes, masks = network(network_input(name, spec), lean, boundary=False).predictions[-1]
        step = case["logit_step"]
        assert error(classes, expected[f"{mode}_class_logits"]) < tolerance
        assert error(masks[..., ::step, ::step], expected[f"{mode}_mask_logits"]) < tolerance

    backend, wide = (
        Segmenter.load("a.safetensors", "cpu").backend,
        read_photo(CASES / f"{name}_wide.png"),
    )
    scores = backend.score(*backend.prepare(wide))
    full = torch.nn.functional.interpolate(
        torch.from_numpy(scores)[None], wide.shape[:2], mode="bilinear"
    )
    step = case["score_step"]
    assert error(full[..., ::step, ::step], expected[f"{mode}_wide_scores"]) < tolerance
    labels = np.asarray(Image.open(CASES / f"{name}_wide_{mode}_labels.png"))
    assert (backend.finish(scores, wide.shape[:2]).labels == labels).mean() >= 0.999


@torch.no_grad()
def test_translab_matches_the_authors(lqdm, tmp_path):
    case, tensors = authors_tensors("translab")
    torch.save(tensors, "16.pth", _use_new_zipfile_serialization=False)
    status, text = lqdm("import", "16.pth", "--out", "t.safetensors")
    assert status == 0 and "40,146,929 parameters" in text and "commercial" in text

    spec, network = load_model(tmp_path / "t.safetensors")
    expected, step = np.load(CASES / "translab.npz"), case["logit_step"]
    for key, logits in network(network_input("translab", spec))._asdict().items():
        assert error(resize(logits, (512, 512))[..., ::step, ::step], expected[key]) < 1e-4
    segmenter = Segmenter.load("t.safetensors", "cpu")
    labels = segmenter(read_photo(CASES / "translab_square.png")).labels
    assert (labels == np.asarray(Image.open(CASES / "translab_square_labels.png"))).mean() >= 0.999
    assert not any(isinstance(m, torch.nn.BatchNorm2d) for m in segmenter.backend.net.modules())


def test_the_paper_recipe_has_the_papers_size_and_costs_at_most_575_gmac():
    recipe = load_recipe(ROOT / "training/configs/lqdm_lqds.yaml")
    from lqdm_core.segmentation.models.spec import ModelSpec

    spec = ModelSpec(
        architecture=recipe.model,
        class_names=list("abcdefghijklmno"),
        preprocessing=recipe.preprocessing,
    )
    with torch.device("meta"):
        network = build_network(spec).eval().requires_grad_(False)
        network.masking = torch.zeros(4, device="cpu")
        image = torch.zeros(1, 3, 512, 512)
    assert sum(parameter.numel() for parameter in network.parameters()) == 453_667_840
    assert 565 < count_gmac(lambda: network(image, lean=True, boundary=False)) <= 575
    assert count_gmac(lambda: network(image)) > 730


def test_missing_and_unexpected_tensors_are_refused_by_name(lqdm, tmp_path):
    _, tensors = authors_tensors("lqdm_tiny")
    tensors["network.stranger"] = tensors.pop("network.mask_head.2.bias")
    torch.save({"state_dict": tensors}, "a.ckpt")
    status, text = lqdm("import", "a.ckpt", "--out", "a.safetensors")
    assert status == 1 and not (tmp_path / "a.safetensors").exists()
    assert "missing tensors: network.mask_head.2.bias" in text
    assert "unexpected tensors: network.stranger" in text


def test_tensors_outside_the_network_are_skipped_and_listed(lqdm):
    _, tensors = authors_tensors("lqdm_tiny")
    extra = {"criterion.boundary_weight": torch.ones(1), "metrics.0.confmat": torch.ones(2, 2)}
    torch.save({"state_dict": tensors | extra}, "a.ckpt")
    status, text = lqdm("import", "a.ckpt", "--out", "a.safetensors")
    assert status == 0 and f"outside the network: {', '.join(extra)}" in text


def test_a_checkpoint_without_the_boundary_branch_imports_as_eomt(tmp_path):
    _, tensors = authors_tensors("lqdm_tiny")
    torch.save(
        {"state_dict": {k: v for k, v in tensors.items() if "boundary" not in k}}, tmp_path / "a"
    )
    assert not import_checkpoint(tmp_path / "a")[1].has_boundary


def test_pickled_code_is_never_run(lqdm, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"state_dict": {}, "extra": Trap()}, "a.ckpt", pickle_module=pickle)
    status, text = lqdm("import", "a.ckpt", "--out", "a.safetensors")
    assert status == 1 and "pickled code" in text and not (tmp_path / "sprung").exists()


def test_a_truncated_checkpoint_is_named(lqdm, tmp_path):
    torch.save({"weights": torch.zeros(1000)}, "a.ckpt")
    (tmp_path / "a.ckpt").write_bytes((tmp_path / "a.ckpt").read_bytes()[:900])
    status, text = lqdm("import", "a.ckpt", "--out", "a.safetensors")
    assert status == 1 and "a.ckpt is truncated" in text
