"""What may clear a hazard, and what may make one."""

import numpy as np
import pytest
import world
from rig import ALL, Rig
from scipy.spatial import KDTree

from lqdm_core.geometry.poses import camera_mount, invert, move_xy, planar_pose
from lqdm_core.mapping.settings import CameraSettings
from lqdm_core.sim.closed_loop.perception import spoilt_masks

SPILL = world.spill()
WET = world.scene(SPILL)
DRY = world.scene()
WITH_FLOOR = ("liquid", "floor")
OCCLUDERS = {
    "person": world.passer_by(),
    "shelf": world.wall(1.4, height=0.5),
    "wall": world.wall(1.0),
    "wall just in front": world.wall(1.62),
}
DEPTHS = {
    "good": lambda depth: depth,
    "dead": lambda depth: None,
    "invalid": lambda depth: depth * np.nan,
    "invalid in the middle": lambda depth: np.where(np.arange(320) < 30, depth, np.nan),
}


@pytest.mark.parametrize("occluder", OCCLUDERS)
@pytest.mark.parametrize("depth", ["absent", *DEPTHS])
def test_a_hidden_spill_stays(occluder, depth):
    """With a floor mask, or with depth, or with both."""
    layer_sets = [WITH_FLOOR] if depth == "absent" else [WITH_FLOOR, ("liquid",)]
    spoil_depth = DEPTHS["dead" if depth == "absent" else depth]
    for layers in layer_sets:
        rig = Rig()
        rig.look(WET, frames=2, layers=layers, depth=depth != "absent")
        before = rig.marks()
        view = rig.view(world.scene(SPILL, OCCLUDERS[occluder]))
        masks = {layer: getattr(view, layer) for layer in layers}
        rig.show(frames=10, period=0.5, depth=spoil_depth(view.depth), **masks)
        assert not view.liquid.any() and len(before) > 80 and np.array_equal(rig.marks(), before)
        is_reported = "depth is lost" in "".join(rig.status().warnings)
        assert is_reported == (depth in ("dead", "invalid")) and not rig.reasons()


def test_flawed_masks_keep_a_spill_just_behind_a_wall_and_clear_a_mopped_one():
    rig = Rig()
    rng = np.random.default_rng(0)

    def watch(scene, frames):
        view = rig.view(scene)
        for _ in range(frames):
            rig.show(period=0.2, **spoilt_masks(view, rng))

    watch(WET, 5)
    before = rig.marks()[SPILL.covers(rig.marks())]
    watch(world.scene(SPILL, OCCLUDERS["wall just in front"]), 50)
    assert len(before) > 80 and KDTree(rig.marks()).query(before)[0].max() == 0
    watch(DRY, 20)
    assert np.hypot(*(rig.marks() - SPILL.centre).T).min(initial=9) > 0.5


@pytest.mark.parametrize("layers", [WITH_FLOOR, ("liquid",)], ids=["floor", "depth"])
def test_a_spill_mopped_from_against_a_wall_clears(layers):
    rig = Rig()
    wall = world.wall(2.15)
    rig.look(world.scene(SPILL, wall), frames=3, layers=layers, depth=True)
    assert len(rig.marks()) > 50
    rig.look(world.scene(wall), frames=32, layers=layers, depth=True)
    assert not len(rig.marks())


def test_dead_depth_does_not_stop_the_floor_mask_from_clearing():
    rig = Rig()
    rig.look(WET, frames=2, layers=WITH_FLOOR, depth=True)
    rig.look(DRY, frames=32, layers=WITH_FLOOR)
    assert not len(rig.marks())


def test_a_floor_stream_that_dies_is_reported_and_nothing_clears():
    rig = Rig()
    rig.look(WET, frames=2, layers=WITH_FLOOR)
    rig.look(DRY, frames=20, period=0.5)
    assert len(rig.marks()) and "floor is lost" in rig.status().warnings[0]
    rig.look(DRY, frames=32, layers=WITH_FLOOR)
    assert not len(rig.marks()) and not rig.status().warnings


def test_of_many_classes_only_the_one_named_floor_is_floor():
    rig = Rig()
    rig.name_classes("floor", {1: "wall", 3: "Floor"})
    wet = rig.view(WET)
    dry = rig.view(DRY)
    rig.show(frames=2, liquid=wet.liquid, floor=3 * wet.floor)
    for class_id, stays in ((1, True), (3, False)):
        rig.show(frames=8, period=0.5, liquid=dry.liquid, floor=class_id * dry.floor)
        assert bool(len(rig.marks())) == stays


@pytest.mark.parametrize("layers", [WITH_FLOOR, ("liquid",)], ids=["floor", "depth"])
def test_a_small_spill_seen_from_near_is_not_cleared_from_far(layers):
    rig = Rig()
    depth = "floor" not in layers
    rig.look(world.scene(world.spill(1.2, size=0.35)), frames=3, layers=layers, depth=depth)
    before = rig.marks()
    rig.look(DRY, world.pose(-2.3), 20, layers, depth, period=0.5)
    assert len(before) > 15 and np.array_equal(rig.marks(), before)
    rig.look(DRY, frames=32, layers=layers, depth=depth)
    assert not len(rig.marks())


@pytest.mark.parametrize("place", [(0.65, 0), (2.0, 1.55), (1.0, -0.9)], ids=str)
def test_a_mopped_spill_at_the_images_edge_clears_whole(place):
    rig = Rig()
    rig.look(world.scene(world.spill(*place, size=1.2)), frames=2, layers=WITH_FLOOR)
    assert len(rig.marks()) > 50
    rig.look(DRY, frames=32, layers=WITH_FLOOR)
    assert not len(rig.marks())


def test_the_floor_mask_keeps_a_drink_off_the_map_and_a_spill_beside_it_on():
    rig = Rig()
    real = world.spill(2.2, -1.0, 0.5)
    rig.look(world.scene(*world.drink_on_a_table(1.6), real), frames=3, layers=WITH_FLOOR)
    assert len(rig.marks()) > 40 and np.hypot(*(rig.marks() - real.centre).T).max() < 0.3


@pytest.mark.parametrize("flaw", ["hole", "no floor at all"])
def test_a_spill_is_marked_where_the_floor_mask_fails(flaw):
    rig = Rig()
    view = rig.view(WET)
    floor = view.floor * (1 - view.liquid) * (flaw == "hole")
    rig.show(frames=2, liquid=view.liquid, floor=floor.astype(np.uint8))
    assert len(rig.marks()) > 80


@pytest.mark.parametrize("layers", [WITH_FLOOR, ("liquid",)], ids=["floor", "no floor"])
def test_a_spill_is_marked_though_odometry_reads_a_third_low(layers):
    rig = Rig()
    spill = world.spill(3.0, size=0.35)
    for x in np.arange(0, 1.9, 0.1):
        rig.odom_from_world = world.pose(0.7 * x) @ invert(world.pose(x))
        rig.look(world.scene(spill), world.pose(x), layers=layers, period=0.2)
        assert x == 0 or KDTree(rig.marks()).query(spill.centre)[0] < 0.1


def test_a_camera_that_misses_a_spill_does_not_outvote_one_that_sees_it():
    rig = Rig(cameras={"a": CameraSettings(), "b": CameraSettings()})
    wet = rig.view(WET).liquid
    dry = rig.view(DRY).liquid
    floor = rig.view(DRY).floor
    for _ in range(2):
        rig.show(period=0.02, cameras="a", liquid=wet, floor=floor)
        rig.show(frames=2, period=0.09, cameras="b", liquid=dry, floor=floor)
    rig.show(frames=10, period=0.5, cameras="b", liquid=dry, floor=floor)  # nor erase it later
    assert len(rig.marks()) > 80
    rig.show(frames=32, cameras="a", liquid=dry, floor=floor)
    assert not len(rig.marks())


def test_the_class_follows_the_evidence_and_not_the_last_mask():
    rig = Rig(class_costs=["water:30", "tea:0"])
    rig.name_classes("liquid", {1: "oil", 2: "water", 3: "tea"})
    wet = rig.view(WET).liquid
    for class_id, frames, name in ((1, 5, "oil"), (2, 1, "oil"), (3, 1, "oil"), (2, 6, "water")):
        rig.show(frames=frames, liquid=wet * class_id)
        assert [hazard.class_name for hazard in rig.hazards()] == [name]
        assert bool(len(rig.cloud[rig.cloud[:, 2] > 0, :2])) == (name == "oil")


def test_an_ignored_class_hides_no_glass_and_is_no_hazard():
    rig = Rig(class_costs=["things:0"])
    glass = world.pane()
    mask = rig.view(world.scene(glass)).glass.copy()
    mask[150:200] = 1
    rig.show(frames=2, glass=mask)
    assert [hazard.class_name for hazard in rig.hazards()] == ["stuff"]
    assert world.distance_to_pane(glass, rig.marks("glass")).max() < 0.15
    rig.pipeline.settings = rig.pipeline.settings.model_copy(update={"class_costs": ["stuff:0"]})
    assert not rig.hazards()


@pytest.mark.parametrize("share", [0.02, 0.1, 0.2])
@pytest.mark.parametrize("moving", [False, True])
def test_specks_are_dropped_and_a_small_spill_among_them_is_not(share, moving):
    rig = Rig()
    rng = np.random.default_rng(0)
    spill = world.spill(1.2, size=0.2)
    wet = rig.view(world.scene(spill)).liquid
    for _ in range(6):
        rng = rng if moving else np.random.default_rng(0)
        specks = (rng.random(wet.shape) < share).astype(np.uint8)
        rig.show(liquid=wet | specks, glass=2 * specks * (share < 0.05))
    hazards = rig.hazards()
    assert KDTree(rig.marks()).query(spill.centre)[0] < 0.05
    assert len(hazards) <= (1 if share < 0.05 else 60) and min(h.area for h in hazards) > 0.005


def test_only_the_nearest_of_very_many_hazards_are_described():
    rig = Rig(mount=camera_mount(1.5, 40))
    y, x = np.indices((240, 320))
    rig.show(frames=2, liquid=((x % 24 < 12) & (y % 24 < 12)).astype(np.uint8))
    everyone = rig.hazards()
    few = rig.hazards(most=10)
    ranges = [
        np.hypot(*np.subtract([h.centre for h in each], world.ahead(0)).T)
        for each in (everyone, few)
    ]
    assert len(everyone) > 40 and len(few) == 10 and ranges[1].max() < np.median(ranges[0])


def clean_age(rig, *point):
    """Returns the clean_floor value at a point, given in the frame of the robot at its start."""
    grid = rig.clean_floor.content
    place = move_xy(rig.odom_from_world, np.array(world.ahead(*point)))
    x, y = ((place - grid.origin) / grid.resolution).astype(int)
    return grid.costs[y, x]


def test_clean_floor_is_what_was_lately_seen_near_and_free():
    rig = Rig()
    scene = world.scene(world.spill(1.5, 0.6, 0.4), world.pane((1.5, -0.3), (1.5, -1.2)))
    scene.solids.append(world.passer_by(1.9))
    rig.look(scene, frames=2, layers=ALL)
    assert clean_age(rig, 1.0) == clean_age(rig, 2.0, 1.1) == 0
    unseen = {
        "under": (0.2, 0),
        "wet": (1.5, 0.6),
        "hidden": (2.3, 0),
        "past glass": (2, -1),
        "far": (2.8, 1.4),
    }
    assert [name for name, point in unseen.items() if clean_age(rig, *point) != -1] == []
    for seconds, age in ((12, 12), (20, -1)):
        rig.look(DRY, world.pose(-3, yaw=np.pi), seconds, ALL, period=1.01)
        assert clean_age(rig, 1.0) == age


def test_clean_floor_is_revoked_by_one_sighting_and_goes_with_a_localisation_jump():
    rig = Rig()
    rig.map_from_odom = np.eye(4)
    rig.look(DRY, frames=2, layers=ALL)
    rig.look(WET, layers=ALL)
    jump = planar_pose(0.8, -0.4, 0.3)  # of the robot: a longer one is a kidnap
    rig.map_from_odom = world.START @ jump @ np.linalg.inv(world.START)
    rig.look(DRY, world.pose(yaw=0.1), layers=("liquid", "glass"), period=0.2)
    rig.wait(0.3, world.pose(yaw=0.1))
    assert not len(rig.marks()) and [clean_age(rig, x) for x in (1, 2, 3)] == [0, -1, -1]


def test_a_robot_with_only_a_glass_model_has_clean_floor_too():
    rig = Rig()
    rig.look(world.scene(world.pane((1.5, -1), (1.5, 1))), frames=2, layers=("glass", "floor"))
    assert [clean_age(rig, x) for x in (1, 2)] == [0, -1]
