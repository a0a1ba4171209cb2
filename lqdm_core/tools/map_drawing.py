"""The map and the floor plane, drawn for people."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.media.drawing import LAYER_COLOURS, caption, fit, overlay_layers
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import move_xy

CLEAN_COLOUR = (0.86, 0.97, 0.86)  # it tints the background, and so keeps the metre lines
STRENGTHS = np.minimum(0.3 + 0.007 * np.arange(256), 1)  # of a colour, by cost
PANEL = (400, 300)


def draw_map(
    grids: dict[str, Grid],
    centre: Sequence[float] | Array,
    span: float,
    size: tuple[int, int] = PANEL,
    robot: Array | None = None,
    lines: Sequence[Array] = (),
) -> Array:
    """Returns the map from above, `span` metres high, with x up and a line every metre.

    `grids` is by layer; that of "floor" is the clean floor. `robot` is odom_from_floor. Each of
    `lines` is N x 2 in the odometry frame.
    """
    width, height = size
    scale = height / span

    def pixels(xy: Array) -> Array:
        return ((width / 2, height / 2) - (xy - centre)[:, ::-1] * scale).round().astype(np.int32)

    x = centre[0] + (height / 2 - np.arange(height)) / scale
    y = centre[1] + (width / 2 - np.arange(width)) / scale
    picture = np.full((height, width, 3), 245, np.uint8)
    picture[np.flatnonzero(np.diff(np.floor(x)))] = 210
    picture[:, np.flatnonzero(np.diff(np.floor(y)))] = 210
    for layer, grid in grids.items():
        padded = np.pad(grid.costs, 1, constant_values=-1)
        i, j = (
            np.clip(np.floor((along - start) / grid.resolution) + 1, 0, side - 1).astype(int)
            for along, start, side in zip((x, y), grid.origin, padded.shape[::-1], strict=True)
        )
        costs = padded.T.astype(np.uint8)[i].take(j, axis=1)  # unknown becomes 255
        if layer == "floor":
            tinted = cv2.transform(picture, np.diag(CLEAN_COLOUR))
            least = 0
        else:
            shades = 245 + (np.array(LAYER_COLOURS[layer]) - 245) * STRENGTHS[:, None]
            tinted = cv2.applyColorMap(costs, shades.astype(np.uint8)[:, None])
            least = 1
        cv2.copyTo(tinted, ((costs >= least) & (costs < 128)).view(np.uint8), picture)
    for line in lines:
        cv2.polylines(picture, [pixels(line)], False, (20, 20, 20), 1, cv2.LINE_AA)
    if robot is not None:
        body = np.array([[0.18, 0], [-0.15, 0.13], [-0.08, 0], [-0.15, -0.13]])
        cv2.fillPoly(picture, [pixels(move_xy(robot, body))], (70, 70, 70), cv2.LINE_AA)
    return picture


def triptych(
    rgb: Array,
    masks: Mapping[str, Array],
    map_image: Array,
    note: str = "",
    kinds: Sequence[str] = (),
) -> Array:
    """Returns the camera, the masks and the costmap, side by side."""
    panels = [fit(rgb, *PANEL), fit(overlay_layers(rgb, masks), *PANEL), map_image]
    for panel, title in zip(panels, ("camera", "masks", "costmap (1 m grid)"), strict=True):
        caption(panel, title)
    if kinds:
        caption(panels[1], f"spill: {', '.join(kinds)}", line=1)
    if note:
        caption(panels[2], note, line=1)
    return np.hstack(panels)


def draw_floor_grid(rgb: Array, view: FloorView, odom_from_floor: Array, reach: int) -> Array:
    """Returns the image with a line on the floor every metre from the robot's origin."""
    picture = rgb.copy()
    along = np.linspace(-reach, reach, 200 * reach + 1)
    for metre in range(-reach, reach + 1):
        across = np.full_like(along, metre)
        lengthwise = np.column_stack((along, across))
        crosswise = np.column_stack((across, along))
        for xy in (lengthwise, crosswise):
            positions, in_view = view.project(move_xy(odom_from_floor, xy) - view.origin)
            points = (np.nan_to_num(positions) * rgb.shape[1::-1]).clip(-1e6, 1e6).astype(np.int32)
            runs = np.split(np.arange(len(xy)), np.flatnonzero(np.diff(in_view)) + 1)
            visible = [points[run] for run in runs if in_view[run[0]]]
            cv2.polylines(picture, visible, False, (255, 220, 0), 1, cv2.LINE_AA)
            if xy is crosswise and visible:
                x, y = visible[0][len(visible[0]) // 2].tolist()
                cv2.putText(
                    picture, f"{metre} m", (x + 4, y - 3), 0, 0.5, (255, 220, 0), 1, cv2.LINE_AA
                )
    return picture
