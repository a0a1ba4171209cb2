"""Writes random scenes as a dataset."""

from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from tqdm import trange

from lqdm_core.common.arrays import Array
from lqdm_core.common.files import new_folder, write_json
from lqdm_core.common.limits import LAYER_FOLDERS, UNLABELLED
from lqdm_core.common.media.drawing import save_mask
from lqdm_core.common.media.photos import jpeg
from lqdm_core.sim.film import Film, blinded, worn
from lqdm_core.sim.materials import Assets
from lqdm_core.sim.render import CLASSES, View
from lqdm_core.sim.scenery.random_scenes import Shot, random_shot

FOLDERS = {LAYER_FOLDERS[layer]: names for layer, names in CLASSES.items()}
MAX_ATTEMPTS = 5
MAX_GAP = 0.06  # of an image's width: a narrower gap between drops is labelled as liquid
MIN_SHARE = 0.003  # of an image, for the spills or the glass that were asked for
# A pool shows if it changes this share of its pixels by this many of the 255 levels, over and
# above the dry floor's own pattern.
MIN_CHANGED_SHARE = 0.1
MIN_CONTRAST = 8


@dataclass
class Example:
    shot: Shot
    picture: Array
    depth: Array
    masks: dict[str, Array]  # by folder


def write_scenes(
    out: Path,
    count: int,
    assets: Assets,
    size: tuple[int, int] = (448, 336),
    seed: int = 0,
    wet: float = 0.55,
    glass: float = 0.1,
    blind: float = 0.04,
) -> None:
    """Writes `count` scenes of `size` (width, height), and puts every tenth in `val`.

    `wet`, `glass` and `blind` are the shares with spills, with glass, and with a useless image.
    """
    new_folder(out)
    for folder, names in FOLDERS.items():
        (out / folder).mkdir()
        (out / folder / "classes.txt").write_text("\n".join(names) + "\n", "utf-8")
    for index in trange(count, unit="scene", disable=None):
        rng = np.random.default_rng([seed, index])
        is_wet, has_glass, is_blind = (rng.random(3) < (wet, glass, blind)).tolist()
        example = random_example(rng, assets, size, is_wet, has_glass)
        example.masks["masks"] = joined(example.masks["masks"])
        if is_blind:
            example.picture = blinded(rng, example.picture)
            example.masks = {folder: np.zeros_like(mask) for folder, mask in example.masks.items()}
        _write(out, index, example, quality=int(rng.integers(60, 96)))


def random_example(
    rng: Generator, assets: Assets, size: tuple[int, int], wet: bool, glass: bool
) -> Example:
    """Returns a scene's image and labels.

    It draws again, a few times, while the spills or the glass that were asked for do not show.
    """
    for attempts_left in reversed(range(MAX_ATTEMPTS)):
        shot = random_shot(rng, assets, size, wet, glass)
        view = View(shot.scene, shot.camera, shot.world_from_camera)
        asked = [mask for mask, want in ((view.liquid, wet), (view.glass, glass)) if want]
        if attempts_left and any((mask > 0).mean() < MIN_SHARE for mask in asked):
            continue
        film = Film.random(rng, view.radiance)
        masks = training_masks(view, film)
        if not wet or (masks["masks"] == 1).mean() >= MIN_SHARE:
            break
    return Example(shot, worn(rng, film.expose(view.radiance)), view.depth, masks)


def training_masks(view: View, film: Film) -> dict[str, Array]:
    """Returns the view's masks by folder, unlabelled wherever they would teach something false."""
    liquid = view.liquid.copy()
    if liquid.any():
        liquid = unless_faint(liquid, film.expose(view.radiance), film.expose(view.dry_radiance))
        liquid[(liquid > 0) & (view.glass > 0)] = UNLABELLED
    glass = np.where(view.unlabelled, UNLABELLED, view.glass)
    floor = np.where(view.unlabelled, UNLABELLED, view.floor)
    return dict(zip(FOLDERS, (liquid, glass, floor), strict=True))


def unless_faint(liquid: Array, wet: Array, dry: Array) -> Array:
    """Returns the mask, unlabelled in pools where the wet image is much like the dry one."""
    change = cv2.blur(cv2.absdiff(wet, dry), (2, 2))
    pattern = cv2.blur(cv2.absdiff(dry, cv2.blur(dry, (15, 15))), (15, 15))
    shows = cv2.subtract(change, pattern).max(axis=2) >= MIN_CONTRAST
    pools: Array = cv2.connectedComponents(liquid)[1]
    changed_pixels = np.bincount(pools.ravel(), shows.ravel())
    is_faint = changed_pixels < MIN_CHANGED_SHARE * np.bincount(pools.ravel())
    return np.where((liquid > 0) & is_faint[pools], UNLABELLED, liquid)


def joined(liquid: Array) -> Array:
    """Returns the mask with the gaps among drops and streaks filled: no wheel can keep to those."""
    odd_side = round(MAX_GAP * liquid.shape[1]) | 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (odd_side, odd_side))
    closed = cv2.morphologyEx((liquid == 1).astype(np.uint8), cv2.MORPH_CLOSE, disc)
    return np.where(closed, 1, liquid)


def _write(out: Path, index: int, example: Example, quality: int) -> None:
    def path(kind: str, suffix: str) -> Path:
        folder = out / kind / ("val" if index % 10 == 9 else "train")
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{index:06d}{suffix}"

    path("images", ".jpg").write_bytes(jpeg(example.picture, quality))
    for folder, mask in example.masks.items():
        save_mask(path(folder, ".png"), mask)
    millimetres = (example.depth * 1000).round().astype(np.uint16)
    Image.fromarray(millimetres).save(path("depth", ".png"), compress_level=1)
    shot = example.shot
    pose = {"camera": asdict(shot.camera), "world_from_camera": shot.world_from_camera.tolist()}
    write_json(path("poses", ".json"), pose)
