import numpy as np
import pytest
import world
from rig import Rig

from lqdm_core.geometry import cells
from lqdm_core.mapping.settings import CameraSettings

WET, DRY = world.scene(world.spill()), world.scene()
WITH_FLOOR = ("liquid", "floor")
AWAY = world.pose(yaw=np.pi)


def marked_rig(**settings):
    rig = Rig(**settings)
    rig.look(WET, frames=2)
    assert len(rig.marks()) > 80
    return rig


@pytest.mark.parametrize(
    ("frames", "marked"),
    [("w", False), ("wddw", False), ("ww", True), ("wdw", True), ("wwddd", True)],
)
def test_one_noisy_frame_marks_nothing_and_a_spill_is_marked_within_three(frames, marked):
    rig = Rig()
    for frame in frames:
        rig.look(WET if frame == "w" else DRY)
    assert bool(len(rig.marks())) == marked


def test_two_noisy_frames_long_apart_mark_nothing():
    rig = Rig()
    rig.look(WET)
    rig.look(DRY, AWAY, 10, period=1)
    rig.look(WET)
    assert not len(rig.marks())


@pytest.mark.parametrize("rate", [2, 10, 30])
def test_mopped_floor_clears_in_about_three_seconds_at_any_frame_rate(rate):
    rig = marked_rig()
    rig.look(DRY, frames=round(2.5 * rate), period=1 / rate, layers=WITH_FLOOR)
    assert len(rig.marks())
    rig.look(DRY, frames=rate, period=1 / rate, layers=WITH_FLOOR)
    assert not rig.status().values["cells"]


def test_two_cameras_do_not_clear_twice_as_fast():
    rig = Rig(cameras={"a": CameraSettings(), "b": CameraSettings()})
    rig.look(WET, frames=2, cameras="a")
    rig.look(DRY, frames=25, cameras="ab", layers=WITH_FLOOR)
    assert len(rig.marks())
    rig.look(DRY, frames=10, cameras="b", layers=WITH_FLOOR)
    assert not len(rig.marks())


@pytest.mark.parametrize(
    ("pose", "expires"),
    [(AWAY, False), (world.pose(1.8), False), (world.pose(7), True)],
    ids=["behind", "below the image", "far"],
)
def test_a_hazard_out_of_view_stays_and_expires_only_out_of_reach(pose, expires):
    rig = marked_rig()
    before = rig.marks()
    rig.look(DRY, pose, 236, period=2.5)
    assert np.array_equal(rig.marks(), before)
    rig.look(DRY, pose, 8, period=2.5)
    assert len(rig.marks()) == (0 if expires else len(before))


def test_silence_neither_clears_nor_expires():
    rig = marked_rig()
    rig.wait(3600)
    rig.look(DRY, frames=2)
    assert len(rig.marks())


def test_unlabelled_pixels_neither_mark_nor_clear():
    rig = marked_rig()
    before, mask = rig.marks(), np.full((240, 320), 255, np.uint8)
    mask[-10:] = 0
    rig.show(frames=50, liquid=mask)
    assert np.array_equal(rig.marks(), before)


@pytest.mark.parametrize(
    "change",
    [lambda depth: depth * np.nan, lambda depth: depth * 2.5, lambda depth: depth * 0.97],
    ids=["missing", "mirrored", "noisy"],
)
def test_bad_depth_on_a_spill_never_vetoes_it(change):
    rig = Rig()
    view = rig.view(WET)
    rig.show(
        frames=2, depth=np.where(view.liquid, change(view.depth), view.depth), liquid=view.liquid
    )
    assert np.array_equal(rig.marks(), marked_rig().marks())


def test_depth_keeps_a_drink_off_the_map_and_a_spill_beside_it_on():
    scene = world.scene(*world.drink_on_a_table(), world.spill(1.8, 0.9, 0.4))
    blind, rig = Rig(), Rig()
    blind.look(scene, frames=3)
    rig.look(scene, frames=3, depth=True)
    assert len(blind.hazards()) == 2
    (hazard,) = rig.hazards()
    assert np.hypot(*np.subtract(hazard.centre, world.ahead(1.8, 0.9))) < 0.05


@pytest.mark.parametrize(("glass_class", "marked"), [(1, False), (2, True)], ids=["thing", "pane"])
def test_liquid_in_a_glass_thing_is_no_spill_and_liquid_behind_a_pane_is(glass_class, marked):
    rig = Rig()
    liquid = rig.view(WET).liquid
    rig.show(frames=3, liquid=liquid, glass=np.full_like(liquid, glass_class))
    assert bool(len(rig.marks())) == marked


def test_depth_keeps_a_glass_on_a_table_off_the_obstacle_map():
    for depth, marked in ((False, True), (True, False)):
        rig = Rig()
        view = rig.view(world.scene(*world.drink_on_a_table()))
        rig.show(frames=3, depth=view.depth if depth else None, glass=view.liquid)
        assert bool(len(rig.marks("glass"))) == marked


def test_storage_is_bounded_and_the_longest_unseen_go_first():
    rig = Rig(max_cells=500)
    mask = rig.view(WET).liquid
    for stop in range(12):
        rig.show(world.pose(10 * stop), 2, liquid=mask)
    rig.wait(0.5, world.pose(110))
    assert 400 < rig.status().values["cells"] <= 500
    assert "max_cells is too low: 8 hazards have been forgotten" in rig.status().warnings[0]
    assert np.hypot(*(rig.marks() - world.ahead(112)).T).max() < 55


def test_in_a_full_store_candidates_evict_no_hazard_and_a_new_spill_is_still_marked():
    rig = marked_rig(max_cells=110)
    before, flood = rig.marks(), rig.view(DRY).floor
    rig.show(world.pose(10), liquid=flood)
    assert np.array_equal(rig.marks(), before)
    rig.show(world.pose(20), 2, liquid=rig.view(WET).liquid)
    assert (np.hypot(*(rig.marks() - world.ahead(22)).T) < 0.5).sum() > 80


def test_the_grid_is_a_window_and_the_memory_goes_beyond_it():
    rig = marked_rig()
    grid = rig.grids["liquid"]
    found = (np.argwhere(grid.costs == 100)[:, ::-1] + 0.5) * 0.05 + grid.origin
    assert set(np.unique(grid.costs)) == {-1, 100}
    assert np.array_equal(
        np.sort(cells.containing(found, 0.05)), cells.containing(rig.marks(), 0.05)
    )
    rig.look(DRY, world.pose(20))
    assert (rig.grids["liquid"].costs == -1).all() and len(rig.marks()) == len(found)


def test_costs_go_by_class_and_only_lethal_ones_reach_the_cloud():
    rig = Rig(class_costs=["Water: 60", "tea:0"])
    rig.name_classes("liquid", {1: "water", 2: "tea", 3: "oil"})
    masks = [rig.view(world.scene(world.spill(2, y, 0.5))).liquid for y in (-0.8, 0, 0.8)]
    rig.show(frames=2, liquid=masks[0] + 2 * masks[1] + 3 * masks[2])
    assert sorted(hazard.class_name for hazard in rig.hazards()) == ["oil", "water"]
    assert set(np.unique(rig.grids["liquid"].costs)) == {-1, 60, 100}
    assert np.hypot(*(rig.cloud[rig.cloud[:, 2] > 0, :2] - (2, 0.8)).T).max() < 0.3


def test_the_margin_grows_costs_and_not_the_hazards_area():
    plain, grown = marked_rig(), marked_rig(margin=0.2)
    reach = [np.ptp(rig.marks(), axis=0) for rig in (plain, grown)]
    np.testing.assert_allclose(reach[1] - reach[0], 0.4, atol=1e-6)
    assert plain.hazards() == grown.hazards()


def test_a_hazard_keeps_its_id_as_it_grows_and_as_others_come_and_go():
    rig = marked_rig()
    (first,) = rig.hazards()
    outline = np.array(first.outline)
    x, y = (outline - outline.mean(axis=0)).T
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(first.area, rel=0.15)
    assert (
        np.hypot(*(outline.min(axis=0) + outline.max(axis=0) - 2 * np.array(first.centre))) < 0.12
    )
    rig.look(world.scene(world.spill(size=1.0), world.spill(1.3, 0.7, 0.3)), frames=2)
    same, other = rig.hazards()
    assert same.id == first.id != other.id and same.area > 1.5 * first.area
    rig.look(world.scene(world.spill(1.3, 0.7, 0.3)), frames=35, layers=WITH_FLOOR)
    assert [hazard.id for hazard in rig.hazards()] == [other.id]
