import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import LQDM, LQDM_HEADS, ROOT, TRANSLAB, put, square, squares, tiny_network, tiny_spec

from lqdm_core import LqdmError
from lqdm_core.learning.data.augment import Augmentation, Augmenter, segment_boundary
from lqdm_core.learning.data.dataset import Sample
from lqdm_core.learning.train import losses
from lqdm_core.learning.train.assembly import assemble
from lqdm_core.learning.train.losses import set_loss
from lqdm_core.learning.train.objective import masking_probabilities
from lqdm_core.learning.train.recipe import Loss, Recipe, load_recipe
from lqdm_core.learning.train.run import convert_sync_batchnorm
from lqdm_core.learning.train.samples import Samples, mix
from lqdm_core.learning.train.training_loop import Optimiser, make_optimiser
from lqdm_core.segmentation.models.lqdm import LqdmOutput, Prediction
from lqdm_core.segmentation.models.translab import TranslabOutput

CONFIGS = ROOT / "training" / "configs"


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_recipe_loads_also_as_windows_saves_it(path, tmp_path):
    for recipe in CONFIGS.glob("*.yaml"):
        put(tmp_path / recipe.name, "\ufeff" + recipe.read_text().replace("\n", "\r\n"))
    assert load_recipe(tmp_path / path.name) == load_recipe(path)


def test_overrides_reach_nested_keys_and_lists():
    recipe = load_recipe(
        CONFIGS / "starter_small.yaml", ["optimiser.lr=3e-4", "data.train.1.path=2024", "name=007"]
    )
    assert (recipe.optimiser.lr, str(recipe.data.train[1].path), recipe.name) == (
        3e-4,
        "2024",
        "007",
    )


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.querys=3", "unknown key 'model.querys'"),
        ("trainer.steps=-1", "trainer.steps"),
        ("data.train.99.path=x", "cannot apply"),
        ("steps", "key=value"),
    ],
)
def test_a_bad_override_is_named(override, words):
    with pytest.raises(LqdmError, match=words):
        load_recipe(CONFIGS / "starter_large.yaml", [override])


def test_a_boundary_has_its_thickness_and_ignores_the_frame_and_unlabelled_pixels():
    labels = np.zeros((20, 60), np.uint8)
    labels[:, 20:40], labels[:, 40:] = 1, 255
    assert np.flatnonzero(segment_boundary(labels, 1, 8).any(axis=0)).tolist() == list(
        range(16, 24)
    )


@pytest.mark.parametrize("geometry", ["crop", "scale_jitter", "squeeze"])
def test_augmentation_keeps_the_mask_on_the_photo_and_repeats_by_seed(geometry):
    augmenter = Augmenter(Augmentation(geometry=geometry, scale=(0.5, 1.0)), (64, 96))
    sample = Sample("a", *square())
    for seed in range(8):
        image, labels = augmenter(sample, seed)
        assert image.shape == (3, 64, 96) and torch.equal(image, augmenter(sample, seed)[0])
        assert ((image[0].int() - image[2] > 55) == (labels == 1)).float().mean() > 0.95


def test_sets_are_mixed_by_weight_and_processes_share_them_without_overlap():
    order = mix([10, 1000], [3, 1], 4000, seed=0)
    assert (order[:, 0] == 0).mean() == pytest.approx(0.75, abs=0.02)
    assert np.ptp(np.bincount(order[order[:, 0] == 0, 1])) <= 1

    class Numbered(Samples):
        def __init__(self):
            self.recipe = load_recipe(CONFIGS / "finetune.yaml", ["trainer.batch_size=8"])
            self.order, self.model = range(32), SimpleNamespace(device=torch.device("cpu"))

        def __getitem__(self, index):
            return torch.tensor(index), {}

    shares = [inputs for rank in (0, 1) for inputs, _ in Numbered().batches(3, rank, 2, 2)]
    assert sorted(torch.cat(shares).tolist()) == list(range(24, 32))


def test_the_boundary_losses_on_a_case_worked_out():
    logits, truth = torch.zeros(1, 4), torch.tensor([[1.0, 0, 0, 0]])
    assert losses.boundary_loss("bce", logits, truth) == pytest.approx(math.log(2))
    assert losses.boundary_loss("dice", logits, truth) == pytest.approx(1 - (1 + 1) / (2 + 1))
    assert losses.boundary_loss("focal", logits, truth) == pytest.approx(
        math.log(2) / 4 * (0.25 + 3 * 0.75) / 4
    )


def test_translab_adds_five_times_its_boundary_loss_to_cross_entropy():
    target = losses.make_target(square()[1], 8)
    output = TranslabOutput(torch.zeros(1, 3, 12, 16), torch.zeros(1, 1, 12, 16))
    terms = losses.TranslabLoss(Loss(boundary_loss="bce"))(output, [target])
    assert (terms["mask"], terms["boundary"]) == pytest.approx((math.log(3), 5 * math.log(2)))


def test_an_lqdm_query_is_asked_for_the_boundary_of_the_segment_it_matched():
    labels = np.zeros((32, 32), np.uint8)
    labels[4:12, 4:12], labels[18:30, 18:30] = 1, 2
    target, order = losses.make_target(labels, 2), [2, 0, 1]

    def logits(maps):
        return torch.cat((maps[order] * 40.0 - 20, torch.full((1, 32, 32), -20.0)))[None]

    masks = logits(target.labels == target.classes[:, None, None])
    prediction = Prediction(20 * torch.eye(4)[[*order, 3]][None], masks)
    loss = losses.LqdmLoss(Loss(points=500, boundary_weight=200), 4, (32, 32))
    right = loss(LqdmOutput([prediction], logits(target.boundaries)), [target])
    swapped = Prediction(prediction.class_logits.roll(1, 1), masks)
    assert right["boundary"] < 1e-3
    assert right["mask"] < loss(LqdmOutput([swapped], None), [target])["mask"] / 3
    assert (
        loss(LqdmOutput([prediction], logits(target.boundaries.roll(1, 0))), [target])["boundary"]
        > 50
    )
    blank = loss(LqdmOutput([prediction], 0 * masks), [target])
    assert blank["boundary"] == pytest.approx(200 * math.log(2))


def test_a_crop_with_no_labels_in_it_gives_a_finite_loss():
    target = losses.make_target(np.full((64, 64), 255, np.uint8), 2)
    output = tiny_network(tiny_spec())(torch.zeros(1, 3, 64, 64))
    assert sum(losses.LqdmLoss(Loss(points=50), 6, (64, 64))(output, [target]).values()).isfinite()


def left_half_labelled():
    labels = np.zeros((32, 32), np.uint8)
    labels[8:24, 4:12], labels[:, 16:] = 1, 255
    return losses.make_target(labels, 2)


def test_what_lqdm_draws_on_unlabelled_pixels_costs_nothing():
    target = left_half_labelled()
    torch.manual_seed(0)
    masks, edges = (torch.randn(1, 2, 32, 32, requires_grad=True) for _ in range(2))
    output = LqdmOutput([Prediction(torch.randn(1, 2, 3), masks)], edges)
    sum(losses.LqdmLoss(Loss(points=500), 2, (32, 32))(output, [target]).values()).backward()
    for logits in (masks, edges):
        assert logits.grad[..., :16].any() and logits.grad[..., 16:].abs().max() < 1e-7


def test_what_translab_and_the_heads_draw_on_unlabelled_pixels_costs_nothing():
    target = left_half_labelled()
    own, edges, head = (torch.randn(1, n, 32, 32, requires_grad=True) for n in (2, 1, 2))
    sum(losses.TranslabLoss(Loss())(TranslabOutput(own, edges), [target]).values()).backward()
    losses.PixelLoss()(head, [target])["mask"].backward()
    for logits in (own, edges, head):
        assert logits.grad[..., :16].any() and not logits.grad[..., 16:].any()


def test_with_every_pixel_labelled_the_loss_is_mask2formers():
    from transformers import Mask2FormerConfig
    from transformers.models.mask2former.modeling_mask2former import Mask2FormerLoss

    torch.manual_seed(0)
    targets = [
        losses.make_target(square(seed, 2, (256, 256))[1].repeat(4, 0), 0) for seed in (0, 1)
    ]
    masks = torch.nn.functional.interpolate(2 * torch.randn(2, 5, 3, 3), (64, 64), mode="bicubic")
    prediction, classes = Prediction(torch.randn(2, 5, 4), masks), [t.classes for t in targets]
    weights = {"loss_mask": 5.0, "loss_dice": 5.0, "loss_cross_entropy": 2.0}
    theirs = Mask2FormerLoss(Mask2FormerConfig(num_labels=3), weights)(
        masks,
        prediction.class_logits,
        [(t.labels == t.classes[:, None, None]).float() for t in targets],
        classes,
    )
    ours = set_loss(prediction, [t.labels for t in targets], classes, 12544)[0]
    assert float(ours) == pytest.approx(
        sum(weights[k] * float(v) for k, v in theirs.items()), rel=0.02
    )


def test_sharing_batch_norms_between_gpus_keeps_timms_activations():
    network = tiny_network(tiny_spec(TRANSLAB | {"backbone": "mobilenetv3_large_100"}))
    images = torch.randn(1, 3, 64, 64)
    expected = network(images).logits
    convert_sync_batchnorm(network)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    torch.testing.assert_close(network.eval()(images).logits, expected)


def test_heads_warm_up_before_the_backbone_and_rates_decay_by_layer():
    network = tiny_network(tiny_spec(LQDM))
    settings = Optimiser(
        lr=1.0, layer_decay=0.5, head_warmup=0.1, backbone_warmup=0.2, poly_power=1
    )
    optimiser, schedule = make_optimiser(network, settings, 100)
    watched = (
        network.class_head.weight,
        *(network.backbone.blocks[i].norm1.weight for i in (3, 1)),
    )
    rates = []
    for _ in range(100):
        rates.append(
            [
                g["lr"]
                for w in watched
                for g in optimiser.param_groups
                if any(w is p for p in g["params"])
            ]
        )
        optimiser.step()
        schedule.step()
    assert rates[4] == pytest.approx([0.5, 0, 0])
    assert rates[19][1:] == pytest.approx([0.5, 0.125]) and rates[55][0] == pytest.approx(0.5)


def test_masking_anneals_block_by_block():
    probabilities = [masking_probabilities(done, 4, 1) for done in (-0.1, 0.375, 1.0)]
    np.testing.assert_allclose(
        probabilities, [[1, 1, 1, 1], [0, 0.5, 1, 1], [0, 0, 0, 0]], atol=1e-9
    )


def test_a_mosaic_keeps_each_label_on_its_photo_and_is_the_same_after_a_resume(tmp_path):
    sets = [{"path": str(squares(tmp_path / name, 3, name))} for name in ("masks", "glass_masks")]
    augment = {"mosaic": 1, "degrade": 0.5, "saturation": 0, "contrast": 0}
    settings = {"name": "a", "model": LQDM_HEADS, "pretrained": False, "trainer": {"steps": 1}}
    settings |= {"preprocessing": {"size": [64, 64]}, "data": {"train": sets, "augment": augment}}
    recipe = Recipe.model_validate(settings)
    samples, seen = Samples(recipe, *assemble(recipe)[:2], 12), set()
    for index in range(12):
        image, targets = samples[index]
        ((mask, target),) = targets.items()
        redness = image[0].float() - image[1]
        assert torch.equal(image, samples[index][0]) and image.shape == (3, 64, 64)
        assert redness[target.labels == 1].mean() > redness[target.labels == 0].mean() + 30
        seen |= {mask, *target.labels.unique().tolist()}
    assert seen == {"liquid", "glass", 0, 1, 255}  # the other set's photos teach this mask nothing
    with pytest.raises(ValueError, match="unset cache"):
        Recipe.model_validate(settings | {"data": settings["data"] | {"cache": "cache"}})


def test_a_small_false_mark_weighs_nearly_as_much_as_a_large_one_unless_it_is_unlabelled():
    dry, small, large = torch.zeros(3, 1, 40, 40)
    small[:, :5, :5] = large[:, :20, :20] = 0.9
    errors = [losses.balanced_entropy(got, dry) for got in (small, large)]
    assert errors[0] > 0.4 * errors[1] and losses.balanced_entropy(small, dry, small == 0) < 1e-3
