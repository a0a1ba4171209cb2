"""Random scenes: what their masks promise to training and to the map's tests."""

import cv2
import numpy as np
import pytest
from PIL import Image

from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, invert
from lqdm_core.sim import film, glazing, materials
from lqdm_core.sim import scene as tracing
from lqdm_core.sim.materials import Assets
from lqdm_core.sim.render import STUFF, View
from lqdm_core.sim.scene import Pane, Scene, Solid, Spill
from lqdm_core.sim.scenery import patches
from lqdm_core.sim.scenery.interiors import interior_shot
from lqdm_core.sim.scenery.random_scenes import random_shot
from lqdm_core.sim.synth import UNLABELLED, training_masks

CAMERA = Camera.from_field_of_view(128, 96, 70)
POOL = materials.spill_outline(np.random.default_rng(0), splashy=False)
GREY = np.full((8, 8, 3), 0.4, np.float32)


def bare(unlabelled=False, **things):
    return Scene(materials.Panorama(GREY, unlabelled), materials.Texture(GREY), **things)


def seen(scene, height=0.8, tilt=15):
    return View(scene, CAMERA, camera_mount(height, tilt))


def taught(view):
    return training_masks(view, film.Film.random(np.random.default_rng(0), view.radiance))


def blocked(scene, y, z):
    """Whether level rays along x meet anything within 6 m."""
    origins = np.column_stack((0 * y, y, 0 * y + z)).astype(np.float32)
    rays = np.tile(np.float32([1, 0, 0]), (len(y), 1))
    reaches = [tracing.meet_pane(pane, origins, rays)[0] for pane in scene.panes]
    return np.min([tracing.trace(scene, origins, rays).distance, *reaches], axis=0) < 6


def read(folder):
    return [np.array(Image.open(path)) for path in sorted(folder.rglob("*.png"))]


def test_a_pane_on_a_sill_leaves_the_floor_below_it_in_direct_view():
    low, high = (seen(bare(panes=[Pane((2, -1), (2, 1), bottom=b)])) for b in (0, 0.4))
    below = (low.glass > 0) & (high.glass == 0)
    assert below.sum() > 300 and high.floor[below].all() and not low.floor[below].any()


def test_a_barrel_is_round_from_above_and_flat_on_top():
    scene = bare(solids=[Solid((3, 0, 0.5), (1, 1, 1), barrel=True)])
    origins = np.float32([[3, 0, 2], [3.3, 0.3, 2], [3.4, 0.4, 2]])
    hits = tracing.trace(scene, origins, np.tile(np.float32([0.001, 0, -1]), (3, 1)))
    assert hits.points[:, 2] == pytest.approx([1, 1, 0], abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_glass_wall_closes_its_span_and_a_doorway_leaves_it_clear(seed):
    rng, y = np.random.default_rng(seed), np.linspace(-0.58, 0.58, 40)
    wall, doorway = bare(), bare()
    panes = glazing.add_glass_wall(wall, rng, (3, -1), (3, 1), wings=2)
    glazing.add_doorway(doorway, rng, (3, -0.6), (3, 0.6), glazed=seed % 2 == 1)
    assert panes == wall.panes and (seen(wall, tilt=0).glass == STUFF).mean() > 0.1
    for z in (0.02, 0.5, 1.5):
        assert blocked(wall, 4 * y, z).all() and not blocked(doorway, y, z).any()
        assert blocked(doorway, y + 1.5, z).all() and blocked(doorway, y - 1.5, z).all()


def test_a_spill_that_does_not_show_is_not_taught():
    tea = Spill(POOL, (2, 0.5), 0.6, tint=(0.6, 0.3, 0.1))
    unseen = Spill(POOL, (2, -0.5), 0.6, tint=(1, 1, 1), bulge=0)
    view = seen(bare(spills=[tea, unseen], gloss=1))
    liquid = taught(view)["masks"]
    assert set(liquid[:, :64].flat) == {0, 1} and set(liquid[:, 64:].flat) == {0, UNLABELLED}
    assert np.array_equal(view.liquid, liquid > 0)


def test_a_real_room_is_unlabelled_for_glass_and_floor_unless_a_pane_covers_it():
    poster = Solid((3, -1, 0.5), (0.1, 0.6, 1), unlabelled=True)
    view = seen(bare(True, panes=[Pane((2, 0.3), (2, 1.2))], solids=[poster]))
    masks, is_glass = taught(view), view.glass > 0
    real = ~is_glass & (view.floor == 0)
    assert real.mean() > 0.1 and is_glass.mean() > 0.05 and not masks["masks"].any()
    for folder, exact in (("glass_masks", view.glass), ("floor_masks", view.floor)):
        assert np.array_equal(masks[folder] == UNLABELLED, real)
        assert np.array_equal(masks[folder][~real], exact[~real]) and exact.max() <= STUFF


def test_a_spill_on_a_table_is_liquid_but_not_floor():
    table = Solid((1, 0, 0.35), (1, 1, 0.7), polish=0.5)
    masks = taught(seen(bare(solids=[table], spills=[Spill(POOL, (1, 0), 0.4, z=0.7)]), 1.2, 30))
    wet = masks["masks"] == 1
    assert wet.sum() > 100 and not masks["floor_masks"][wet].any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_scenes_with_no_assets_hold_only_what_was_asked_for_and_finite_light():
    for seed in range(24):
        wet, glass = seed % 2 == 0, seed % 3 == 0
        shot = random_shot(np.random.default_rng(seed), Assets(), (64, 48), wet, glass)
        view = View(shot.scene, shot.camera, shot.world_from_camera)
        assert bool(shot.scene.panes) == glass and (wet or not shot.scene.spills)
        assert np.isfinite(view.radiance).all() and 0 < view.depth.min() <= view.depth.max() < 65


def test_a_blinded_image_keeps_no_detail():
    sharp = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    centred = (sharp - sharp.mean()) / sharp.var()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        assert abs((film.blinded(rng, sharp) * centred).mean()) < 0.04


def test_synth_takes_asset_folders_and_blind_frames_have_empty_masks(lqdm, tmp_path):
    (tmp_path / "art").mkdir()
    Image.fromarray(np.full((40, 60, 3), 150, np.uint8)).save(tmp_path / "art/a.png")
    common = ["--count", 6, "--size", "64x48", "--glass", 0.5, "--textures", "art", "art"]
    common += ["--panoramas", "art", "--rugs", "art", "--photos", "art"]
    for blind in (0, 1):
        assert lqdm("synth", "--out", f"set{blind}", "--blind", blind, *common)[0] == 0
    assert (tmp_path / "set0/floor_masks/classes.txt").read_text() == "background\nfloor\n"
    for folder, label in (("masks", 1), ("glass_masks", STUFF), ("floor_masks", 1)):
        assert label in np.array(read(tmp_path / "set0" / folder))
        assert np.array_equal(read(tmp_path / "set1" / folder), np.zeros((6, 48, 64)))

    (tmp_path / "art/broken.jpg").write_bytes(b"not an image")
    status, *output = lqdm("synth", "--out", "never", "--photos", "art")
    assert status == 1 and "broken.jpg" in str(output) and not (tmp_path / "never").exists()


def test_a_panorama_with_walls_stands_on_the_floor_and_shows_in_its_polish():
    picture = np.full((512, 1024, 3), 0.05, np.float32)
    picture[256:290] = 1  # a bright band, from the eye level of 1.4 m down to 0.77 m on the wall
    scene = Scene(materials.Panorama(picture), materials.Texture(GREY / 20), gloss=2, roughness=0)
    scene.panorama.walls = np.full(1024, 3, np.float32)
    view = seen(scene, height=0.7)
    rows = CAMERA.project(
        np.array([(3, 0, z, 1) for z in (0, -0.3, -1.1)], "f") @ invert(camera_mount(0.7, 15))[:3].T
    )[0][:, 1]
    foot, below_band, in_band = (rows * CAMERA.height).astype(int)
    assert abs(view.floor[:, 64].argmax() - foot) <= 1
    assert view.radiance[in_band, 64, 0] > 3 * view.radiance[below_band, 64, 0]


@pytest.mark.parametrize("seed", range(4))
def test_an_interior_differs_from_its_dry_twin_only_at_the_spill(seed):
    shot = interior_shot(np.random.default_rng(seed), Assets(), (128, 96), wet=True, glass=False)
    view = View(shot.scene, shot.camera, shot.world_from_camera)
    changed = np.abs(view.radiance - view.dry_radiance).max(axis=2) > 1e-4
    near = cv2.dilate(view.liquid, np.ones((9, 9), np.uint8)) > 0
    assert view.liquid.any() and changed[view.liquid > 0].mean() > 0.9
    assert changed[~near].mean() < 0.01


def test_a_corridor_can_have_a_partition_along_one_side():
    shots = (
        interior_shot(np.random.default_rng(n), Assets(), (64, 48), False, True) for n in range(4)
    )
    assert all(View(shot.scene, shot.camera, shot.world_from_camera).glass.any() for shot in shots)


def test_each_fixture_covers_some_floor_with_a_real_colour():
    for seed in range(40):
        cover, picture, size = patches.random_fixture_image(np.random.default_rng(seed))
        assert 0 < cover.mean() < 1 and cover.shape == picture.shape[:2] and 0.1 < size < 3
        assert picture.dtype == np.float32 and picture.min() >= 0
