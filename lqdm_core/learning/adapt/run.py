"""From a dry lap to a model that is no worse, or to the reason why there is none."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.common.limits import FALSE_ALARM_SHARE, HIT_SHARE
from lqdm_core.common.media.drawing import caption, fit, overlay, tiled
from lqdm_core.learning.adapt.lap import (
    MIN_FLOOR,
    HeadInput,
    LapFrame,
    Learner,
    SurveyedFrame,
    dry_views,
    survey,
    upright,
    wet_views,
)

MIN_FRAMES = 8
STRETCHES = 16  # of the lap, of which every fourth is held back
BLENDS = (1.0, 0.75, 0.5, 0.25)  # shares of a training's change, tried until one is no worse
MAX_HIT_RATE_LOSS = 0.03
MAX_SHOWN = 24  # frames on the sheet of a lap that is refused
TILE = (300, 225)  # the width and height of each


class Figures(NamedTuple):
    """Shares from 0 to 1. All but the last are of what had not been trained on."""

    false_alarms: float  # on the held-back frames
    hit_rate: float  # of rendered spills on those frames
    still_found: float  # of the spills in the model's kept views
    lap_alarms: float  # on the whole lap

    def is_worse_than(self, old: "Figures") -> bool:
        misses = max(old.hit_rate - self.hit_rate, old.still_found - self.still_found)
        alarms = max(self.false_alarms - old.false_alarms, self.lap_alarms - old.lap_alarms)
        return alarms > 0 or misses > MAX_HIT_RATE_LOSS


class _TestSet(NamedTuple):
    """What a head is judged on."""

    frames: list[SurveyedFrame]  # all dry
    is_held: list[bool]  # for each frame
    spills: list[tuple[Array, HeadInput]]  # rendered on the held-back frames


@dataclass
class Adaptation:
    learner: Learner
    sheet: Path
    steps: int

    def run(
        self, frames: list[LapFrame], dismissed: list[LapFrame], is_dry: bool = False
    ) -> tuple[Figures, Figures]:
        """Leaves the learner with its best head, and returns the figures before and after.

        `dismissed` are upright images of false alarms, which an operator has found dry.
        """
        learner = self.learner
        rng = np.random.default_rng(0)
        lap = self._usable(frames, is_dry)
        stretches = min(STRETCHES, len(lap))
        is_held = [index * stretches // len(lap) % 4 == 2 for index in range(len(lap))]
        held = [entry for entry, holds in zip(lap, is_held, strict=True) if holds]
        taught = [entry for entry, holds in zip(lap, is_held, strict=True) if not holds]
        spills = list(wet_views(rng, learner, held, max(self.steps // 4, 4)))
        wet = [view for _, view in wet_views(rng, learner, taught, self.steps // 2)]
        dry = dry_views(rng, learner, taught, self.steps)
        false_alarms = survey(learner, dismissed)
        if false_alarms:
            dry += dry_views(rng, learner, false_alarms, self.steps // 4)
        test = _TestSet(lap + false_alarms, is_held + [False] * len(false_alarms), spills)

        shown = [(s.frame.name, s.frame.rgb, s.view) for s in self._most_marked(test.frames)[:8]]
        shown += [("rendered spill", *spill) for spill in spills[:4]]
        before = self._measure(test)
        left = [self._tile(f"before: {name}", rgb, view) for name, rgb, view in shown]

        learner.train(dry, wet, self.steps)
        after = self._blend_until_no_worse(BLENDS, test, before)
        if after.lap_alarms and not after.is_worse_than(before):
            # The held-back frames have given their figure, and are the user's floor too.
            dry += dry_views(rng, learner, held, self.steps // 8)
            learner.train(dry, wet, self.steps // 3)
            final = self._blend_until_no_worse((*BLENDS, 0.0), test, before)
            after = final._replace(false_alarms=after.false_alarms)
        right = [self._tile("after", rgb, view) for _, rgb, view in shown]
        self._save([tile for pair in zip(left, right, strict=True) for tile in pair])
        return before, after

    def _measure(self, test: _TestSet) -> Figures:
        marks = self.learner.final_marks
        marked = [marks(entry.view, entry.frame.rgb).mean() for entry in test.frames]
        alarms = np.array(marked) > FALSE_ALARM_SHARE
        hits = [marks(view, rgb)[view.labels == 1].mean() >= HIT_SHARE for rgb, view in test.spills]
        return Figures(
            false_alarms=alarms[test.is_held].mean(),
            hit_rate=sum(hits) / max(len(hits), 1),
            still_found=self.learner.still_found(),
            lap_alarms=alarms.mean(),
        )

    def _blend_until_no_worse(
        self, blends: tuple[float, ...], test: _TestSet, before: Figures
    ) -> Figures:
        """Leaves the head at the first blend that is no worse, or the last. Returns its figures."""
        for share in blends:
            self.learner.blend(share)
            figures = self._measure(test)
            if not figures.is_worse_than(before):
                break
        return figures

    def _usable(self, frames: list[LapFrame], is_dry: bool) -> list[SurveyedFrame]:
        """Returns the surveyed lap, or raises if it is too short, shows no floor or seems wet."""
        if len(frames) < MIN_FRAMES:
            raise LqdmError(
                f"the lap has {len(frames)} frames that differ, and {MIN_FRAMES} are needed: "
                "record while the robot moves"
            )
        lap = survey(self.learner, upright(self.learner, frames))
        floored = sum(entry.floor_share > MIN_FLOOR for entry in lap)
        if floored < max(MIN_FRAMES // 2, 0.1 * len(lap)):
            self._show(lap[:: math.ceil(len(lap) / MAX_SHOWN)])
            raise LqdmError(
                f"only {floored} of {len(lap)} frames show a floor. Look at them in {self.sheet}: "
                "is the camera tilted down, lit and uncovered?"
            )
        wet = self._most_marked([entry for entry in lap if entry.looks_wet])
        if wet and not is_dry:
            self._show(wet[:MAX_SHOWN])
            raise LqdmError(
                f"{len(wet)} frames seem to hold a real spill, which the model would learn to "
                f"ignore: {', '.join(s.frame.name for s in wet[:6])}. Look at them in "
                f"{self.sheet}. Record the lap again once it is mopped, or, if they are dry, "
                "add --all-dry"
            )
        return lap

    def _most_marked(self, surveyed: list[SurveyedFrame]) -> list[SurveyedFrame]:
        """Returns the frames with the largest marks first, and then the nearest misses."""

        def marked(entry: SurveyedFrame) -> tuple[float, float]:
            marks = self.learner.final_marks(entry.view, entry.frame.rgb)
            return marks.mean(), entry.probabilities.max()

        return sorted(surveyed, key=marked, reverse=True)

    def _tile(self, text: str, rgb: Array, view: HeadInput) -> Array:
        marks = cv2.resize(self.learner.final_marks(view, rgb).astype(np.uint8), rgb.shape[1::-1])
        return caption(fit(overlay(rgb, marks), *TILE), text[-36:])

    def _show(self, surveyed: list[SurveyedFrame]) -> None:
        self._save([self._tile(s.frame.name, s.frame.rgb, s.view) for s in surveyed])

    def _save(self, tiles: list[Array]) -> None:
        with atomic_path(self.sheet) as scratch:
            Image.fromarray(tiled(tiles, 4)).save(scratch, "PNG")
