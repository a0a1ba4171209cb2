import copy

import pytest
import torch
from gmac import count_gmac
from tiny import LQDM, TRANSLAB, tiny_network, tiny_spec

from lqdm_core import LqdmError
from lqdm_core.segmentation.runtimes.torch_backend import simplify

IMAGES = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("masking", [0.0, 1.0])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dual_blocks": 1},
        {"dual_blocks": 4},
        {"cross_attention": False},
        {"boundary_branch": False},
        {"boundary_from_mask_branch": True},
        {"backbone": "test_vit2"},  # registers, and no class token
        {"backbone": "test_vit3"},  # attention pooling
        {"backbone": "vit_small_patch16_dinov3", "depth": 2},  # rotary positions
    ],
    ids=str,
)
def test_the_lean_path_gives_the_literal_paths_result_for_less_work(options, masking):
    network = tiny_network(tiny_spec(LQDM | options)).requires_grad_(False)
    network.masking.fill_(masking)
    literal, lean = network(IMAGES), network(IMAGES, lean=True, boundary=False)
    assert len(literal.predictions) == network.config.dual_blocks + 1
    assert lean.predictions[-1].mask_logits.shape == (2, 6, 16, 24)
    torch.testing.assert_close(lean.predictions[-1], literal.predictions[-1], atol=1e-4, rtol=1e-4)
    if not masking:
        assert count_gmac(lambda: network(IMAGES, True, False)) < 0.8 * count_gmac(
            lambda: network(IMAGES)
        )


@pytest.mark.parametrize("cross_attention", [True, False])
def test_boundary_queries_reach_the_mask_only_through_cross_attention(cross_attention):
    network = tiny_network(tiny_spec(LQDM | {"cross_attention": cross_attention}))
    before = network(IMAGES)
    network.boundary_queries.normal_()
    after = network(IMAGES)
    assert not torch.allclose(before.boundary_logits, after.boundary_logits)
    assert torch.equal(before.predictions[-1][1], after.predictions[-1][1]) != cross_attention


def test_a_backbone_that_is_no_vit_or_does_not_exist_is_refused():
    for backbone, words in (("resnet18", "resnet18"), ("vit_nothing", "no backbone named")):
        with pytest.raises(LqdmError, match=words):
            tiny_network(tiny_spec(LQDM | {"backbone": backbone}))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bam": ["c1"]},
        {"bam": ["c2", "c4"]},
        {"bam": []},
        {"bam": [], "boundary_stream": False, "fuse_c2": False},
        {"backbone": "mobilenetv3_large_100"},
        {"backbone": "resnet18"},
    ],
    ids=str,
)
def test_translab_variants_run_and_folding_their_norms_changes_nothing(options):
    network = tiny_network(tiny_spec(TRANSLAB | options))
    expected = network(IMAGES)
    assert expected.logits.shape == (2, 2, 16, 24)
    assert (expected.boundary_logits is not None) == options.get("boundary_stream", True)
    folded = simplify(copy.deepcopy(network))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    scale = float(expected.logits.abs().max())
    torch.testing.assert_close(folded(IMAGES).logits, expected.logits, atol=1e-4 * scale, rtol=1e-3)
