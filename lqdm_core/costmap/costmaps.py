"""The hazard map as Nav2 and the guard take it. Places are in the odometry frame."""

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap import grids
from lqdm_core.costmap.cloud import CloudBuilder, Ledger
from lqdm_core.costmap.keepout import KeepoutMask
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import LETHAL, UNKNOWN, Grid
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_core.sites.hazards import HazardRecord
from lqdm_core.sites.registry import HazardRegistry
from lqdm_core.sites.stored import ClearingBlocks


class Costmaps:
    def __init__(self, hazard_map: HazardMap, registry: HazardRegistry) -> None:
        self._map, self._registry = hazard_map, registry
        self.footprint: Footprint | None = None
        self.keepout: KeepoutMask | None = None
        self.centre = np.zeros(2)  # of the grids
        self._cloud, self._last_cloud = CloudBuilder(), 0
        # Whatever became of the frames, Nav2's stale marks have these coordinates.
        self._cloud.in_map, self._cloud.in_global = map(Ledger, registry.saved_clearing_blocks)

    @property
    def clearing_blocks(self) -> ClearingBlocks:
        return self._cloud.in_map.blocks, self._cloud.in_global.blocks

    def grid(self, layer: str) -> Grid:
        return self._window(self._costs(layer, for_planning=True))

    def clean_floor(self, stamp: int) -> Grid:
        hazards = self._window(grids.merged(*map(self._costs, HAZARD_LAYERS)))
        frame = self._map.odom_from_memory
        ages = self._map.clean_floor.ages(stamp, frame, hazards, self._map.settings)
        ages[hazards.costs > 0] = UNKNOWN
        return hazards._replace(costs=ages)

    def cloud(self, now: int, odom_from_floor: Array, global_from_odom: Array | None) -> Array:
        elapsed, self._last_cloud = min(max(now - self._last_cloud, 0) / SECOND, 0.5), now
        # A cloud cannot carry a lower cost: Nav2 makes each of its marks lethal.
        lethal = [keys[costs == LETHAL] for keys, costs in map(self._costs, HAZARD_LAYERS)]
        marks, resolution = self._map.points(np.concatenate(lethal)), self._map.settings.resolution
        poses = odom_from_floor, global_from_odom
        return self._cloud.build(marks, *poses, elapsed, self.footprint, resolution)

    def keepout_mask(self, keepout: KeepoutMask, map_from_odom: Array | None) -> Grid | None:
        """If it has changed."""
        site = self._registry.sites.current
        pose = None if map_from_odom is None else map_from_odom @ self._map.odom_from_memory
        return keepout.update(
            self._registry.nearest(),
            lambda record: self._costs(record.layer, for_planning=True, of=record),
            site.frame_from_memory if keepout.frame == site.info.frame else pose,
            style=(self._map.settings, self._radius),
        )

    def marks(self, layer: str) -> tuple[Array, Array]:
        """The N x 2 centres of the whole site's marked cells, with the margin, and their costs."""
        far = (self._costs(layer, of=r) for r in self._registry.resting() if r.layer == layer)
        costs = grids.merged(self._costs(layer), *far)
        return self._map.points(costs.keys), costs.values

    @property
    def _radius(self) -> float:
        return round(self.footprint.radius, 2) if self.footprint else 0.0

    def _costs(
        self, layer: str, for_planning: bool = False, of: HazardRecord | None = None
    ) -> grids.Costs:
        """Of one hazard, or else of those near the robot."""
        source, settings = of or self._map.layers[layer], self._map.settings
        margin = settings.margin_of(layer) / settings.resolution
        costs = grids.with_margin(*self._map.costs(source.keys, source.cells), margin)
        return grids.inflate_graded(costs, self._radius * for_planning, settings.resolution)

    def _window(self, costs: grids.Costs) -> Grid:
        frame = self._map.odom_from_memory
        return grids.rolling_window(costs, frame, self.centre, self._map.settings)
