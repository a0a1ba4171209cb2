"""Spills and glass on the floor plane: both layers' memories, and what is read from them."""

import itertools

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.mapping import cells, grids, hazards
from lqdm_core.mapping.feed import LAYERS
from lqdm_core.mapping.memory import Memory, Observation
from lqdm_core.mapping.settings import LETHAL, MapSettings

LONGEST_INTERVAL_S = 1.0  # so that clearing takes several clean masks, however slow they come


class HazardMap:
    def __init__(self, settings: MapSettings) -> None:
        self.settings = settings
        self.clock = 0.0  # seconds of watching: it stands still while no masks arrive
        self._class_names: list[str] = []
        self._ids = itertools.count(1)
        self.clear()

    def clear(self) -> None:
        self.layers = {layer: Memory() for layer in LAYERS}
        self._newest: int | None = None
        self._costs: dict[str, tuple[MapSettings, grids.Costs]] = {}

    def advance_to(self, stamp: int) -> None:
        gap = 0.0 if self._newest is None else (stamp - self._newest) / SECOND
        self.clock += min(max(gap, 0), self.settings.stale_after)
        if not -self.settings.stale_after < gap < 0:  # which would be a slower camera's mask
            self._newest = stamp

    def update(
        self, layer: str, seen: Observation, class_names: dict[int, str], interval: float
    ) -> None:
        kinds = np.zeros(256, np.uint16)
        for class_id in np.flatnonzero(np.bincount(seen.classes, minlength=1)).tolist():
            name = class_names.get(class_id, layer)
            if name not in self._class_names:
                self._class_names.append(name)
            kinds[class_id] = self._class_names.index(name)
        interval = min(max(interval, 0), LONGEST_INTERVAL_S)
        self.layers[layer].update(seen, kinds, self.clock, interval, self.settings)
        self._costs.pop(layer, None)

    def costs(self, layer: str) -> grids.Costs:
        settings = self.settings
        if layer not in self._costs or self._costs[layer][0] is not settings:
            memory = self.layers[layer]
            table = np.array([settings.cost_of(name) for name in self._class_names], np.int8)
            confirmed = memory.confirmed
            values = table[memory.cells["kind"][confirmed]]
            margin = settings.margin / settings.resolution
            self._costs[layer] = settings, grids.with_margin(memory.keys[confirmed], values, margin)
        return self._costs[layer][1]

    def grid(self, layer: str, centre: Array) -> grids.Grid:
        settings = self.settings
        return grids.window(self.costs(layer), centre, settings.window_size, settings.resolution)

    def lethal_points(self) -> Array:
        """N x 2. A cloud cannot carry a lower cost: Nav2 makes each of its marks lethal."""
        keys = [costs.keys[costs.values == LETHAL] for costs in map(self.costs, LAYERS)]
        return cells.centres(np.concatenate(keys), self.settings.resolution)

    def hazards(self) -> list[hazards.Hazard]:
        names, resolution = self._class_names, self.settings.resolution
        return [
            hazard
            for layer, memory in self.layers.items()
            for hazard in hazards.group(memory, layer, names, resolution, self._ids)
        ]
