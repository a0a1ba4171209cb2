"""What a model file says about itself."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from lqdm_core.limits import MAX_CLASSES
from lqdm_core.validation import Strict

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
Side = Annotated[int, Field(ge=16, le=4096)]


class LqdmArchitecture(Strict):
    name: Literal["lqdm"] = "lqdm"
    backbone: str
    patch_size: PositiveInt | None = None  # None keeps the backbone's own
    position_size: Side | None = None  # image side that the position table is laid out for
    depth: PositiveInt | None = None  # keep only this many blocks
    dual_blocks: PositiveInt = 4  # L2
    queries: PositiveInt = 100  # K
    upscale_steps: PositiveInt = 2
    upscale_width: PositiveInt | None = None
    masked_attention: bool = True
    boundary_branch: bool = True
    cross_attention: bool = True
    cross_attention_heads: PositiveInt = 8
    cross_attention_dropout: float = Field(0.2, ge=0, lt=1)
    boundary_from_mask_branch: bool = False  # as in the released code


class TranslabArchitecture(Strict):
    name: Literal["translab"] = "translab"
    backbone: str = "resnet50.a1_in1k"
    width: int = Field(256, ge=16)
    boundary_stream: bool = True
    bam: list[Literal["c1", "c2", "c4"]] = ["c1", "c2", "c4"]
    fuse_c2: bool = True  # DeepLabV3+ goes straight from C4 to C1

    @model_validator(mode="after")
    def _bam_has_inputs(self) -> "TranslabArchitecture":
        if self.bam and not self.boundary_stream:
            raise ValueError("BAM needs the boundary stream: set bam to []")
        if "c2" in self.bam and not self.fuse_c2:
            raise ValueError("BAM on c2 needs fuse_c2")
        return self


Architecture = Annotated[LqdmArchitecture | TranslabArchitecture, Field(discriminator="name")]


class Preprocessing(Strict):
    """How a frame reaches the network. `size` is (height, width).

    frame: one pass at the frame's own aspect, with about as many pixels as `size`.
    windows: the short side goes to `size`, and square windows slide along the long one.
    squeeze: one pass at exactly `size`; labels go back by nearest neighbour, as TransLab's do.
    fixed: `frame`, held at exactly `size`, as in an ONNX graph.
    """

    protocol: Literal["frame", "windows", "squeeze", "fixed"] = "frame"
    size: tuple[Side, Side]
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD

    @model_validator(mode="after")
    def _windows_are_square(self) -> "Preprocessing":
        if self.protocol == "windows" and self.size[0] != self.size[1]:
            raise ValueError("the windows protocol needs a square size")
        return self


class ModelSpec(Strict):
    architecture: Architecture
    class_names: list[str] = Field(min_length=2, max_length=MAX_CLASSES)
    head_classes: dict[str, list[str]] = {}  # of the further masks
    preprocessing: Preprocessing
    hub_blocks: int = Field(0, ge=0)  # the embedding and this many blocks come from the hub
    credits: list[str] = []
    scores: dict[str, float] = {}
