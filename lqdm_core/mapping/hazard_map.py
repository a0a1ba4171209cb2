"""Spills and glass on the floor plane: both layers' memories, and what is read from them.

Cells are in the anchor's memory frame. Grids, points and hazards come out in the map frame.
"""

import itertools

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap import grids
from lqdm_core.errors import LqdmError
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.polygons import polygon_distance
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.mapping import hazards
from lqdm_core.mapping.anchor import Anchor
from lqdm_core.mapping.clean_floor import NOT_CLEAN, CleanFloor
from lqdm_core.mapping.memory import Memory, Witness
from lqdm_core.observation.evidence import Evidence
from lqdm_core.settings import HAZARD_LAYERS, LETHAL, MapSettings

POINTING_ERROR_M = 0.25
LONGEST_INTERVAL_S = 1.0  # so that clearing takes several clean masks, however slow they come


class HazardMap:
    def __init__(self, settings: MapSettings) -> None:
        self.settings = settings
        self.clock = 0.0  # seconds of watching: it stands still while no masks arrive
        self.anchor, self.clean_floor = Anchor(), CleanFloor()
        self.footprint: Footprint | None = None  # once Nav2 has published it
        self.class_names: list[str] = []
        self._ids = itertools.count(1)
        self._newest: int | None = None
        self.layers = {layer: Memory() for layer in HAZARD_LAYERS}
        self._costs: dict[str, tuple[MapSettings, grids.Costs]] = {}

    @property
    def map_from_memory(self) -> Array:
        return invert(self.anchor.memory_from_map)

    def clear(self) -> None:
        self.layers, self._costs = {layer: Memory() for layer in HAZARD_LAYERS}, {}

    def clear_hazard(self, hazard_id: int) -> None:
        known = [hazard.id for hazard in self.hazards()]
        if hazard_id not in known:
            listed = ", ".join(map(str, known[:20])) or "none"
            raise LqdmError(f"there is no hazard #{hazard_id} (there are: {listed})")
        for memory in self.layers.values():
            memory.keep(memory.cells["hazard"] != hazard_id)
        self._costs.clear()

    def hazard_at(self, xy: Array) -> int:
        """The id of the hazard that is nearest to a point, which may miss it a little."""
        self.hazards()  # gives each cell its id
        gaps, ids = [], []
        for layer, memory in self.layers.items():
            rows = self._live(layer)[0]
            gaps += np.hypot(*(self.points(memory.keys[rows]) - xy).T).tolist()
            ids += memory.cells["hazard"][rows].tolist()
        if min(gaps, default=np.inf) > POINTING_ERROR_M + self.settings.margin:
            raise LqdmError(f"no hazard is within {POINTING_ERROR_M:g} m of the point")
        return int(ids[np.argmin(gaps)])

    def clear_region(self, corners: Array) -> float:
        """Returns the area of hazard that lay in the polygon."""
        if len(corners) < 3:
            raise LqdmError(f"a region needs three corners, and this has {len(corners)}")
        count = 0
        for memory in self.layers.values():
            inside = polygon_distance(corners, self.points(memory.keys)) <= 0
            count += int(memory.confirmed[inside].sum())
            memory.keep(~inside)
        if not count:
            raise LqdmError("no hazard lies in the region")
        self._costs.clear()
        return count * self.settings.resolution**2

    def forget_place(self) -> None:
        self.anchor = Anchor()

    def advance_to(self, stamp: int) -> None:
        gap = 0.0 if self._newest is None else (stamp - self._newest) / SECOND
        self.clock += min(max(gap, 0), self.settings.stale_after)
        if not -self.settings.stale_after < gap < 0:  # which would be a slower camera's mask
            self._newest = stamp

    def restart_clock(self) -> None:
        self._newest, self.clean_floor = None, CleanFloor()
        self.anchor.restart_clock()

    def follow(self, stamp: int, map_from_floor: Array, global_from_map: Array | None) -> None:
        if carry := self.anchor.follow(stamp, map_from_floor, global_from_map):
            for memory in self.layers.values():
                recent = memory.cells["odometer"] >= carry.since
                memory.move(recent, carry.shift, self.settings.resolution)
            self.clean_floor.move(carry.shift)
            self._costs.clear()

    def update(
        self,
        layer: str,
        seen: Evidence,
        class_names: dict[int, str],
        camera: int,
        xy: Array,
        interval: float,
    ) -> None:
        """`camera` is its number, `xy` its place, and `interval` the time since its last mask."""
        kinds = np.zeros(256, np.uint16)
        for class_id in np.flatnonzero(np.bincount(seen.classes, minlength=1)).tolist():
            kinds[class_id] = self.kind_of(class_names.get(class_id, layer))
        interval = min(max(interval, 0), LONGEST_INTERVAL_S)
        witness = Witness(1 << camera % 16, self.clock, interval, xy, self.anchor.odometer)
        # Two cells of glass may be all that shows of a pane, and its specks are dropped sooner.
        min_cells = (
            self.settings.min_cells if layer == "liquid" else min(self.settings.min_cells, 2)
        )
        self.layers[layer].update(seen, kinds[seen.classes], witness, min_cells, self.settings)
        self._costs.pop(layer, None)

    def absorb(self, layer: str, keys: Array, table: Array) -> None:
        """Add cells from elsewhere. Their hazards keep their ids, if none has been given out."""
        first_free = next(self._ids)
        table["hazard"] *= first_free == 1
        self._ids = itertools.count(first_free)
        self.layers[layer].absorb(keys, table)
        self._costs.pop(layer, None)

    def kind_of(self, class_name: str) -> int:
        if class_name not in self.class_names:
            self.class_names.append(class_name)
        return self.class_names.index(class_name)

    def costs(self, layer: str) -> grids.Costs:
        """In the memory frame."""
        settings = self.settings
        if layer not in self._costs or self._costs[layer][0] is not settings:
            rows, values = self._live(layer)
            margin = settings.margin / settings.resolution
            keys = self.layers[layer].keys[rows]
            self._costs[layer] = settings, grids.with_margin(keys, values, margin)
        return self._costs[layer][1]

    def costs_for_planning(self, layer: str) -> grids.Costs:
        radius = round(self.footprint.radius, 2) if self.footprint else 0.0
        return grids.with_room(self.costs(layer), radius, self.settings.resolution)

    def grid(self, layer: str, centre: Array) -> grids.Grid:
        return self._window(self.costs_for_planning(layer), centre)

    def _window(self, costs: grids.Costs, centre: Array) -> grids.Grid:
        size, resolution = self.settings.window_size, self.settings.resolution
        return grids.turned_window(costs, self.map_from_memory, centre, size, resolution)

    def clean_grid(self, centre: Array, stamp: int) -> grids.Grid:
        """Seconds from each cell's last clean look to `stamp`: -1 if long ago, or on a hazard."""
        liquid, glass = (self._window(self.costs(layer), centre) for layer in HAZARD_LAYERS)
        ages = self.clean_floor.ages(stamp, self.map_from_memory, liquid, self.settings)
        ages[(liquid.costs > 0) | (glass.costs > 0)] = NOT_CLEAN
        return liquid._replace(costs=ages)

    def points(self, keys: Array) -> Array:
        """N x 2 centres of cells, in the map frame."""
        return move_xy(self.map_from_memory, cells.centres(keys, self.settings.resolution))

    def lethal_points(self) -> Array:
        """N x 2. A cloud cannot carry a lower cost: Nav2 makes each of its marks lethal."""
        keys = [costs.keys[costs.values == LETHAL] for costs in map(self.costs, HAZARD_LAYERS)]
        return self.points(np.concatenate(keys))

    def hazards(self, most: int | None = None) -> list[hazards.Hazard]:
        """All of them, or per layer the `most` that are nearest to the robot."""
        robot = self.anchor.map_from_floor
        ids = [memory.cells["hazard"].max(initial=0) for memory in self.layers.values()]
        self._ids = itertools.count(max(next(self._ids), int(max(ids)) + 1))
        describe = hazards.Describer(
            self.class_names, self.settings.resolution, self.map_from_memory
        )
        found = []
        for layer, memory in self.layers.items():
            parts = hazards.group(memory, self._live(layer)[0], self._ids)
            if most is not None and len(parts) > most and robot is not None:
                firsts = self.points(memory.keys[[rows[0] for rows in parts]])
                parts = [parts[i] for i in np.argsort(np.hypot(*(firsts - robot[:2, 3]).T))[:most]]
            found += sorted((describe(layer, memory, rows) for rows in parts), key=lambda h: h.id)
        return found

    def _live(self, layer: str) -> tuple[Array, Array]:
        """The rows of the confirmed cells whose class is not ignored, and their costs."""
        memory = self.layers[layer]
        table = np.array([self.settings.cost_of(name) for name in self.class_names], np.int8)
        rows = np.flatnonzero(memory.confirmed)
        values = table[memory.cells["kind"][rows]]
        return rows[values > 0], values[values > 0]
