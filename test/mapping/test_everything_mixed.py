"""The map's three promises, with every flaw of a robot and its site coming in any order."""

import mixed
import pytest


@pytest.mark.parametrize(
    "seeds",
    [
        *(range(first, first + 8) for first in range(0, 32, 8)),
        (455, 539, 831, 875, 1052, 1053, 1227),  # each has shown a fault of its own
        *(
            pytest.param(range(first, first + 100), marks=pytest.mark.slow)
            for first in range(0, 2000, 100)
        ),
    ],
    ids=str,
)
def test_nothing_known_is_touched_nothing_gone_is_left_and_each_spill_has_one_report(seeds):
    assert {seed: found for seed in seeds if (found := mixed.fault(seed))} == {}
