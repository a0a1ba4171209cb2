"""From a frame of either layer to its observations."""

import numpy as np

from lqdm_core.observation.glass import observe_glass
from lqdm_core.observation.observation import KnownCells, Observation
from lqdm_core.observation.spills import observe_spills
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import MapSettings

NO_LIQUID = np.zeros((1, 1), np.uint8)


def observe(
    frame: SyncedFrame, known: KnownCells, settings: MapSettings
) -> tuple[Observation, Observation]:
    """What the frame says of its own layer, and what it says of the floor as a place to drive."""
    if frame.layer == "liquid":
        spills = observe_spills(frame, frame.mask, settings)
        return spills, spills
    glass = observe_glass(frame, known, settings)
    floor = Observation(marked=glass.marked)
    if not frame.has_liquid_layer:  # which would have told of the clean floor
        floor.clean = observe_spills(frame, NO_LIQUID, settings).clean
    return glass, floor
