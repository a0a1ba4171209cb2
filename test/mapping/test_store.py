"""The saved map: its formats, damage, a full disk and a second writer."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import world
from rig import ALL
from storeys import UNSEEN, SavingRig, localise
from tiny import ROOT

from lqdm_core.mapping.sites import formats, sites, store
from lqdm_core.mapping.sites.store import Saver

pytestmark = pytest.mark.usefixtures("home")

WET = world.scene(world.spill())
AWAY = world.pose(yaw=np.pi)
RELEASED = ROOT / "test/released"


def marked_rig(**options):
    rig = SavingRig(**options)
    localise(rig)
    rig.look(WET, frames=2)
    return rig


def settle(rig, pose=world.START):
    """Waits until all is written."""
    for _ in range(2):
        rig.pipeline._saver.store.wait()
        rig.idle(pose, 0.5)
    rig.pipeline._saver.store.wait()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_shift_keeps_its_storeys_its_dismissal_and_its_open_reports(home, version):
    home.mkdir()
    shutil.copy(RELEASED / f"hazard_map_v{version}_two_storeys.sqlite", home / store.FILE_NAME)
    rig = SavingRig()
    for boot in ("second", "third"):
        rig = rig.restarted(boot=boot, localised=True)
        assert [(h.id, h.class_name) for h in rig.hazards()] == [(1, "liquid"), (3, "stuff")]
        assert [h.id for h in rig.pipeline.operator.dismissals()[1]] == [2]
        assert rig.status().values["saved_cells_waiting"] > 50
        assert not rig.pipeline.start_warning
    rig.events.clear()
    rig.look(world.scene(world.pane((3, -1), (3, 1))), frames=40, period=0.5, layers=ALL)
    assert rig.told() == [("cleared", 1)]


@pytest.mark.parametrize("sample", ["hazard_map_v1.npz", "hazard_map_v1.sqlite"])
def test_each_released_format_opens_whole_and_again_after_a_restart(home, monkeypatch, sample):
    home.mkdir()
    shutil.copy(RELEASED / sample, home / sample.replace("_v1", ""))
    monkeypatch.setattr(sites, "static_map_checksum", lambda message: "a")
    rig = SavingRig().restarted(localised=True)
    for _ in range(2):
        spill, glass = rig.hazards()
        assert [(h.id, h.class_name, h.area) for h in (spill, glass)] == [
            (1, "liquid", 103 / 400),
            (2, "stuff", 57 / 400),
        ]
        assert np.hypot(*np.subtract(spill.centre, world.ahead(2))) < 0.05
        assert np.hypot(*np.subtract(glass.centre, world.ahead(3))) < 0.1
        rig = rig.restarted(localised=True)
    rig.pipeline.operator.clear_all()
    assert not rig.restarted(localised=True).hazards()


def test_a_column_that_a_file_lacks_is_zero_and_one_that_is_unknown_is_ignored(home):
    marked_rig().pipeline.close()
    rows = dict(store.read_rows(home / store.FILE_NAME))
    columns = rows["hazard/1"].columns
    columns["later"] = columns.pop("floor_margin")
    (hazard,) = (r for site in formats.from_rows(rows).sites for r in site.hazards.values())
    assert not hazard.cells.floor_margin.any()
    assert hazard.cells.farthest.all()


@pytest.mark.parametrize("sample", ["hazard_map_v1.npz", "hazard_map_v1.sqlite"])
def test_no_flipped_bit_or_cut_crashes_the_start_or_loses_a_hazard_in_silence(tmp_path, sample):
    whole = (RELEASED / sample).read_bytes()
    outcomes = Counter()
    places = [*range(16, 130), *np.random.default_rng(0).choice(np.flatnonzero(list(whole)), 250)]
    flipped = (whole[:n] + bytes([whole[n] ^ (1 << (n % 8))]) + whole[n + 1 :] for n in places)
    for number, content in enumerate([*flipped, b"junk", whole[:900], whole[:-700]]):
        path = tmp_path / str(number) / sample.replace("_v1", "")
        path.parent.mkdir()
        path.write_bytes(content)
        saver = Saver(path.parent, 0.05)
        saver.store.close()
        cells = sum(site.cell_count for site in saver.stored.sites)
        assert saver.warning or cells == 160, number
        if saver.warning:
            assert path.with_suffix(f".unread{path.suffix}").read_bytes() == content
        outcomes[bool(saver.warning), cells > 0] += 1
    assert outcomes[True, sample.endswith("sqlite")] > 50  # what is intact in a store is kept


def test_what_is_saved_from_a_damaged_store_is_written_again(home):
    marked_rig().pipeline.close()
    with closing(sqlite3.connect(home / store.FILE_NAME)) as database, database:
        database.execute("UPDATE rows SET data = x'00' WHERE name = 'place'")
    rig = SavingRig()
    assert "is damaged" in rig.pipeline.start_warning
    rig = rig.restarted(localised=True)
    assert not rig.pipeline.start_warning
    assert len(rig.hazards()) == 1


def test_a_file_that_another_program_has_locked_is_read_and_left_in_place(home):
    marked_rig().pipeline.close()
    with closing(sqlite3.connect(home / store.FILE_NAME)) as other:
        other.execute("BEGIN EXCLUSIVE")
        rig = SavingRig()
    localise(rig)
    rig.idle()
    assert len(rig.hazards()) == 1
    assert not rig.pipeline.start_warning
    assert not list(home.glob("*.unread.*"))


def test_a_newer_format_is_named_and_kept(home):
    marked_rig().pipeline.close()
    with closing(sqlite3.connect(home / store.FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 3")
    assert "format 3, which a newer release" in SavingRig().pipeline.start_warning
    assert (home / "hazard_map.unread.sqlite").exists()


def test_a_second_node_in_the_namespace_says_so_and_writes_nothing():
    first = marked_rig()
    second = SavingRig()
    localise(second)
    second.look(world.scene(world.spill(2, 1, 0.4), world.spill(2, -1, 0.4)), frames=2)
    settle(second)
    assert "another hazard node" in second.status().warnings[0]
    rig = first.restarted(localised=True)
    second.pipeline.close()
    assert rig.restarted(localised=True).hazards() == first.hazards()


def test_a_full_disk_stops_no_mapping_and_the_store_catches_up(monkeypatch):
    connect = sqlite3.connect

    def full(path):
        database = connect(path)
        database.execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", full)
        rig = marked_rig()
        settle(rig)
        assert "disk is full" in rig.status().warnings[0]
        assert rig.cloud is not None
    settle(rig)
    assert not rig.status().warnings
    assert len(rig.restarted().hazards()) == 1


def test_the_map_is_written_when_it_changes_or_the_robot_moves_and_not_otherwise(home):
    rig = marked_rig()
    path = home / store.FILE_NAME
    rig.idle(seconds=6)
    settle(rig)
    content = path.read_bytes()
    rig.look(WET, frames=2, period=0.5)
    settle(rig)
    assert path.read_bytes() == content
    rig.show(world.pose(0.6), period=1, liquid=UNSEEN)
    settle(rig, world.pose(0.6))
    assert path.read_bytes() != content
