"""What the model makes of each frame of a lap, and whether the lap can be learnt from."""

from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from lqdm_core.adapt.lap import LapFrame
from lqdm_core.adapt.learner import HeadInput, Learner
from lqdm_core.arrays import Array
from lqdm_core.limits import FALSE_ALARM_SHARE

LEAST_FLOOR = 0.08  # of a frame
# A mark that is this sure over an alarm's worth of the frame, and again in the frame's mirror
# image, is more likely a spill than a mistake.
SURE = 0.97


class SurveyedFrame(NamedTuple):
    frame: LapFrame
    view: HeadInput
    floor: Array  # as a PNG
    floor_share: float
    probabilities: Array  # of liquid, before adapting
    looks_wet: bool

    @property
    def floor_mask(self) -> Array:
        return np.asarray(cv2.imdecode(self.floor, cv2.IMREAD_GRAYSCALE)) > 0


def upright(learner: Learner, frames: list[LapFrame]) -> list[LapFrame]:
    """Turns them as the node will. An upright frame has more floor in its lower half."""

    def floor_below(frame: LapFrame) -> float:
        upper, lower = np.array_split(learner.look(frame.rgb)[1], 2)
        return float(lower.mean() - upper.mean())

    few = frames[:: -(-len(frames) // 5)]
    below = [np.mean([floor_below(frame._replace(turns=n)) for frame in few]) for n in range(4)]
    turns = int(np.argmax(below)) if max(below) > below[0] + 0.2 else 0
    return [frame._replace(turns=turns) for frame in frames]


def survey(learner: Learner, frames: list[LapFrame]) -> list[SurveyedFrame]:
    surveyed = []
    for frame in tqdm(frames, "looking", unit="frame", leave=False, disable=None):
        view, floor = learner.look(frame.rgb)
        probabilities = learner.probabilities(view)
        looks_wet = _sure(probabilities) and _sure(
            learner.probabilities(learner.look(frame.rgb[:, ::-1])[0])
        )
        packed = cv2.imencode(".png", floor.astype(np.uint8))[1]
        surveyed.append(
            SurveyedFrame(frame, view, packed, float(floor.mean()), probabilities, looks_wet)
        )
    return surveyed


def _sure(probabilities: Array) -> bool:
    return bool((probabilities > SURE).mean() > FALSE_ALARM_SHARE)
