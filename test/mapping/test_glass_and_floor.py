"""Glass stands where the floor ends beneath it."""

from types import SimpleNamespace

import numpy as np
import pytest
import world
from rig import ALL, Rig
from scipy.spatial import KDTree
from storeys import UNSEEN

from lqdm_core.geometry.poses import camera_mount, invert, move_xy
from lqdm_core.mapping.settings import CameraSettings
from lqdm_core.sim.closed_loop.perception import Perception, SpoiltPerception
from lqdm_core.sim.scene import Pane
from lqdm_core.tools.benchmark.drives import score_drives

LINE = world.pane((2.5, -0.8), (2.5, 0.8))
MIDDLE = np.array([world.ahead(2.5, y) for y in np.linspace(-0.6, 0.6, 25)])


def window(sill):
    glass = world.pane()
    glass.bottom = sill
    return world.scene(glass, world.wall(2.5, height=sill))


@pytest.mark.parametrize("sill", [0.05, 0.2, 0.5, 0.9])
def test_a_pane_on_a_sill_is_marked_at_its_wall_even_from_too_near_to_see_the_floor(sill):
    rig = Rig(mount=camera_mount(0.8, 15))
    for x in np.arange(0, 2.25, 0.2):
        rig.look(window(sill), world.pose(x), 2, ALL, period=0.5)
        assert KDTree(rig.marks("glass")).query(MIDDLE)[0].max() < 0.1
        assert world.distance_to_pane(LINE, rig.marks("glass")).max() < 0.2


def test_glass_over_a_doorway_or_far_beyond_it_marks_nothing():
    rig = Rig(mount=camera_mount(0.8, 5))
    transom = world.pane()
    transom.bottom = 1.6
    scene = world.scene(transom, world.pane((7, -3), (7, 3)))
    rig.look(scene, frames=3, layers=ALL)
    assert rig.view(scene).glass[0].any() and not len(rig.marks("glass"))


def test_someone_close_in_front_of_far_glass_puts_none_round_the_robot():
    rig = Rig()
    scene = world.scene(world.pane((6, -3), (6, 3)), world.wall(0.5, height=0.6, width=0.4))
    rig.look(scene, frames=3, layers=ALL)
    assert np.hypot(*(rig.marks("glass") - world.ahead(0)).T).min(initial=9) > 0.6


def test_glass_first_met_too_near_is_marked_while_the_robot_moves():
    rig = Rig()
    glass = world.pane((0.5, -2), (0.5, 2))
    for x in (0, 0.12):
        rig.look(world.scene(glass), world.pose(x), layers=ALL, period=0.2)
    assert KDTree(rig.marks("glass")).query(world.ahead(0.5))[0] < 0.1


def test_glass_is_marked_where_the_floor_mask_fails():
    rig = Rig()
    view = rig.view(world.scene(LINE))
    rig.show(frames=2, glass=view.glass, floor=0 * view.floor)
    assert KDTree(rig.marks("glass")).query(MIDDLE)[0].max() < 0.1


def test_a_pane_that_is_missed_stays_while_the_floor_ends_there_and_an_opened_door_clears():
    rig = Rig()
    view = rig.view(world.scene(world.pane((2.5, -4), (2.5, 4))))
    rig.show(frames=2, glass=view.glass, floor=view.floor)
    rig.show(
        frames=10, period=0.5, glass=0 * view.glass, floor=np.roll(view.floor, -3, 0) | view.floor
    )
    assert KDTree(rig.marks("glass")).query(MIDDLE)[0].max() < 0.05
    rig.look(world.scene(), frames=32, layers=ALL)
    assert not len(rig.marks("glass"))


@pytest.mark.parametrize("rows", [-4, 4], ids=["behind", "in front"])
def test_what_a_far_look_misplaced_goes_once_the_pane_is_seen_from_near(rows):
    rig = Rig()
    for x in np.arange(-1, 1.55, 0.1):
        view = rig.view(world.scene(LINE), world.pose(x))
        shift = np.clip(np.arange(240) - rows, 0, 239)
        rig.show(world.pose(x), period=0.2, glass=view.glass[shift], floor=view.floor[shift])
    ahead = rig.marks("glass")[KDTree(MIDDLE[8:17]).query(rig.marks("glass"))[0] < 0.45]
    assert KDTree(ahead).query(MIDDLE[8:17])[0].max() < 0.1
    assert world.distance_to_pane(LINE, ahead).max() < 0.2


@pytest.mark.parametrize("error", [-1.5, 1.5])
def test_a_wall_that_a_bent_bracket_misplaced_from_afar_ends_as_one_line_in_its_place(error):
    rig = Rig(mount=camera_mount(0.7, 20), cameras={"": CameraSettings(self_calibrate=False)})
    rig.mount = camera_mount(0.7, 20 + error)
    wall = world.pane((4, 0), (4, -2))
    for x in np.arange(0, 3.1, 0.15):
        rig.look(world.scene(wall), world.pose(x), layers=ALL, period=0.3)
    marks = rig.marks("glass")
    assert len(rig.hazards()) == 1 and world.distance_to_pane(wall, marks).max() < 0.25
    assert KDTree(marks).query(np.linspace(wall.start, wall.end))[0].max() < 0.2


def test_the_side_of_a_glass_corner_is_not_moved_onto_its_front():
    rig = Rig()
    sides = [world.pane((3.5, -1.5), end) for end in ((3.5, 1), (2.3, -1.5))]
    for x in np.arange(0, 2.6, 0.15):
        rig.look(world.scene(*sides), world.pose(x), layers=ALL, period=0.3)
    for side in sides:
        assert KDTree(rig.marks("glass")).query(np.linspace(side.start, side.end))[0].max() < 0.15


def test_a_speck_is_no_pane_and_a_supposed_pane_goes_where_the_robot_drives_through_it():
    rig = Rig()
    rig.look(world.scene(world.pane((2, 0.9), (2, 1.05))), frames=3, layers=ALL)
    assert not rig.hazards()
    rig.look(world.scene(world.pane((1, -1), (1, 1))), frames=2, layers=ALL)
    for x in np.arange(0, 1.5, 0.1):
        rig.show(world.pose(x), glass=UNSEEN, liquid=UNSEEN, floor=0 * UNSEEN)
    across = np.abs(move_xy(invert(world.START), rig.marks("glass"))[:, 1])
    assert len(rig.hazards()) == 2 and 0.25 < across.min() < 0.45


@pytest.mark.parametrize("masks", ["exact", "flawed"])
def test_built_glass_walls_are_found_and_doorways_stay_open(masks):
    scores = score_drives(Perception() if masks == "exact" else SpoiltPerception(), 4, (160, 120))
    assert [row["right"] for row in scores.values()] == ["4 of 4"] * 2


def test_missed_glass_and_phantom_glass_are_scored_as_wrong():
    def phantom(view, stamp):
        view.scene.panes = [Pane((0.4, -3), (0.4, 3))]
        return {"glass": view.glass}, None

    perception = SimpleNamespace(classes={}, for_camera=lambda seed: phantom)
    scores = score_drives(perception, 1, (64, 48))
    assert [row["right"] for row in scores.values()] == ["0 of 1"] * 2


def test_the_end_of_a_near_pane_is_marked_though_the_image_shows_only_a_sliver_of_it():
    rig = Rig()
    glass = world.pane((1.05, 0.8), (1.05, 3.0))
    rig.look(world.scene(glass), frames=3, layers=ALL)
    marks = rig.marks("glass")
    assert 0 < np.hypot(*np.ptp(marks, axis=0)) < 0.3
    assert world.distance_to_pane(glass, marks).max() < 0.1
