"""Writes random scenes as a dataset."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import trange

from lqdm_core.files import new_folder, write_json
from lqdm_core.media.drawing import save_mask
from lqdm_core.sim.random_scenes import Assets, random_shot
from lqdm_core.sim.render import GLASS_CLASSES, LIQUID_CLASSES, View


def write_scenes(
    out: Path,
    count: int,
    assets: Assets,
    size: tuple[int, int] = (448, 336),
    seed: int = 0,
    wet: float = 0.55,
    glass: float = 0.1,
) -> None:
    """Every tenth scene goes to `val`. `size` is (width, height)."""
    new_folder(out)
    for folder, names in (("masks", LIQUID_CLASSES), ("glass_masks", GLASS_CLASSES)):
        (out / folder).mkdir()
        (out / folder / "classes.txt").write_text("\n".join(names) + "\n", "utf-8")
    for index in trange(count, unit="scene", disable=None):
        _write_scene(out, index, np.random.default_rng([seed, index]), assets, size, wet, glass)


def _write_scene(
    out: Path,
    index: int,
    rng: np.random.Generator,
    assets: Assets,
    size: tuple[int, int],
    wet: float,
    glass: float,
) -> None:
    def path(kind: str, suffix: str) -> Path:
        folder = out / kind / ("val" if index % 10 == 9 else "train")
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{index:06d}{suffix}"

    shot = random_shot(rng, assets, size, wet, glass)
    view = View(shot.scene, shot.camera, shot.world_from_camera)
    Image.fromarray(view.photo(rng)).save(path("images", ".jpg"), quality=int(rng.integers(55, 96)))
    save_mask(path("masks", ".png"), view.liquid)
    save_mask(path("glass_masks", ".png"), view.glass)
    millimetres = (view.depth * 1000).round().astype(np.uint16)
    Image.fromarray(millimetres).save(path("depth", ".png"), compress_level=1)
    pose = {"camera": asdict(shot.camera), "world_from_camera": shot.world_from_camera.tolist()}
    write_json(path("poses", ".json"), pose)
