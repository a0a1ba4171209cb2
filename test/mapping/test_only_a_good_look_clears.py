"""Images that go bad, floors that are plain, bystanders, large pools and doors that open."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import world
from rig import ALL, Rig
from scipy.spatial import KDTree

from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, invert, move_xy
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.segmentation.image_check import CLEAR, FEATURELESS, ImageCheck
from lqdm_core.sim.materials import Texture, noise
from lqdm_core.sim.scene import Solid

SPILL = world.spill(1.5, size=0.5)
WET = world.scene(SPILL)
DRY = world.scene()
SMALL = Camera.from_field_of_view(160, 120, 70)
RNG = np.random.default_rng(0)


def grainy(picture, grain=1):
    return np.clip(picture + RNG.normal(0, grain, (*picture.shape[:2], 1)), 0, 255).astype(np.uint8)


@cache
def photo_and_masks(wet):
    view = Rig().view(WET if wet else DRY)
    masks = {"liquid": view.liquid, "floor": view.floor}
    return view.photo(np.random.default_rng(0), wear=0.3), masks


def blurred(photo, sigma=3):
    return cv2.GaussianBlur(photo, (0, 0), sigma)


def smeared(photo):
    grease = blurred(cv2.circle(np.zeros((240, 320), "f"), (160, 140), 95, 1, -1), 12)[..., None]
    return photo * (1 - grease) + grease * blurred(photo, 9)


def misted(photo, share=0.95):
    mist = 190 + 35 * cv2.resize(noise(np.random.default_rng(0), 256, 5, 4), (320, 240))[..., None]
    return photo * (1 - share) + share * mist


SPOILERS = {
    "dim": lambda photo, share: grainy(photo * (1 - 0.8 * share), 4 * share),
    "overexposed": lambda photo, share: grainy(photo * (1 + 1.3 * share)),
    "defocused": lambda photo, share: grainy(blurred(photo, 3 * share)),
    "smeared": lambda photo, share: grainy(photo * (1 - share) + share * smeared(photo)),
    "misted": lambda photo, share: grainy(misted(photo, 0.95 * share)),
}


def marked_rig():
    rig = Rig()
    check = ImageCheck()
    (photo, masks) = photo_and_masks(wet=True)
    rig.show(frames=3, period=0.5, picture=check(grainy(photo)), **masks)
    return rig, check


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("steps", [[], [0.2, 0.4, 0.6, 0.8]], ids=["at once", "slowly"])
def test_a_worse_image_erases_nothing_and_a_mopped_spill_then_clears(spoil, steps):
    (rig, check) = marked_rig()
    (photo, masks) = photo_and_masks(True)
    (dry_photo, dry_masks) = photo_and_masks(False)
    before = rig.marks()
    for share in steps:
        rig.show(period=0.5, picture=check(SPOILERS[spoil](photo, share)), **masks)
    for _ in range(12):  # the model no longer sees the spill
        rig.show(period=0.5, picture=check(SPOILERS[spoil](photo, 1)), **dry_masks)
    assert len(before) > 40 and np.array_equal(rig.marks(), before)
    said = rig.reasons() + "".join(rig.status().warnings)
    assert "the camera is blind" in said or (spoil != "misted" and "image is worse" in said)
    rig.show(frames=7, period=0.5, picture=check(grainy(dry_photo)), **dry_masks)
    assert not len(rig.marks()) and not rig.reasons()


@pytest.mark.parametrize("light", [0.3, 0.55, 1.5])
def test_a_spill_that_is_mopped_under_other_light_clears(light):
    (rig, check) = marked_rig()
    (photo, masks) = photo_and_masks(wet=False)
    rig.show(frames=7, period=0.5, picture=check(grainy(light * photo)), **masks)
    assert not rig.hazards() and not rig.status().warnings


def test_a_mopped_spill_leaves_no_rim_that_showed_only_from_near():
    rig = Rig()
    rig.look(world.scene(world.spill(2.5, size=0.7)), frames=3, layers=ALL)
    rig.look(world.scene(world.spill(2.5, size=0.8)), world.pose(1.2), 3, ALL, period=1)
    rig.look(DRY, frames=7, layers=ALL, period=0.5)
    assert not rig.hazards()


def test_half_a_spill_that_is_mopped_leaves_the_other_half():
    rig = Rig()
    halves = [world.spill(1.5, y, 0.6) for y in (-0.2, 0.2)]
    rig.look(world.scene(*halves), frames=2, layers=ALL)
    (whole,) = rig.hazards()
    rig.look(world.scene(halves[0]), frames=7, layers=ALL, period=0.5)
    (half,) = rig.hazards()
    assert half.id == whole.id and halves[0].covers(rig.marks()).mean() > 0.9
    assert 0.4 < half.area / whole.area < 0.7


def test_the_starter_keeps_a_spill_through_bad_images_and_clears_it_once_mopped(starter):
    rig = Rig()
    check = ImageCheck()

    def watch(photo, frames):
        result = starter(photo)
        masks = {layer: result.of(layer).labels for layer in ALL}
        rig.show(frames=frames, period=0.5, picture=check(photo), **masks)
        return KDTree(np.vstack((rig.marks(), (0, 0)))).query(SPILL.centre)[0] < 0.1

    assert watch(grainy(photo_and_masks(True)[0]), 3)
    assert all(watch(spoil(photo_and_masks(True)[0], 1), 8) for spoil in SPOILERS.values())
    assert not watch(grainy(photo_and_masks(False)[0]), 8)


def test_mist_that_comes_while_driving_is_no_clean_floor():
    rig = Rig()
    check = ImageCheck()
    (photo, masks) = photo_and_masks(wet=False)
    for x in np.arange(0, 3, 0.2):
        picture = check(grainy(misted(photo, 1.0 * (x > 0))))
        rig.show(world.pose(x), period=0.4, picture=picture, **masks)
    grid = rig.clean_floor.content
    clean = move_xy(invert(world.START), grid._replace(costs=grid.costs >= 0).marked())
    assert clean[:, 0].max() < 3.3 and "mist" in "".join(rig.status().warnings)


@pytest.mark.parametrize(
    "draw",
    [
        lambda photo: cv2.line(photo, (0, 232), (320, 228), (15, 15, 15), 4),
        lambda photo: cv2.ellipse(photo, (250, 14), (26, 13), 10, 0, 360, (15, 15, 15), -1),
    ],
    ids=["cable", "shoe"],
)
def test_something_that_leaves_a_plain_floor_is_no_fog(draw):
    shade = np.linspace(90, 190, 320)[:, None] + 4 * noise(RNG, 320, 40, 2)[:240, :, None]
    floor = grainy(shade * np.ones(3))
    check = ImageCheck()
    rig = Rig()
    for photo in (draw(floor.copy()), floor):
        picture = check(grainy(photo))
        rig.show(frames=8, period=0.5, picture=picture, **photo_and_masks(wet=False)[1])
    assert picture.quality in (CLEAR, FEATURELESS) and not rig.reasons()


def plain(*things):
    matt = 0.3 * (1 + 0.02 * noise(np.random.default_rng(0), 128, 32, 2))[..., None] * np.ones(3)
    return replace(world.scene(*things), floor=Texture(matt.astype("f")), gloss=0.05, dapple=0.1)


def test_a_plain_floor_is_clean_floor_and_a_spill_mopped_from_it_clears():
    rig = Rig(SMALL, camera_mount(0.7, 40))
    check = ImageCheck()

    def watch(scene, frames):
        view = rig.view(scene)
        picture = check(grainy(view.photo(np.random.default_rng(0), 0.3), 1.5))
        rig.look(scene, frames=frames, layers=ALL, period=0.5, picture=picture)
        return picture.quality

    watch(plain(world.spill(1.0, size=0.4)), 3)
    assert len(rig.marks()) > 20 and watch(plain(), 7) == FEATURELESS
    assert not len(rig.marks()) and (rig.clean_floor.content.costs == 0).sum() > 500


def test_with_neither_floor_nor_depth_a_bystander_clears_nothing_and_a_spill_still_expires():
    rig = Rig(expire_after=100)
    rig.look(WET, frames=2)
    before = rig.marks()
    rig.look(world.scene(SPILL, world.passer_by(1.0)), frames=90, period=1)
    assert np.array_equal(rig.marks(), before) and "floor mask" in rig.status().warnings[0]
    rig.look(DRY, frames=12, period=1)
    assert not len(rig.marks())


@pytest.mark.parametrize("size", [2, 6, 12])
def test_a_large_pool_is_marked_though_the_floor_mask_leaves_it_out(size):
    rig = Rig()
    view = rig.view(world.scene(world.spill(1.0 + 0.4 * size, size=size)))
    rig.show(frames=2, liquid=view.liquid, floor=view.floor * (1 - view.liquid))
    whole = Rig()
    whole.show(frames=2, liquid=view.liquid, floor=view.floor)
    assert len(rig.marks()) == len(whole.marks()) > 500


def in_the_way(rig, before):
    x, y = move_xy(invert(world.START), rig.marks("glass")).T
    return ((np.abs(y) < 0.25) & (x < before)).sum()


def approach(rig, scene, stop, blind_within=0.0):
    for x in np.append(np.arange(0, stop, 0.15), [stop] * 3):
        rig.look(DRY if stop - x < blind_within else scene, world.pose(x), 1, ALL, period=0.3)


@pytest.mark.parametrize("mount", [(0.7, 25), (0.4, 25), (1.0, 20)], ids=str)
def test_a_door_that_opens_clears_from_where_the_robot_waits(mount):
    rig = Rig(SMALL, camera_mount(*mount))
    approach(rig, world.scene(world.pane((2, -0.6), (2, 0.6))), 1.62)
    assert in_the_way(rig, 3)
    rig.look(DRY, world.pose(1.62), 8, ALL, period=0.5)
    assert not in_the_way(rig, 3)


def test_a_patterned_door_stays_through_a_noisy_image_and_clears_once_it_opens():
    rig = Rig()
    check = ImageCheck()
    shut = rig.view(world.scene(world.pane((1.5, -0.6), (1.5, 0.6))))
    dry = rig.view(DRY)
    photo = photo_and_masks(wet=False)[0]
    stripes = 60 * (shut.glass > 0) * (np.arange(320) // 4 % 2 - 0.5)

    def watch(view, picture, frames):
        masks = {"liquid": view.liquid, "glass": view.glass, "floor": view.floor}
        rig.show(frames=frames, period=0.5, picture=check(grainy(picture)), **masks)
        return in_the_way(rig, 3)

    assert watch(shut, photo + stripes[..., None], 3) and watch(dry, SPOILERS["dim"](photo, 1), 12)
    assert not watch(dry, 0.4 * photo, 8)


def test_a_pane_that_the_model_loses_from_near_stays():
    rig = Rig(SMALL, camera_mount(1.0, 20))
    approach(rig, world.scene(world.pane((2, -0.6), (2, 0.6))), 1.62, blind_within=0.3)
    rig.look(DRY, world.pose(1.62), 30, ALL, period=0.5)
    assert in_the_way(rig, 3) >= 10


def test_a_trolley_before_a_glass_wall_leaves_no_glass_behind():
    rig = Rig(SMALL, camera_mount(0.7, 25))
    glass = world.pane((3, -2), (3, 2))
    trolley = Solid((*world.ahead(1.6), 0.15), (0.4, 0.6, 0.3), yaw=0.7)
    approach(rig, world.scene(glass, trolley), 1.05)
    assert in_the_way(rig, 2.8)
    rig.look(world.scene(glass), world.pose(1.05), 8, ALL, period=0.5)
    assert not in_the_way(rig, 2.8) and in_the_way(rig, 3.2)


def test_the_default_margin_covers_a_splashs_nearest_drops_and_leaves_a_gap_of_70_cm_open():
    rig = Rig(spill_margin=MapSettings().spill_margin)
    scene = world.scene(*(world.spill(1.6, y, 0.5) for y in (-0.55, 0.55)))
    rig.look(scene, frames=2)
    y = np.abs(move_xy(invert(world.START), rig.marks())[:, 1])
    assert 0.25 < y.min() < 0.33
