"""What our fast path is timed against."""

from pathlib import Path
from typing import Any

from lqdm_core.arrays import Array
from lqdm_core.models.model_file import load_model
from lqdm_core.perception.torch_backend import TorchBackend


def literal_backend(model: str | Path, device: str) -> TorchBackend:
    """The same weights as the authors would run them: float32, with nothing left out.

    An LQDM goes through square windows, whose side is the short one of its input size.
    """
    spec, network = load_model(model)
    if spec.architecture.name != "translab":
        side = min(spec.preprocessing.size)
        spec.preprocessing = spec.preprocessing.model_copy(
            update={"protocol": "windows", "size": (side, side)}
        )
    return TorchBackend(spec, network.requires_grad_(False).to(device), literal=True)


class EomtSmall:
    """transformers' EoMT-S with its own image processor, in Backend's three stages.

    Its weights are random, which changes no timing. Its masking is annealed, as in a trained one.
    """

    def __init__(self, classes: int, device: str) -> None:
        import transformers

        config = transformers.EomtConfig.from_dict(
            {
                "hidden_size": 384,
                "num_hidden_layers": 12,
                "num_attention_heads": 6,
                "image_size": 320,
                "patch_size": 16,
                "num_queries": 100,
                "num_blocks": 3,
                "num_labels": classes,
            }
        )
        self.device, self.runs_on = device, f"{device}, float32"
        self.model: Any = transformers.EomtForUniversalSegmentation(config)
        self.model.attn_mask_probs.zero_()
        self.model.eval().requires_grad_(False).to(device)
        size: Any = {"shortest_edge": 320, "longest_edge": None}
        self.processor: Any = transformers.EomtImageProcessor(
            size=size, do_split_image=True, do_pad=False
        )

    def __call__(self, rgb: Array) -> Array:
        return self.finish(self.score(*self.prepare(rgb)), rgb.shape[:2])

    def prepare(self, rgb: Array) -> tuple[Any, None]:
        return self.processor(images=rgb, return_tensors="pt").to(self.device), None

    def score(self, inputs: Any, plan: None) -> Any:
        return self.model(**inputs)

    def finish(self, outputs: Any, size: tuple[int, ...]) -> Array:
        labels = self.processor.post_process_semantic_segmentation(outputs, target_sizes=[size])
        return labels[0].cpu().numpy()
