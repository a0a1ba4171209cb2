"""Where a model file is, what it says about itself, and the papers' classes. None needs torch."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PositiveInt,
    ValidationError,
    model_validator,
)
from safetensors import SafetensorError, safe_open

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import plainly_named
from lqdm_core.common.limits import MAX_CLASSES
from lqdm_core.common.validation import Strict, explain

FORMAT = "lqdm_ros.model"
FORMAT_VERSION = 4  # each only adds to the one before
SECOND = "second."  # begins the names of a second look's tensors
WEIGHTS = Path(__file__).parents[2] / "weights"
STARTERS = {
    "starter": WEIGHTS / "starter.safetensors",
    "starter_kinds": WEIGHTS / "starter_kinds.json",
    "starter_small": WEIGHTS / "starter_small.safetensors",
    "starter_large": WEIGHTS / "starter_large.safetensors",
}

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
LIQUID = "liquid"  # a model's first mask. If it has no other, that may be trained for anything
COLOUR_FIGURES = 78  # how many runtimes/kinds.py takes of a spill
HEADS = ("glass", "floor")

# The authors' code names no classes. This order, that of the paper's Table 1, is assumed.
LQDS_CLASSES = [
    "background", "water", "wine", "juice", "cocktails", "soda", "coffee", "tea", "boba",
    "chemical", "medical", "milk", "spirits", "honey", "misc",
]  # fmt: skip
TRANS10K_CLASSES = ["background", "things", "stuff"]
ADE20K_CLASSES = [f"ade20k_{number}" for number in range(1, 151)]

Side = Annotated[int, Field(ge=16, le=4096)]
Layer = Literal["liquid", "glass", "floor"]


def _printable(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


Text = Annotated[str, AfterValidator(_printable)]  # it reaches terminals and classes.txt
ClassNames = Annotated[list[Text], Field(min_length=2, max_length=MAX_CLASSES)]
Blocks = Annotated[int, Field(ge=1, le=64)]


class DualBranchSettings(Strict):
    dual_blocks: Blocks = 4  # L2
    queries: PositiveInt = 100  # K
    upscale_steps: int = Field(2, ge=1, le=8)
    upscale_width: PositiveInt | None = None
    masked_attention: bool = True
    boundary_branch: bool = True
    cross_attention: bool = True
    cross_attention_heads: PositiveInt = 8
    cross_attention_dropout: float = Field(0.2, ge=0, lt=1)
    boundary_from_mask_branch: bool = False  # as in the released code


class LqdmArchitecture(DualBranchSettings):
    name: Literal["lqdm"] = "lqdm"
    backbone: Text
    patch_size: PositiveInt | None = None  # None keeps the backbone's own
    position_size: Side | None = None  # image side that the position table is laid out for
    depth: PositiveInt | None = None  # keep only this many blocks


class TrioArchitecture(DualBranchSettings):
    """A frozen ViT, read by a narrow LQDM for liquid, and by heads for glass and floor."""

    name: Literal["trio"] = "trio"
    backbone: Text
    taps: list[Blocks] = Field(min_length=1, max_length=64)  # the heads read after these blocks
    width: int = Field(128, ge=32, multiple_of=32)  # of the heads
    glass_blocks: Blocks = 2
    floor_blocks: Blocks = 1
    dropout: float = Field(0.1, ge=0, lt=1)  # of the ViT's channels


class TranslabArchitecture(Strict):
    name: Literal["translab"] = "translab"
    backbone: Text = "resnet50.a1_in1k"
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


Architecture = Annotated[
    LqdmArchitecture | TrioArchitecture | TranslabArchitecture, Field(discriminator="name")
]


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

    @property
    def is_one_pass(self) -> bool:
        """Whether a frame takes one plain pass, and not a paper's protocol to the letter."""
        return self.protocol in ("frame", "fixed")


class HubPin(Strict):
    """Exactly which of a backbone's files on the hub a model was trained on."""

    revision: str = Field(pattern=r"^[0-9a-f]{40}$")
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


def _renamed(old: str, new: str) -> Callable[[dict], dict]:
    return lambda by_mask: {new if mask == old else mask: value for mask, value in by_mask.items()}


T = TypeVar("T")
# Files call the liquid mask "own".
ByMask = Annotated[
    dict[str, T], AfterValidator(_renamed("own", LIQUID)), PlainSerializer(_renamed(LIQUID, "own"))
]
Patches = Annotated[int, Field(ge=1, le=1024)]


class Marking(Strict):
    """The thresholds are shares of a pixel's scores that are not background's."""

    threshold: float = Field(0.5, gt=0, lt=1)  # over this, a pixel is marked,
    core: float | None = Field(None, gt=0, lt=1)  # if its region has a part that is over this,
    core_area: float = Field(0.0005, gt=0, lt=1)  # and that covers this share of the image


class Dense(Strict):
    weight: list[list[float]] = Field(min_length=1)  # outputs x inputs
    bias: list[float]


class Kinds(Strict):
    """A small head that names each spill. It is too small to need tensors of its own."""

    # For each kind, in the order of the outputs. A less sure spill keeps the model's own class.
    min_probability: dict[Text, Annotated[float, Field(gt=0, le=1)]]
    projection: list[list[float]] = Field(min_length=1)  # of the mean of the spill's features
    layers: list[Dense] = Field(min_length=1)  # from its colours and that projection, with ReLUs

    @model_validator(mode="after")
    def _layers_fit(self) -> "Kinds":
        width = COLOUR_FIGURES + len(self.projection)
        fits = len(set(map(len, self.projection))) == 1
        for layer in self.layers:
            fits &= set(map(len, layer.weight)) == {width} and len(layer.weight) == len(layer.bias)
            width = len(layer.bias)
        kinds = len(self.min_probability)
        if not fits or width != kinds or kinds >= MAX_CLASSES - 1:
            raise ValueError("its layers do not fit each other, or its kinds")
        return self


class SecondLook(Strict):
    """A larger model, which runs only on frames where the first suspects liquid."""

    model: "ModelSpec"
    suspicion: float = Field(gt=0, lt=1)  # it runs if any pixel's probability is over this
    min_window: float = Field(ge=0.1, le=1)  # of the frame's side: how far it may zoom in
    weight: float = Field(gt=0, le=1)  # its share in the mean of the two models' logits
    marking: Marking  # of that mean
    kinds: Kinds | None = None  # names each spill that the two mark

    @model_validator(mode="after")
    def _nothing_is_marked_unconfirmed(self) -> "SecondLook":
        if self.suspicion > max(self.marking.threshold, self.marking.core or 0):
            raise ValueError("suspicion is so high that liquid would be marked with one look")
        if self.model.second_look:
            raise ValueError("a second look cannot have one of its own")
        return self

    @model_validator(mode="after")
    def _kinds_have_features_to_read(self) -> "SecondLook":
        model = self.model
        is_one_trio_pass = model.architecture.name == "trio" and model.preprocessing.is_one_pass
        if self.kinds and not (is_one_trio_pass and len(model.class_names) == 2):
            raise ValueError("kinds need a trio model of one pass, with one class of liquid")
        return self


class ModelSpec(Strict):
    architecture: Architecture
    class_names: ClassNames
    head_classes: dict[str, ClassNames] = {}  # of the further masks
    untrained: list[str] = []  # heads that no recipe has taught, whose output is noise
    marking: ByMask[Marking] = {}  # for when it runs alone
    second_look: SecondLook | None = None
    preprocessing: Preprocessing
    kept_views: ByMask[tuple[PositiveInt, Patches, Patches]] = {}  # their count and grid
    hub_blocks: int = Field(0, ge=0)  # the embedding and this many blocks come from the hub
    hub_pin: HubPin | None = None
    credits: list[Text] = []
    scores: dict[Text, float] = {}

    @model_validator(mode="after")
    def _heads_are_the_architectures(self) -> "ModelSpec":
        heads = HEADS if self.architecture.name == "trio" else ()
        if strangers := self.head_classes.keys() - set(heads):
            raise ValueError(f"{self.architecture.name} has no head {sorted(strangers)}")
        masks_with_views = {LIQUID, *heads} if heads else set()
        if self.kept_views.keys() - masks_with_views:
            raise ValueError("only the masks of a trio model keep views")
        self.head_classes = {
            head: self.head_classes.get(head, ["background", head]) for head in heads
        }
        return self

    @model_validator(mode="after")
    def _both_looks_have_the_same_classes(self) -> "ModelSpec":
        if self.second_look and self.second_look.model.class_names != self.class_names:
            raise ValueError("the second look must have the first one's classes")
        return self

    @property
    def looks(self) -> list["ModelSpec"]:
        """This model, and then any that confirms it."""
        return [self, self.second_look.model] if self.second_look else [self]

    @property
    def masks(self) -> dict[str, list[str]]:
        """Each mask's classes, in the order of the network's score channels."""
        return {LIQUID: self.class_names, **self.head_classes}

    @property
    def channels(self) -> dict[str, slice]:
        """Where each mask's classes lie among the scores."""
        ends = [0, *accumulate(map(len, self.masks.values()))]
        return dict(zip(self.masks, map(slice, ends, ends[1:]), strict=True))

    @property
    def heads(self) -> list[str]:
        """The further masks that it gives."""
        return [head for head in self.head_classes if head not in self.untrained]

    def label_names(self, mask: str) -> list[str]:
        """Returns the names of a mask's class ids: the network's, and then any kinds."""
        kinds = self.second_look.kinds if self.second_look and mask == LIQUID else None
        return [*self.masks[mask], *(kinds.min_probability if kinds else ())]

    def rule(self, mask: str) -> Marking:
        if mask == LIQUID and self.second_look:
            return self.second_look.marking
        return self.marking.get(mask, Marking())

    def mask_for(self, layer: str) -> str:
        """Returns the mask that serves a layer: the head of its name, or else LIQUID."""
        return layer if layer in self.head_classes else LIQUID


def model_path(model: str | Path) -> Path:
    path = STARTERS.get(model) if isinstance(model, str) else None
    path = path or Path(model).expanduser()
    if not path.is_file():
        raise LqdmError(
            f"no model file at '{path}' (give the path of one, or {' or '.join(STARTERS)})"
        )
    return path


def describe(spec: ModelSpec) -> dict[str, str]:
    """Returns a file's metadata, in the oldest format that holds it, for older robots to open."""
    usual_area = Marking().core_area
    fields = spec.model_dump(mode="json")
    if spec.second_look and spec.second_look.kinds:
        version = FORMAT_VERSION
    elif spec.second_look or any(rule.core_area != usual_area for rule in spec.marking.values()):
        version = 3
        if spec.second_look:
            del fields["second_look"]["kinds"]
    else:
        version = 2
        del fields["second_look"]
        for rule in fields["marking"].values():
            del rule["core_area"]
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return {"format": FORMAT, "format_version": str(version), "spec": text}


def names_of_look(names: Iterable[str], look: int) -> dict[str, str]:
    """Maps the names of one look's tensors, 0 being the first, to their names in the file."""
    return {
        name.removeprefix(SECOND): name for name in names if name.startswith(SECOND) == bool(look)
    }


def read_description(metadata: Mapping[str, str], path: Path) -> ModelSpec:
    if metadata.get("format") != FORMAT:
        raise LqdmError(f"{path} is not an lqdm_ros model file: it does not describe itself")
    version = metadata.get("format_version", "")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise LqdmError(f"{path} has format version {version!r}: upgrade lqdm_ros to open it")
    try:
        return ModelSpec.model_validate_json(metadata.get("spec", ""))
    except ValidationError as error:
        raise LqdmError(f"{path} has a damaged description: {explain(error)}") from error


@contextmanager
def open_model(path: Path, framework: str = "numpy") -> Iterator[tuple[ModelSpec, Any]]:
    """Yields its description, and the open safetensors file.

    A .json file holds only a head for kinds, and stands for the starter with that head.
    """
    is_kinds = path.suffix.lower() == ".json"
    weights = STARTERS["starter"] if is_kinds else path
    try:
        with plainly_named(weights) as plain, safe_open(plain, framework) as file:
            spec = read_description(file.metadata() or {}, weights)
            if is_kinds and spec.second_look:
                spec.second_look.kinds = _read_kinds(path)
            yield spec, file
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise LqdmError(
            f"{path} is damaged or is not a model file ({error}). "
            "An authors' checkpoint goes through `lqdm import` first"
        ) from error


def _read_kinds(path: Path) -> Kinds:
    try:
        return Kinds.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise LqdmError(f"{path} is damaged or is not a model file: {explain(error)}") from error


def numbered_classes(count: int) -> list[str]:
    return ["background", *(f"class_{number}" for number in range(1, count))]
