"""How often diagnose's statistics call a healthy patient `detected`, and how often its interval holds the truth.

Each trial is a new laboratory. Its scores follow other curves than those that giemsa assumes.
"""

import argparse
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from giemsa.diagnosis.evidence import Evidence, Expected, visible_medians
from giemsa.diagnosis.healthy_slides import NO_SLIDE, expect_healthy, weigh_slide
from giemsa.diagnosis.mixture import mixture_of
from giemsa.diagnosis.result import RULED_OUT, Outcome, Slide, decide
from giemsa.fields.sensitivity import Sensitivity
from giemsa.fields.tally import Tally, count_levels, levels_of

PARASITAEMIAS = (RULED_OUT, 0.03, 0.1)
# A model like the shipped one.
SENSITIVITY = Sensitivity(median=5, spread=2.5, laboratories=3)


def expected_with(controls: Sequence[Tally] = (), learned: int = 3, cost: float = 0) -> Expected:
    mixture, parasites = mixture_of(SENSITIVITY.spread), SENSITIVITY.expect([], cost)
    weighed = sum((weigh_slide(tally, mixture, visible_medians(parasites)) for tally in controls), NO_SLIDE)
    return Expected(mixture, parasites, expect_healthy(weighed, learned=learned), expect_healthy(weighed))


def draw_counts(
    random: np.random.Generator, chances: np.ndarray, parasitaemia: float, dirt: float, median: float
) -> np.ndarray:
    """A row for each field. A share `dirt` of the healthy cells is evidence, and their tail is exponential."""
    scale, rows = random.lognormal(np.log(0.65), 0.2), []
    for cells in chances:
        infected = random.binomial(cells, parasitaemia)
        healthy = random.exponential(scale, random.binomial(cells - infected, min(dirt, 1)))
        rows.append(count_levels(levels_of([*healthy, *random.gumbel(median - 0.7, 2, infected)])))
    return np.array(rows)


def simulate(dirt: float, controls: int, trials: int) -> dict[str, float]:
    random, outcomes = np.random.default_rng(0), []

    def draw(parasitaemia: float, own_dirt: float) -> tuple[np.ndarray, np.ndarray]:
        chances = np.full(random.integers(5, 30), 200)
        return chances, draw_counts(random, chances, parasitaemia, own_dirt * random.lognormal(0, 0.6), median)

    for trial in range(trials):
        own_dirt, median = dirt * random.lognormal(0, 0.5), random.normal(2.5, 1.5)
        drawn = (draw(0, own_dirt) for _ in range(controls))
        expected = expected_with([Tally(counts.sum(axis=0).tolist(), chances.sum()) for chances, counts in drawn])
        truth = PARASITAEMIAS[trial % len(PARASITAEMIAS)]
        healthy, ill = (decide(Slide(Evidence(*draw(share, own_dirt), expected))) for share in (0, truth))
        outcomes.append(
            {
                "healthy detected": healthy.outcome is Outcome.DETECTED,
                "healthy not detected": healthy.outcome is Outcome.NOT_DETECTED,
                "infected detected": ill.outcome is Outcome.DETECTED,
                "infected not detected": ill.outcome is Outcome.NOT_DETECTED,
                "covered": ill.figures.low <= truth <= ill.figures.high,
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=150)
    trials = parser.parse_args().trials
    table = pd.DataFrame(
        {"dirt": dirt, "controls": controls} | simulate(dirt, controls, trials)
        for dirt, controls in itertools.product((0.002, 0.01, 0.05), (0, 4))
    )
    print(table.round(3).to_string(index=False))
    print(table.iloc[:, 2:].mean().round(3).to_string())


if __name__ == "__main__":
    main()
