"""Write the starter's training sets, but for those of `lqdm synth`. See docs/models.md."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image
from starter_data import images, outlines
from starter_data.decoys import lay_fixtures, mark_floor
from starter_data.outlines import DOORWAY, FLOOR, GLASS, TOP, WET, mask_of
from starter_data.polishing import polish_floor
from tqdm import tqdm

from lqdm_core import Segmenter
from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import guarded
from lqdm_core.common.files import new_folder
from lqdm_core.common.limits import FALSE_ALARM_SHARE, UNLABELLED
from lqdm_core.common.media.drawing import save_mask
from lqdm_core.learning.data.augment import degrade
from lqdm_core.learning.data.dataset import Dataset, DatasetSource
from lqdm_core.sim.film import Film, worn
from lqdm_core.sim.materials import Assets
from lqdm_core.sim.pouring import Kind, pour
from lqdm_core.sim.render import STUFF, View
from lqdm_core.sim.scenery.interiors import interior_shot
from lqdm_core.sim.scenery.random_scenes import near_pane_shot, wall_foot_shot
from lqdm_core.sim.synth import MIN_SHARE, joined, training_masks

ROOMS = ("unlabelled_photos", "no_glass")
AISLES = ("dry_warehouses", "dry_halls")
FOLDERS = {"masks": "liquid", "glass_masks": "glass", "floor_masks": "floor"}
MIN_SURE_CONFIDENCE = 205  # of 255: a dry pixel under this is nearly called wet
Example = tuple[str, Array, tuple[Array, Array, Array]]  # a name, a photo, and FOLDERS' masks


def dry(found: Iterable[images.LabelledPhoto]) -> Iterator[Example]:
    for name, rgb, kinds in found:
        if not (kinds == WET).any():
            yield name, rgb, (0 * kinds, mask_of(kinds, GLASS), mask_of(kinds, FLOOR))


def holding(root: Path, share: float, *kinds: int) -> Iterator[Example]:
    """Yields the dry rooms of which over `share` is of these kinds."""
    return dry(p for p in images.photos(root, *ROOMS) if np.isin(p.kinds, kinds).mean() > share)


def shopfronts(root: Path) -> Iterator[Example]:
    for name, rgb, kinds in images.photos(root, "glass_photos"):
        glass = np.asarray(Image.open(outlines.LABELS / "glass_masks" / "train" / f"{name}.png"))
        floor = np.where(glass == 1, 0, mask_of(kinds, FLOOR, WET)).astype(np.uint8)
        if not (kinds == WET).any():
            yield name, rgb, (0 * kinds, glass, floor)


def puddles(root: Path) -> Iterator[Example]:
    """Yields real puddles. A puddle is floor, and what it mirrors is no glass."""
    dataset = Dataset(DatasetSource(path=root / "puddles"), "train")
    dataset.use_classes(["background", "liquid"])
    for sample in map(dataset.__getitem__, range(len(dataset))):
        floor = np.where(sample.labels == 1, 1, UNLABELLED).astype(np.uint8)
        yield Path(sample.name).stem, sample.rgb, (sample.labels, 0 * floor, floor)


def floor_crops(
    root: Path, seed: int, count: int, tops: float
) -> Iterator[tuple[Generator, images.LabelledPhoto, Array]]:
    """Yields crops of real floors, or with probability `tops` of table tops, with that surface."""
    rng = np.random.default_rng(seed)
    views = images.panorama_views(root, rng, [20, 25, 30, 35, 40, 45, 50, 60])
    found = [
        photo
        for photo in (*images.photos(root, *ROOMS, *ROOMS, *AISLES), *views)
        if np.isin(photo.kinds, (FLOOR, TOP)).mean() > 0.06 and not (photo.kinds == WET).any()
    ]
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        kind = TOP if rng.random() < tops else FLOOR
        kinds = np.zeros(1)
        while (kinds == kind).mean() < 0.2:
            photo = found[rng.integers(len(found))]
            if (photo.kinds == kind).any():
                name, rgb, kinds = images.crop_towards(rng, photo, photo.kinds == kind)
        yield rng, images.LabelledPhoto(f"{index:04d}_{name}", rgb, kinds), kinds == kind


def poured(root: Path, seed: int, count: int, tops: float, kind: Kind) -> Iterator[Example]:
    """Yields crops of real floors, of which four in five get rendered spills."""
    assets = Assets.read(root / "panoramas")
    for index, (rng, photo, surface) in enumerate(floor_crops(root, seed, count, tops)):
        name, rgb, kinds = photo
        liquid = 0 * kinds
        if index % 5:
            rgb, liquid = pour(rng, rgb, surface, assets.panorama(rng), kind)
        yield name, rgb, (liquid, mask_of(kinds, GLASS), mask_of(kinds, FLOOR))


def decoys(root: Path, count: int) -> Iterator[Example]:
    """Yields dry marks: half on real floors, and half on close views of textures."""
    assets = Assets.read(None, [root / "floor_textures", root / "small_textures"], root / "rugs")
    for index, (rng, photo, surface) in enumerate(floor_crops(root, 3, count, 0)):
        if index % 2:
            photo = images.texture_view(rng, f"{index:04d}", assets)
            surface = photo.kinds == FLOOR
        marked = mark_floor(rng, photo.rgb, surface, images.any_texture(rng, assets))
        yield from dry([photo._replace(rgb=marked)])


def fixtures(root: Path, count: int) -> Iterator[Example]:
    for rng, photo, surface in floor_crops(root, 7, count, 0):
        yield from dry([photo._replace(rgb=lay_fixtures(rng, photo.rgb, surface))])


def polished(root: Path, count: int) -> Iterator[Example]:
    """Yields real floors with a polish. Every third also comes with a spill on it."""
    assets = Assets.read(root / "panoramas")
    for index, (rng, (name, rgb, kinds), floor) in enumerate(floor_crops(root, 8, count, 0)):
        room = assets.panorama(rng)
        others = (mask_of(kinds, GLASS), mask_of(kinds, FLOOR))
        rgb = polish_floor(rng, rgb, floor, room)
        yield name, rgb, (0 * kinds, *others)
        if index % 3 == 0:
            rgb, liquid = pour(rng, rgb, floor, room)
            yield f"{name}_wet", rgb, (liquid, *others)


def interiors(root: Path, seed: int, count: int, kind: str) -> Iterator[Example]:
    """Yields rendered rooms. A wet one also comes dry, so that only the spill tells them apart."""
    textures = [root / "floor_textures", root / "small_textures"]
    assets = Assets.read(root / "panoramas", textures, root / "rugs", root / "unlabelled_photos")
    if kind == "real":
        assets.panoramas = list(images.walled_panoramas(root))
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        is_glazed = kind == "glazed"
        is_wet = not is_glazed and index % 3 > 0
        shot = interior_shot(rng, assets, images.SIZE, is_wet, is_glazed)
        view = View(shot.scene, shot.camera, shot.world_from_camera)
        film = Film.random(rng, view.radiance)
        liquid, glass, floor = training_masks(view, film).values()
        others = np.where(glass == STUFF, 1, glass), floor
        if (liquid == 1).mean() > MIN_SHARE / 2:
            wet = worn(rng, film.expose(view.radiance))
            yield f"{index:04d}_wet", wet, (joined(liquid), *others)
        light = view.dry_radiance if is_wet else view.radiance
        yield f"{index:04d}", worn(rng, film.expose(light)), (0 * liquid, *others)


def mistakes(root: Path, model: str, tries: int) -> Iterator[Example]:
    """Yields crops of real dry floors, as they are or degraded, that a model nearly calls wet."""
    segmenter = Segmenter.load(model)
    for rng, photo, _ in floor_crops(root, 12, tries, 0):
        rgb = degrade(rng, photo.rgb, 0.3)
        result = segmenter(rgb)
        is_suspected = (result.labels > 0) | (result.confidence < MIN_SURE_CONFIDENCE)
        if is_suspected.mean() > FALSE_ALARM_SHARE:
            yield from dry([photo._replace(rgb=rgb)])


def wall_feet(root: Path, count: int) -> Iterator[Example]:
    assets = Assets.read(root / "panoramas", [root / "floor_textures", root / "small_textures"])
    for index in range(count):
        rng = np.random.default_rng([5, index])
        shot = wall_foot_shot(rng, assets, images.SIZE, wet=index % 3 == 0)
        view = View(shot.scene, shot.camera, shot.world_from_camera)
        film = Film.random(rng, view.radiance)
        liquid, glass, floor = training_masks(view, film).values()
        yield f"{index:04d}", film.expose(view.radiance), (liquid, glass, floor)


def near_panes(root: Path, count: int) -> Iterator[Example]:
    """Renders glazed walls that fill most of the image."""
    textures = [root / "floor_textures", root / "small_textures"]
    assets = Assets.read(root / "panoramas", textures, root / "rugs", root / "unlabelled_photos")
    for index in range(count):
        rng = np.random.default_rng([13, index])
        shot = near_pane_shot(rng, assets, images.SIZE)
        view = View(shot.scene, shot.camera, shot.world_from_camera)
        film = Film.random(rng, view.radiance)
        liquid, glass, floor = training_masks(view, film).values()
        rgb = worn(rng, film.expose(view.radiance))
        yield f"{index:04d}", rgb, (liquid, np.where(glass == STUFF, 1, glass), floor)


def pane_crops(root: Path, count: int) -> Iterator[Example]:
    """Crops real glazed photos to a part that is mostly glass, as a robot sees a pane from near."""
    glazed = [*shopfronts(root), *holding(root, 0.1, GLASS)]
    for index in range(count):
        name, rgb, (_, glass, _) = glazed[index % len(glazed)]
        photo = images.LabelledPhoto(name, rgb, glass)
        rng = np.random.default_rng([14, index])
        _, rgb, glass = images.crop_towards(rng, photo, glass == 1)
        floor = np.where(glass == 1, 0, UNLABELLED).astype(np.uint8)
        yield f"{index:04d}_{name}", rgb, (0 * glass, glass, floor)


def write(out: Path, examples: Iterable[Example]) -> None:
    new_folder(out)
    (out / "images").mkdir()
    for folder, name in FOLDERS.items():
        (out / folder).mkdir()
        (out / folder / "classes.txt").write_text(f"background\n{name}\n", "utf-8")
    for name, rgb, masks in tqdm(examples, out.name, unit="photo", disable=None):
        Image.fromarray(rgb).save(out / "images" / f"{name}.jpg", quality=92)
        for folder, mask in zip(FOLDERS, masks, strict=True):
            save_mask(out / folder / f"{name}.png", mask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds the public images, a folder per source")
    parser.add_argument("--out", type=Path, required=True, help="sets that are there are kept")
    parser.add_argument("--student", default="starter", help="its false alarms make a set")
    parser.add_argument("--only", nargs="+", metavar="SET", help="write just these")
    arguments = parser.parse_args()
    root = arguments.root
    tilts = [-5, 0, 0, 5, 5, 10, 10, 15, 15, 15, 20, 25, 30, 40, 50, 65.0]
    sets = {
        "rooms": dry(images.photos(root, *ROOMS)),
        "glazed_rooms": holding(root, 0.04, GLASS),
        "doorways": holding(root, 0.02, DOORWAY),
        "floored_rooms": holding(root, 0.08, FLOOR),
        "aisles": dry(images.photos(root, *AISLES)),
        "shopfronts": shopfronts(root),
        "panorama_views": dry(images.panorama_views(root, np.random.default_rng(0), tilts)),
        "wet_ground": puddles(root),
        "poured": poured(root, 1, 2400, tops=0.15, kind="any"),
        "poured_water": poured(root, 2, 500, tops=0.4, kind="clear"),
        "poured_oil": poured(root, 4, 400, tops=0.6, kind="oil"),
        "flooded": poured(root, 6, 400, tops=0, kind="film"),
        "wall_feet": wall_feet(root, 450),
        "decoys": decoys(root, 900),
        "fixtures": fixtures(root, 600),
        "polished": polished(root, 2000),
        "interiors": interiors(root, 9, 1400, "built"),
        "real_halls": interiors(root, 10, 1100, "real"),
        "partitions": interiors(root, 11, 500, "glazed"),
        "near_panes": near_panes(root, 400),
        "pane_crops": pane_crops(root, 600),
        "mistakes": mistakes(root, arguments.student, 3000),
    }
    for name, examples in sets.items():
        if name in (arguments.only or sets) and not (arguments.out / name).exists():
            write(arguments.out / f".{name}", examples)
            (arguments.out / f".{name}").rename(arguments.out / name)


if __name__ == "__main__":
    sys.exit(guarded(main))
