"""The hazard map as Nav2 and the guard take it. Places are in the odometry frame."""

from collections import defaultdict
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap import grids
from lqdm_core.costmap.cloud import REACH_M, ClearingHistory, CloudBuilder
from lqdm_core.costmap.keepout import KeepoutMask
from lqdm_core.geometry import cells
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import EXPIRED, LETHAL, UNKNOWN, Grid
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.hazard import Hazard
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_core.sites.formats import ClearingBlocks
from lqdm_core.sites.listing import nearest

MOST_FAR_CELLS = 5000  # hazards beyond the grids are in the cloud while they fit in this many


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
        return self._cloud.in_map.blocks, self._cloud.in_global.blocks

    def grid(self, layer: str) -> Grid:
        grid = self._window(self._for_planning(self._near_costs(layer)))
        grid.costs[grid.costs == 0] = EXPIRED
        return grid

    def clean_floor(self, stamp: int) -> Grid:
        hazard_map = self._map
        hazards = self._window(grids.merged(*map(self._near_costs, HAZARD_LAYERS)))
        frame = hazard_map.anchor.odom_from_anchor
        ages = hazard_map.clean_floor.ages(stamp, frame, hazards, hazard_map.settings)
        ages[hazards.costs != UNKNOWN] = UNKNOWN
        return hazards._replace(costs=ages)

    def cloud(self, now: int, odom_from_floor: Array, global_from_odom: Array | None) -> Array:
        elapsed = min(max(now - self._last_cloud, 0) / SECOND, 0.5)
        self._last_cloud = now
        # A cloud cannot carry a lower cost: Nav2 makes each of its marks lethal.
        lethal = [keys[costs == LETHAL] for keys, costs in map(self._near_costs, HAZARD_LAYERS)]
        marks = self._points(np.concatenate(lethal))
        robot = self._map.footprint
        resolution = self._map.settings.resolution
        return self._cloud.build(
            marks, odom_from_floor, global_from_odom, elapsed, robot, resolution
        )

    def keepout_mask(self, keepout: KeepoutMask, map_from_odom: Array | None) -> Grid | None:
        """Returns the mask, if it has changed."""
        site = self._map.site
        pose = None if map_from_odom is None else map_from_odom @ self._map.anchor.odom_from_anchor
        return keepout.update(
            nearest(self._map),
            lambda hazard: self._for_planning(self._costs([hazard])),
            site.frame_from_anchor if keepout.frame == site.info.frame else pose,
            style=(self._map.settings, self._radius),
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
        settings = self._map.settings
        place = np.floor(self._map.anchor.robot_xy)
        made_for = site, site.version, settings, place.tolist()
        if made_for != self._near_made_for:
            self._near_made_for = made_for
            index = site.index
            distances = site.distances(place + 0.5)
            rows = np.flatnonzero(
                (index["is_active"] | index["is_expired"]) & (distances < REACH_M)
            )
            rows = rows[np.argsort(distances[rows])]
            is_needed = distances[rows] < max(settings.window_size / 2**0.5, settings.max_range) + 2
            near = site.chosen(rows[is_needed | (index["cells"][rows].cumsum() <= MOST_FAR_CELLS)])
            for name in HAZARD_LAYERS:
                self._near[name] = self._costs([each for each in near if each.layer == name])
        return self._near[layer]

    def _costs(self, hazards: list[Hazard]) -> grids.Costs:
        """Returns their cells with the margin. Those of an expired lethal hazard cost 0."""
        settings = self._map.settings
        cost_of = {name: settings.cost_of(name) for name in {each.class_name for each in hazards}}
        by_cost = defaultdict(list)
        for hazard in hazards:
            cost = cost_of[hazard.class_name]
            if cost == LETHAL or (cost and hazard.is_active):
                grown = hazard.shape.grown(settings.margin_of(hazard.layer))
                by_cost[cost if hazard.is_active else 0].append(grown)
        levels = [(np.concatenate(parts), cost) for cost, parts in by_cost.items()]
        return grids.merged(*(grids.uniform(keys, cost) for keys, cost in levels))

    def _for_planning(self, costs: grids.Costs) -> grids.Costs:
        return grids.inflate_graded(costs, self._radius, self._map.settings.resolution)

    def _points(self, keys: Array) -> Array:
        centres = cells.centres(keys, self._map.settings.resolution)
        return move_xy(self._map.anchor.odom_from_anchor, centres)

    def _window(self, costs: grids.Costs) -> Grid:
        frame = self._map.anchor.odom_from_anchor
        return grids.rolling_window(costs, frame, self.centre, self._map.settings)
