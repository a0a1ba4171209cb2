"""Write the rendered spills that teach `starter_kinds`. See docs/models.md."""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from prepare_starter import floor_crops
from starter_data.images import SIZE
from starter_data.liquids import KINDS, deepened, refilled
from tqdm import tqdm

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import guarded
from lqdm_core.common.files import atomic_path
from lqdm_core.common.media.drawing import save_mask
from lqdm_core.common.media.photos import jpeg
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.sim.drive import random_floor, random_mounting
from lqdm_core.sim.film import Film, worn
from lqdm_core.sim.materials import Assets, pick
from lqdm_core.sim.pouring import Kind, pour
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Spill
from lqdm_core.sim.scenery.interiors import interior_shot
from lqdm_core.sim.scenery.patches import random_spill
from lqdm_core.sim.scenery.random_scenes import Shot, random_shot
from lqdm_core.sim.synth import joined

SEED = 20  # none of the starter's own sets has it
SHARES = {"clear": 38.0, "dark": 26.0, "white": 10.0, "coloured": 26.0}
SOURCES = {"poured": 60.0, "room": 18.0, "interior": 12.0, "drive": 10.0}
WATERS: list[Kind] = ["any", "any", "clear", "film"]


def poured(
    rng: Generator, assets: Assets, rgb: Array, floor: Array, kind: str
) -> tuple[Array, Array]:
    """Returns a real photo with spills, and their class ids. Some water gets another kind in it."""
    room = assets.panorama(rng)
    lie = WATERS[rng.integers(len(WATERS))] if kind == "clear" else "any"
    floor_rgb = np.median(rgb[floor], axis=0)

    def refill(spill: Spill) -> Spill:
        spill = refilled(rng, kind, spill) if lie == "any" else spill
        return deepened(rng, floor_rgb, spill) if kind == "clear" else spill

    rgb, liquid = pour(rng, rgb, floor, room, lie, refill)
    labels = class_ids(liquid, kind)
    if kind == "clear" and rng.random() < 0.2:
        other = str(rng.choice(KINDS[1:]))
        rgb, liquid = pour(rng, rgb, floor, room, refill=partial(refilled, rng, other))
        labels = np.where(liquid > 0, class_ids(liquid, other), labels)
    return rgb, labels


def rendered(rng: Generator, assets: Assets, source: str, kind: str) -> tuple[Array, Array]:
    """Returns the image of a scene whose spills are all of one kind, and their class ids."""
    if source == "drive":
        shot = drive_shot(rng)
    else:
        make_shot = random_shot if source == "room" else interior_shot
        shot = make_shot(rng, assets, SIZE, True, False)
    shot.scene.spills = [refilled(rng, kind, spill) for spill in shot.scene.spills]
    view = View(shot.scene, shot.camera, shot.world_from_camera)
    if source == "drive":
        rgb = view.photo(rng)
    else:
        rgb = worn(rng, Film.random(rng, view.radiance).expose(view.radiance))
    return rgb, class_ids(joined(view.liquid), kind)


def drive_shot(rng: Generator) -> Shot:
    """Returns a robot's view of one spill on a bare floor, from 1 to 3.5 m."""
    scene = random_floor(rng)
    centre = rng.uniform(1, 3.5), rng.normal(0, 0.3)
    scene.spills = [random_spill(rng, centre, rng.uniform(0.6, 1.6))]
    camera = Camera.from_field_of_view(*SIZE, rng.uniform(60, 90))
    return Shot(scene, camera, camera_mount(*random_mounting(rng)))


def class_ids(liquid: Array, kind: str) -> Array:
    return np.where(liquid == 1, 1 + KINDS.index(kind), liquid).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds the public images, a folder per source")
    parser.add_argument("--out", type=Path, required=True, help="images that are there are kept")
    parser.add_argument("--count", type=int, default=5000)
    arguments = parser.parse_args()
    root = arguments.root
    textures = [root / "floor_textures", root / "small_textures"]
    assets = Assets.read(root / "panoramas", textures, root / "rugs", root / "unlabelled_photos")
    masks = arguments.out / "masks"
    masks.mkdir(parents=True, exist_ok=True)
    (masks / "classes.txt").write_text("\n".join(["background", *KINDS, ""]), "utf-8")
    crops = floor_crops(root, SEED, arguments.count, tops=0.15)
    for index, (rng, picture, floor) in enumerate(tqdm(crops, total=arguments.count, disable=None)):
        photo = arguments.out / "images" / f"{index:05d}.jpg"
        if photo.exists():
            continue
        source = pick(rng, SOURCES)
        kind = pick(rng, SHARES)
        if source == "poured":
            rgb, labels = poured(rng, assets, picture.rgb, floor, kind)
        else:
            rgb, labels = rendered(rng, assets, source, kind)
        save_mask(masks / f"{photo.stem}.png", labels)
        with atomic_path(photo) as scratch:
            scratch.write_bytes(jpeg(rgb, int(rng.integers(70, 96))))


if __name__ == "__main__":
    sys.exit(guarded(main))
