import numpy as np
import pytest
import world
import yaml
from PIL import Image
from storeys import MAP_FROM_WORLD, SavingRig, localise, storey_map

from lqdm_core.geometry.poses import invert, move_xy

pytestmark = pytest.mark.usefixtures("home")

PANE = world.pane((3, -1), (3, 1))


@pytest.mark.parametrize("out", ["glass.yaml", "glass.pgm", "glass"])
def test_a_sites_glass_is_written_with_its_static_maps_geometry(lqdm, tmp_path, monkeypatch, out):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    assert "there is no hazard_map.sqlite under" in lqdm("glass-map", "--out", out)[1]
    rig = SavingRig(folder="lqdm_ros/lqdm")
    localise(rig)
    rig.look(world.scene(PANE, world.spill()), frames=2, layers=("floor", "glass", "liquid"))
    site = rig.status().values["site"]
    rig.pipeline.add_static_map(storey_map(2))
    rig.idle()
    rig.pipeline.close()
    status, said = lqdm("glass-map", "--out", out)
    assert status == 0
    assert "0 panes" in said
    assert f"one of: {site}" in said
    assert site in lqdm("glass-map", "--out", out, "--site", "attic")[1]

    assert lqdm("glass-map", "--out", out, "--site", site)[0] == 0
    described = yaml.safe_load((tmp_path / "glass.yaml").read_text())
    shades = np.asarray(Image.open(tmp_path / described["image"]))
    assert (shades.shape, described["origin"], described["resolution"]) == (
        (300, 300),
        [0, 10, 0],
        0.1,
    )
    marks = (np.argwhere(shades[::-1] == 0)[:, ::-1] + 0.5) * 0.1 + (0, 10)
    marks = move_xy(invert(MAP_FROM_WORLD), marks)
    assert world.distance_to_pane(PANE, marks).max() < 0.2
    assert np.hypot(*np.ptp(marks, axis=0)) > 1.9

    (tmp_path / "site.yaml").write_text("image: site.pgm")
    assert "is not a glass map" in lqdm("glass-map", "--out", "site.pgm")[1]
