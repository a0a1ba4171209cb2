"""A confirmed detection becomes a hazard, or part of the hazards that it touches or corrects."""

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.mapping.camera.frame import ALWAYS_IN_RANGE_M
from lqdm_core.mapping.hazards import correction, doubt
from lqdm_core.mapping.hazards.hazard import Cells, Hazard, State
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.hazards.look import Look
from lqdm_core.mapping.hazards.reports import Reason
from lqdm_core.mapping.settings import MapSettings

MIN_SHARE = 0.3  # a costlier class with this share of the votes is the hazard's
LOOK_SHARE = 0.16  # of one look at the whole: three unsure ones raise the cost, and seven lower it

SAVE_DETECTION_EVERY_S = 10.0


def vote(hazard: Hazard, class_name: str, part_shown: float, settings: MapSettings) -> None:
    """Adds one look, which shows that part of the hazard, from 0 to 1, and sets its class.

    Each class has a share of the recent votes, and the costlier one holds while they disagree. A
    look that names only the layer, "liquid", is unsure.
    """
    is_unsure = class_name == hazard.layer
    is_costlier = settings.cost_of(class_name) > settings.cost_of(hazard.class_name)
    if is_unsure and not is_costlier and class_name != hazard.class_name:
        return  # a poor look takes nothing from what a good one found
    counts_at_once = is_costlier and not is_unsure
    weight = 1.0 if counts_at_once else LOOK_SHARE * part_shown
    before = hazard.class_shares or {hazard.class_name: 1.0}
    shares = {name: share * (1 - weight) for name, share in before.items()}
    shares[class_name] = shares.get(class_name, 0.0) + weight
    enough = min(MIN_SHARE * sum(shares.values()), max(shares.values()))
    contenders = [name for name, share in shares.items() if share >= enough]
    hazard.class_shares = shares
    hazard.class_name = max(contenders, key=lambda name: (settings.cost_of(name), shares[name]))


def add_detection(hazard_map: HazardMap, look: Look, rows: Array) -> Hazard | None:
    """Returns the hazard that these rows of the look's marks show, or None for a speck."""
    layer = look.frame.layer
    marked = look.observation.marked.where(rows)
    class_name = _class_of(look, rows)
    touched = hazard_map.touching(layer, marked.keys)
    own = [hazard for hazard in touched if hazard.is_active]
    new = look.cells(marked)
    is_big_enough = own or hazard_map.is_big_enough(layer, class_name, new.keys)
    if not (is_big_enough or _runs_on(look, new)):
        return None
    for hazard in touched:
        _yield_to(hazard_map, hazard, new.keys)
    corrected = _corrected(hazard_map, look, new, own)
    own += [hazard for hazard in corrected if hazard not in own]
    doubt.settle(hazard_map, own)
    if not own:
        hazard = Hazard(hazard_map.new_id(), layer, class_name, look.settings.resolution, new, 0)
        hazard.class_shares = {class_name: LOOK_SHARE}
        _note_detection(hazard_map, hazard, look, new)
        _report(hazard_map, hazard, touched, is_new=True)
        hazard_map.site.put(hazard)
        return hazard

    for hazard, cells_now in corrected.items():
        hazard_map.remember(hazard)
        hazard.cells = Cells.union([cells_now, new])
    classes_before = {number: each.class_name for each in own for number in each.reports}
    hazard = hazard_map.merge(own) if len(own) > 1 else own[0]
    before = _as_saved(hazard)
    hazard.cells = Cells.union([hazard.cells, new])
    vote(hazard, class_name, len(new.keys) / len(hazard.cells.keys), look.settings)
    hazard_map.reports.note_class(classes_before, hazard.class_name)
    _note_detection(hazard_map, hazard, look, new)
    if not hazard.reports:
        _report(hazard_map, hazard, touched, is_new=False)
    if corrected:
        hazard_map.reshape(hazard, hazard.cells, Reason.SEEN_GONE, detected=new.keys)
    else:
        hazard_map.site.put(hazard, save=_as_saved(hazard) != before)
    return hazard


def _runs_on(look: Look, new: Cells) -> bool:
    """Returns whether it is near and runs out of the image, and so may be of any size."""
    if len(new.keys) < look.settings.min_cells or new.ranges.min() > ALWAYS_IN_RANGE_M:
        return False
    view = look.frame.view
    around = cells.centres(cells.grow(new.keys, 2), look.settings.resolution)
    return not view.project(around - view.origin)[1].all()


def _report(hazard_map: HazardMap, hazard: Hazard, touched: list[Hazard], is_new: bool) -> None:
    """Begins the hazard's report, unless a copy that expired here shows that it has one."""
    former = {number for each in touched for number in each.former_reports}
    if former:
        held = {number for each in hazard_map.site.active for number in each.reports}
        hazard.reports = tuple(sorted(former & held))
    if not hazard.reports:
        hazard_map.reports.begin(hazard, hazard.id if is_new else hazard_map.new_id())


def _as_saved(hazard: Hazard) -> tuple:
    """Returns what is worth a write to the disk when it changes."""
    period = hazard.seen // SAVE_DETECTION_EVERY_S
    return len(hazard.cells.keys), hazard.class_name, hazard.reports, period


def _class_of(look: Look, rows: Array) -> str:
    """Returns the costliest class that covers more than a speck, or else the commonest."""
    counts = np.bincount(look.observation.classes[rows])
    enough = min(max(look.settings.min_cells, 1), counts.max())
    found = {look.frame.class_name(i): counts[i] for i in np.flatnonzero(counts >= enough).tolist()}
    return max(found, key=lambda name: (look.settings.cost_of(name), found[name]))


def _note_detection(hazard_map: HazardMap, hazard: Hazard, look: Look, new: Cells) -> None:
    hazard.seen = look.now
    hazard.odometer = hazard_map.anchor.odometer
    hazard.largest_detection = max(hazard.largest_detection, len(new.keys) * hazard.resolution**2)
    hazard.was_expired = False
    hazard.seen_by |= look.camera
    hazard.missed_by = (hazard.missed_by | look.missed_by(new)) & ~hazard.seen_by


def _yield_to(hazard_map: HazardMap, hazard: Hazard, keys: Array) -> None:
    """Gives an expired hazard's cells to a detection, and ends a dismissed one under it."""
    is_covered = cells.among(hazard.cells.keys, keys)
    if hazard.state is State.EXPIRED:
        hazard_map.erase(hazard, is_covered, Reason.SEEN_GONE)
    elif hazard.state is State.DISMISSED and is_covered.any():
        hazard_map.end(hazard, Reason.SEEN_GONE)


def _spare(hazard: Hazard, new: Cells) -> int:
    """Returns how many cells a spill can lose, and still be as large as it has ever looked."""
    as_it_looked = hazard.largest_detection / hazard.resolution**2
    if len(new.keys) < as_it_looked / 2:
        return 0
    return len(cells.union(hazard.cells.keys, new.keys)) - round(as_it_looked)


def _corrected(
    hazard_map: HazardMap, look: Look, new: Cells, own: list[Hazard]
) -> dict[Hazard, Cells]:
    """Returns the active hazards that this detection corrects, each with its cells now."""
    frame = look.frame
    measured = new.where(cells.among(new.keys, look.observation.measured))
    if not len(measured.keys):
        return {}
    reports = {number for hazard in own for number in hazard.reports}
    result = {}
    for hazard in hazard_map.site.near(frame.view.origin, look.settings.max_range, frame.layer):
        if not hazard.is_active:
            continue
        is_related = hazard in own or bool(reports.intersection(hazard.reports))
        if frame.layer == "glass":
            kept = correction.correct_pane(hazard.cells, measured, look, is_related)
        elif is_related or not own:  # or else the detection is another spill's
            kept = correction.correct_spill(hazard.cells, new, look, _spare(hazard, new))
        else:
            continue
        if kept is not hazard.cells:
            result[hazard] = kept
    return result
