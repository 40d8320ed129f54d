"""How often diagnose's statistics call a healthy patient `detected`, and how often its interval holds the truth.

Each trial is a new laboratory: its slides' false-alarm rates vary around a median, and so does their sensitivity.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from giemsa.diagnosis.result import Count, Evidence, Outcome, decide
from giemsa.evaluation.parasitaemia import Controls, sensitivity_from

PARASITAEMIAS = (0.002, 0.02, 0.1)


def in_fields(cells: int, called: int, count: int = 10) -> list[Count]:
    """Spread evenly, so that the result does not rest on one field."""
    return [Count((cells + place) // count, (called + place) // count) for place in range(count)]


def simulate(median: float, spread: float, controls: int, trials: int, shape: str = "normal") -> dict[str, float]:
    """`spread` is the standard deviation of the log-odds of a false alarm, or with `beta` about that."""
    random, outcomes = np.random.default_rng(0), []

    def count(parasitaemia: float) -> tuple[int, int]:
        cells, sensitivity = int(random.integers(300, 5000)), expit(random.normal(logit(0.9), 0.5))
        if shape == "beta":
            alarms = random.beta(1 / spread**2, (1 - median) / median / spread**2)
        else:
            alarms = expit(random.normal(logit(median), spread))
        infected = random.binomial(cells, parasitaemia)
        return int(random.binomial(infected, sensitivity) + random.binomial(cells - infected, alarms)), cells

    for trial in range(trials):
        rate = Controls(*np.array([count(0) for _ in range(controls)]).T).false_alarms()
        truth, results = PARASITAEMIAS[trial % len(PARASITAEMIAS)], []
        for called, cells in (count(0), count(truth)):
            # The model is better on its validation cells than on these slides.
            results.append(decide(Evidence(in_fields(cells, called), called, 0, 0, sensitivity_from(855, 900), rate)))
        healthy, ill = results
        is_covered = ill.figures.low <= truth <= ill.figures.high
        outcomes.append((healthy.outcome is Outcome.DETECTED, is_covered, ill.outcome is Outcome.DETECTED))
    return dict(zip(("healthy detected", "covered", "infected detected"), np.mean(outcomes, axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    cases = itertools.product((0.002, 0.06), ((0.4, "normal"), (1.0, "normal"), (0.8, "beta")), (3, 12))
    table = pd.DataFrame(
        {"median": median, "spread": spread, "shape": shape, "controls": controls}
        | simulate(median, spread, controls, trials, shape)
        for median, (spread, shape), controls in cases
    )
    print(table.round(3).to_string(index=False))
    print(table.iloc[:, -3:].mean().round(3).to_string())


if __name__ == "__main__":
    main()
