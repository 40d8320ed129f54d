"""The order of a review, its survey, and what its verdicts tell of the cells that nobody judged."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from giemsa.diagnosis.queue import make_queue
from giemsa.diagnosis.survey import measure_sensitivity
from giemsa.fields.laboratories import CELL_COLOUR
from giemsa.fields.sensitivity import Measured, Sensitivity
from giemsa.fields.tally import levels_of

FAINTEST = -3.5


def laboratory(seed, parasites, cells=1500):
    """Eight patients. The scores are skewed, as the estimate does not assume."""
    random = np.random.default_rng(seed)
    patients = np.repeat(np.arange(8), cells)
    is_ill = random.random(len(patients)) < random.choice([0.004, 0.015, 0.04], 8)[patients]
    log_odds = np.where(is_ill, random.gumbel(parasites, 1.6, len(patients)), random.logistic(-9, 0.8, len(patients)))
    return scored(log_odds, patients).assign(is_ill=is_ill)


def scored(log_odds, patients):
    index = pd.MultiIndex.from_arrays(
        [pd.factorize(np.array(patients))[0], range(len(patients))], names=["row", "place"]
    )
    table = pd.DataFrame({"name": patients, "log_odds": np.array(log_odds, float)}, index)
    strength, called = table["log_odds"] - FAINTEST, table["log_odds"] >= -1
    unjudged = dict.fromkeys(("review", "chosen", "model"), "")
    table = table.assign(strength=strength, level=levels_of(strength), called=called, infected=called, **unjudged)
    return table.assign(probability=expit(table["log_odds"]))


def reviewed(objects, count, seed):
    queue = make_queue(objects, pd.Series("detected", objects["name"].unique()), -1 - FAINTEST, seed)[:count]
    verdicts = queue[["chosen"]].assign(review=np.where(queue["is_ill"], "confirmed", "rejected"), model="m")
    objects = objects.copy()
    objects.loc[verdicts.index, list(verdicts)] = verdicts
    return objects


def survey_of(objects, model="m"):
    fields = pd.DataFrame({"patient": range(8), "cost": 0.0, "used": True, **dict.fromkeys(CELL_COLOUR, 150.0)})
    return measure_sensitivity(objects, fields, model)


def test_undecided_patients_come_first_with_all_of_their_evidence():
    scores = {
        "ill": [9] * 100 + [0] * 5,
        "rings": [-2] * 12 + [-20, -14],
        "faint": [-30, -25, np.nan],
        "well": [-9] * 9,
    }
    objects = scored([*np.concatenate([*scores.values()])], np.repeat([*scores], [*map(len, scores.values())]))
    results = pd.Series({"ill": "detected", "rings": "inconclusive", "faint": "inconclusive", "well": "not detected"})
    queue = make_queue(objects, results, 2.5, seed=0)
    suspects = queue[queue["chosen"] == "suspect"]
    assert suspects["name"][:18].tolist() == ["rings"] * 12 + ["faint"] * 2 + ["ill"] * 3 + ["well"]
    assert suspects["log_odds"][12:14].tolist() == [-25, -30]
    # What moves the count is not the hundredth unmistakable parasite.
    assert suspects["log_odds"][18:23].tolist() == [0] * 5
    assert sorted(queue.index) == sorted(objects.dropna().index)
    objects.loc[objects.index[105], ["review", "infected"]] = "confirmed", True
    assert not make_queue(objects, results, 2.5, seed=0).query("name == 'rings'")["settles"].any()


def test_the_survey_draws_uncalled_cells_with_the_chances_that_it_states():
    objects = laboratory(0, parasites=0, cells=100)
    results = pd.Series("detected", range(8))
    surveys = [make_queue(objects, results, 2.5, seed).query("chosen == 'survey'") for seed in range(60)]
    assert not any(survey["called"].any() for survey in surveys)
    # Des Raj's estimate of a total, here of the faintest cells, holds only if the chances are true.
    totals = [
        ((own := survey["log_odds"][:40] < -10).cumsum() - own + own / survey["chance"][:40]).mean()
        for survey in surveys
    ]
    assert np.mean(totals) == pytest.approx((objects["log_odds"] < -10).sum(), rel=0.1)


@pytest.mark.parametrize("parasites", [-4, -2, 1])
def test_the_sensitivity_is_that_of_all_parasites_and_not_of_those_that_were_shown(parasites):
    errors, held, naive = [], [], []
    for seed in range(5):
        objects = reviewed(laboratory(seed, parasites), 200, seed)
        truth, found = objects["called"][objects["is_ill"]].mean(), survey_of(objects).sensitivity
        errors.append(found["value"] - truth)
        held.append(found["low"] <= truth <= found["high"] < found["low"] + 0.5)
        naive.append(objects["called"][objects["review"] == "confirmed"].mean() - truth)
    assert all(held)
    assert abs(np.mean(errors)) < 0.07
    assert parasites > -4 or np.mean(naive) > 0.1


def test_marks_and_another_models_verdicts_measure_nothing_and_marked_parasites_count_once():
    objects = reviewed(laboratory(0, -3), 80, 0)
    assert survey_of(objects, "other").sensitivity is None
    assert survey_of(reviewed(laboratory(0, -3), 30, 0)).sensitivity is None
    everything = objects.assign(review=objects["review"].mask(objects["is_ill"], "confirmed"))
    truth = objects["called"][objects["is_ill"]].mean()
    assert survey_of(everything).sensitivity["value"] == pytest.approx(truth, abs=0.025)


def test_what_the_review_measured_replaces_what_was_assumed():
    sensitivity = Sensitivity(median=6, laboratories=3)
    assumed, measured = sensitivity.expect([], 0), sensitivity.expect([], 0, Measured(0.5, 0.2, slides=20))
    assert (assumed.mean, measured.mean) == (3, pytest.approx(0.83, abs=0.01))
    assert measured.deviation < assumed.deviation
    assert measured.otherwise <= measured.mean
