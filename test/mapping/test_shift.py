"""A long shift, and a large site."""

from dataclasses import replace

import numpy as np
import pytest
import shift
import world
from storeys import SavingRig, localise

from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping.reports.folder import read_events
from lqdm_core.mapping.sites.formats import from_rows
from lqdm_core.mapping.sites.store import FILE_NAME, read_rows

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize(
    ("hours", "restarts"), [(0.6, 2), pytest.param(24, 20, marks=pytest.mark.slow)]
)
def test_a_shift_with_reboots_and_kills_loses_no_pane_and_reports_each_spill_once(
    tmp_path, hours, restarts
):
    rounds = round(hours * 3600 / shift.PERIOD_S / shift.ROUND)
    memory = shift.work(tmp_path, rounds, restarts)
    print("memory after each hour, MB:", memory)
    assert len(memory) == int(hours)
    assert all(later < memory[0] + 5 for later in memory)

    stored = from_rows(dict(read_rows(tmp_path / FILE_NAME)))
    storeys = [site for site in stored.sites if site.plan]
    storeys.sort(key=lambda site: min(hazard.id for hazard in site.active))
    assert len(storeys) == 3
    for storey, site in enumerate(storeys):
        (record,) = site.active
        points = move_xy(
            invert(shift.map_from_world(storey)) @ site.frame_from_anchor, record.shape.points
        )
        assert world.distance_to_pane(shift.pane(storey), points).max() < 0.2
        assert record.layer == "glass"
        assert np.hypot(*np.ptp(points, axis=0)) > 1.1

    events, problems = read_events(tmp_path / "reports/events.jsonl")
    assert [e.event for e in events if e.layer == "glass"] == ["appeared"] * 3
    assert not problems
    appeared = [e for e in events if (e.layer, e.event) == ("liquid", "appeared")]
    assert [e.id for e in events if e.event != "appeared"] == [e.id for e in appeared]
    assert {e.event for e in events} == {"appeared", "cleared"}
    for event, spill in zip(appeared, shift.spills(rounds), strict=True):
        in_world = np.array(world.ahead(*shift.at_stop(spill.stop, spill.x, spill.y)))
        assert (
            np.hypot(*(move_xy(shift.map_from_world(spill.storey), in_world) - event.centre)) < 0.15
        )
        assert event.site == storeys[spill.storey].info.name
        assert event.photo


def test_thousands_of_spills_are_all_kept_and_only_those_near_the_robot_are_worked_on():
    rig = SavingRig()
    localise(rig)
    rig.look(world.scene(world.spill()), frames=9, period=0.5)
    hazard_map = rig.pipeline._map
    (first,) = hazard_map.site.active
    for i, j in list(np.ndindex(25, 80))[1:]:  # 10 m apart, along aisles
        number = hazard_map.new_id()
        moved = first.cells._replace(keys=first.cells.keys + cells.pack(200 * i, 60 * j))
        hazard_map.site.put(replace(first, id=number, cells=moved, reports=(number,)))
    rig = rig.restarted(boot="second", localised=True)
    assert rig.status().values["hazards"] == 2000
    assert not rig.status().warnings

    last = np.add(world.ahead(2), (240, 237))
    pose = world.START.copy()
    pose[:2, 3] = last + 1
    rig.idle(pose)
    assert np.hypot(*(rig.grids["liquid"].marked() - last).T).min() < 0.05
    assert len(rig.pipeline._costmaps._near_costs("liquid").keys) <= 5000
    assert len(rig.hazards()) == 2000
