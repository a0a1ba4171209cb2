import sys

import numpy as np
import pytest
from tiny import ROOT

sys.path.insert(0, str(ROOT / "training"))
from starter_data import outlines


@pytest.mark.parametrize("path", sorted(outlines.LABELS.glob("*.txt")), ids=lambda path: path.stem)
def test_every_label_file_paints_some_floor(path):
    found = outlines.read_outlines(path.stem)
    painted = np.stack([outlines.paint(shapes, 30, 40) for shapes in found.values()])
    floor = painted == outlines.FLOOR
    assert len(found) >= 40 and floor[:, 15:].mean() > 1.5 * floor[:, :15].mean()


def test_later_shapes_cover_earlier_ones_and_unsure_is_unlabelled():
    def box(left):
        return np.array([[left, 0], [1000, 0], [1000, 1000], [left, 1000]])

    shapes = [(outlines.FLOOR, box(0)), (outlines.GLASS, box(550)), (outlines.UNSURE, box(850))]
    mask = outlines.mask_of(outlines.paint(shapes, 1, 10), outlines.FLOOR)
    assert mask[0].tolist() == [1] * 5 + [0] * 3 + [255] * 2
