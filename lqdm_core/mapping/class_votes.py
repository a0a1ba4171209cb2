"""A hazard has one class, from all its looks, and the costlier one while they disagree.

Each class has a share of the recent votes. A look that names only the layer, "liquid", is unsure.
"""

from lqdm_core.mapping.hazard import Hazard
from lqdm_core.settings import MapSettings

MIN_SHARE = 0.3  # a costlier class with this share of the votes is the hazard's
LOOK_SHARE = 0.16  # of one look at the whole: three unsure ones raise the cost, and seven lower it


def vote(hazard: Hazard, class_name: str, part_shown: float, settings: MapSettings) -> None:
    """Adds one look, which shows that part of the hazard, from 0 to 1, and sets its class."""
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
