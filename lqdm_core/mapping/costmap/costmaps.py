"""The hazard map as Nav2 and the guard take it. Places are in the odometry frame."""

from collections import defaultdict
from typing import Any

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry import cells
from lqdm_core.geometry.grid import EXPIRED, LETHAL, UNKNOWN, Grid
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.costmap import grids
from lqdm_core.mapping.costmap.cloud import REACH_M, ClearingHistory, CloudBuilder
from lqdm_core.mapping.costmap.grids import KeepoutMask
from lqdm_core.mapping.hazards.hazard import Hazard
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.settings import HAZARD_LAYERS
from lqdm_core.mapping.sites.formats import ClearingBlocks
from lqdm_core.mapping.sites.listing import nearest

MAX_FAR_CELLS = 5000  # hazards beyond the grids are in the cloud while they fit in this many
NEAR_SLACK_M = 2.0  # covers the robot's moves until the near hazards are chosen again
MAX_CLOUD_GAP_S = 0.5  # a longer gap is an outage, in which Nav2 has cleared nothing
EXPIRED_COST = 0  # lower than any other, until `grid` gives it its published value


class Costmaps:
    def __init__(self, hazard_map: HazardMap, clearing_blocks: ClearingBlocks) -> None:
        self._map = hazard_map
        self.keepout: KeepoutMask | None = None
        self.centre = np.zeros(2)  # of the grids
        # Whatever became of the frames, Nav2's stale marks have these coordinates.
        self._cloud = CloudBuilder(*map(ClearingHistory, clearing_blocks))
        self._last_cloud = 0
        self._near: dict[str, grids.Costs] = {}
        self._near_made_for: Any = None

    @property
    def clearing_blocks(self) -> ClearingBlocks:
        return self._cloud.in_odom.blocks, self._cloud.in_global.blocks

    def grid(self, layer: str) -> Grid:
        grid = self._window(self._for_planning(self._near_costs(layer)))
        grid.costs[grid.costs == EXPIRED_COST] = EXPIRED
        return grid

    def clean_floor(self, stamp: int) -> Grid:
        """Returns the seconds since each cell was seen clean. Floor under a hazard is unknown."""
        hazard_map = self._map
        hazards = self._window(grids.merged(*map(self._near_costs, HAZARD_LAYERS)))
        odom_from_anchor = hazard_map.anchor.odom_from_anchor
        ages = hazard_map.clean_floor.ages(stamp, odom_from_anchor, hazards, hazard_map.settings)
        ages[hazards.costs != UNKNOWN] = UNKNOWN
        return hazards._replace(costs=ages)

    def cloud(self, now: int, odom_from_floor: Array, global_from_odom: Array | None) -> Array:
        """Returns N x 3 points in the floor frame."""
        elapsed = min(max(now - self._last_cloud, 0) / SECOND, MAX_CLOUD_GAP_S)
        self._last_cloud = now
        # A cloud cannot carry a lower cost: Nav2 makes each of its marks lethal.
        lethal = [keys[costs == LETHAL] for keys, costs in map(self._near_costs, HAZARD_LAYERS)]
        marks = self._points(np.concatenate(lethal))
        footprint = self._map.footprint
        resolution = self._map.settings.resolution
        return self._cloud.build(
            marks, odom_from_floor, global_from_odom, elapsed, footprint, resolution
        )

    def keepout_mask(self, keepout: KeepoutMask, map_from_odom: Array | None) -> Grid | None:
        """Returns the mask, or None if it has not changed."""
        site = self._map.site
        map_from_anchor = None
        if keepout.frame == site.info.frame:
            map_from_anchor = site.frame_from_anchor
        elif map_from_odom is not None:
            map_from_anchor = map_from_odom @ self._map.anchor.odom_from_anchor
        return keepout.update(
            nearest(self._map),
            lambda hazard: self._for_planning(self._costs([hazard])),
            map_from_anchor,
            cost_settings=(self._map.settings, self._radius),
        )

    def marks(self, layer: str) -> tuple[Array, Array]:
        """Returns the site's marked cells with the margin: N x 2 centres, and their costs."""
        site = self._map.site
        costs = self._costs(site.chosen(site.in_layer(layer) & site.index["is_active"]))
        return self._points(costs.keys), costs.values

    @property
    def _radius(self) -> float:
        return round(self._map.footprint.radius, 2) if self._map.footprint else 0.0

    def _near_costs(self, layer: str) -> grids.Costs:
        """Returns the costs round the robot, so that the work does not grow with the site."""
        site = self._map.site
        square = np.floor(self._map.anchor.robot_xy)  # the square metre that the robot is in
        made_for = site, site.version, self._map.settings, square.tolist()
        if made_for != self._near_made_for:
            self._near_made_for = made_for
            near = self._near_hazards(square + 0.5)
            for name in HAZARD_LAYERS:
                self._near[name] = self._costs([each for each in near if each.layer == name])
        return self._near[layer]

    def _near_hazards(self, xy: Array) -> list[Hazard]:
        """Returns all that the grids or the cameras can reach, and the nearest of the others."""
        site = self._map.site
        settings = self._map.settings
        distances = site.distances(xy)
        is_undismissed = site.index["is_active"] | site.index["is_expired"]
        rows = np.flatnonzero(is_undismissed & (distances < REACH_M))
        rows = rows[np.argsort(distances[rows])]
        to_grid_corner = settings.window_size / 2**0.5
        is_needed = distances[rows] < max(to_grid_corner, settings.max_range) + NEAR_SLACK_M
        still_fits = site.index["cells"][rows].cumsum() <= MAX_FAR_CELLS
        return site.chosen(rows[is_needed | still_fits])

    def _costs(self, hazards: list[Hazard]) -> grids.Costs:
        """Returns their cells with the margin. An expired one has some only if it was lethal."""
        settings = self._map.settings
        cost_of = {name: settings.cost_of(name) for name in {each.class_name for each in hazards}}
        by_cost = defaultdict(list)
        for hazard in hazards:
            cost = cost_of[hazard.class_name]
            margin = settings.margin_of(hazard.layer)
            if hazard.is_active and cost:
                by_cost[cost].append(hazard.shape.grown(margin))
            elif cost == LETHAL:
                by_cost[EXPIRED_COST].append(hazard.shape.grown(margin))
        levels = [grids.uniform(np.concatenate(parts), cost) for cost, parts in by_cost.items()]
        return grids.merged(*levels)

    def _for_planning(self, costs: grids.Costs) -> grids.Costs:
        return grids.inflate_graded(costs, self._radius, self._map.settings.resolution)

    def _points(self, keys: Array) -> Array:
        centres = cells.centres(keys, self._map.settings.resolution)
        return move_xy(self._map.anchor.odom_from_anchor, centres)

    def _window(self, costs: grids.Costs) -> Grid:
        odom_from_anchor = self._map.anchor.odom_from_anchor
        return grids.rolling_window(costs, odom_from_anchor, self.centre, self._map.settings)
