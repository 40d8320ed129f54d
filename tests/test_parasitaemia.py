"""From counts to a result."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom

from benchmarks.simulated_patients import in_fields, simulate
from giemsa.diagnosis.false_alarms import Basis, FalseAlarms
from giemsa.diagnosis.result import RULES, Count, Evidence, Reason, decide
from giemsa.evaluation.parasitaemia import NO_FALSE_ALARMS, Controls, Counting, Rate
from giemsa.fields.laboratories import LOOK

PERFECT = Rate(np.ones(1), np.ones(1))


def known(rate):
    return Rate(np.array([rate]), np.ones(1))


def counts(called, cells=2000, confirmed=0, rejected=0):
    return in_fields(cells, called), called - rejected, confirmed, rejected


def diagnose(counts, false_alarms, sensitivity, **others):
    return decide(Evidence(*counts, sensitivity, false_alarms, **others))


@pytest.mark.parametrize(("called", "cells"), [(1, 50), (12, 1000), (900, 5000)])
def test_with_known_rates_the_interval_is_clopper_and_pearsons_corrected(called, cells):
    counting = Counting(cells, known(0.0002), known(0.8))
    exact = [beta.ppf(0.025, called, cells - called + 1), called / cells, beta.ppf(0.975, called + 1, cells - called)]
    ours = [counting.lowest(called), counting.estimate(called), counting.highest(called)]
    assert ours == pytest.approx([(share - 0.0002) / 0.7998 for share in exact], rel=1e-3)


def test_a_perfect_reader_of_1000_cells_needs_15000_parasites_a_microlitre():
    assert 5e6 * Counting(1000, NO_FALSE_ALARMS, PERFECT).detection_limit() == pytest.approx(15_000, rel=0.01)


def test_a_patient_at_the_limit_of_detection_is_found_95_times_in_100():
    counting, random = Counting(3000, known(0.01), known(0.9)), np.random.default_rng(0)
    limit = counting.detection_limit()
    called = random.binomial(3000, limit * 0.9 + (1 - limit) * 0.01, 4000)
    detected = {count: counting.lowest(count) > 0 for count in set(called.tolist())}
    assert np.mean([detected[count] for count in called]) == pytest.approx(0.95, abs=0.012)


def test_false_alarms_that_vary_by_slide_seldom_make_a_healthy_patient_ill():
    outcome = simulate(median=0.02, spread=0.9, controls=6, trials=150)
    assert outcome["healthy detected"] <= 0.05
    assert outcome["covered"] >= 0.93
    assert outcome["infected detected"] > 0.1


def test_the_same_mean_with_a_wider_spread_asks_for_more():
    cells = np.full(6, 2000)
    even, uneven = (Controls(np.array(alarms), cells).false_alarms() for alarms in ([40] * 6, [4, 8, 16, 30, 62, 120]))
    assert diagnose(counts(140), even, PERFECT).outcome == "detected"
    assert diagnose(counts(140), uneven, PERFECT).outcome != "detected"


def test_controls_of_unknown_patients_may_be_one_slide():
    alarms, cells = np.full(30, 4), np.full(30, 200)
    named, unnamed = (Controls(alarms, cells, separate).false_alarms().quantile(0.975) for separate in (True, False))
    assert unnamed > 2 * named


def test_controls_of_another_stain_give_no_rate():
    def fields(picture, green):
        counts = {"patient": str(picture), "picture": picture, "has_patient": True, "chances": 900, "called": 9}
        return pd.DataFrame([counts | {"red": 200, "green": green, "blue": 150}], columns=[*counts, *LOOK])

    false_alarms = FalseAlarms(pd.concat([fields(1, 160), fields(2, 140)]), [])
    assert false_alarms.background_of(fields(3, 120)).rate.quantile(0.5) == pytest.approx(0.01, rel=0.2)
    assert false_alarms.background_of(fields(3, 60)) == (Basis.UNLIKE_CONTROLS, None)


def test_without_a_false_alarm_rate_no_count_is_detected():
    assert diagnose(counts(1900), None, PERFECT).outcome == "inconclusive"
    none = diagnose(counts(0), None, PERFECT)
    assert (none.outcome, none.figures.detection_limit) == (
        "not detected",
        pytest.approx(1 - 0.05 ** (1 / 2000), rel=1e-3),
    )


def test_a_review_overrules_the_count():
    rate = Controls(np.full(5, 20), np.full(5, 2000)).false_alarms()
    assert diagnose(counts(15), rate, PERFECT).outcome == "not detected"
    one = diagnose(counts(15, confirmed=1), rate, PERFECT)
    assert (one.outcome, one.figures.parasitaemia) == ("detected", 1 / 2000)
    assert 0 < one.figures.low < one.figures.parasitaemia < one.figures.high
    assert diagnose(counts(300), rate, PERFECT).outcome == "detected"
    assert diagnose(counts(300, rejected=24), rate, PERFECT).outcome == "inconclusive"
    whole = diagnose(counts(15, confirmed=10, rejected=5), rate, PERFECT)
    assert whole.figures.parasitaemia == 10 / 2000
    assert diagnose(counts(15, rejected=15), None, PERFECT).outcome == "not detected"


def test_a_count_that_few_healthy_slides_reach_is_not_called_healthy():
    tails = binom.isf([0.2, 0.06, 0.01], 2000, 0.02).astype(int) + 1
    results = [diagnose(counts(called), known(0.02), PERFECT).outcome for called in tails]
    assert results == ["not detected", "inconclusive", "detected"]


def test_a_review_that_rejects_most_cells_lowers_the_estimate_and_its_interval():
    result = diagnose(counts(33, cells=157, confirmed=1, rejected=23), known(0.01), PERFECT).figures
    assert result.low < 1 / 157 <= result.parasitaemia < 2 / 157 < 10 / 157 < result.high


def test_no_calls_do_not_lower_the_limit_of_detection():
    none, few = (diagnose(counts(called), known(0.01), PERFECT) for called in (0, 15))
    assert none.figures.detection_limit == few.figures.detection_limit


def test_a_limit_above_nearly_any_infection_rules_out_nothing():
    rate = Controls(np.array([900, 1100, 1000]), np.full(3, 2000)).false_alarms()
    assert diagnose(counts(950), rate, PERFECT).outcome == "inconclusive"


# At a known rate of 1%, 2,000 healthy cells give about 20 false alarms, and 30 or more once in 50 slides.
RULE_CASES = {
    Reason.NO_FIELD: ("inconclusive", ([], 0, 0, 0), known(0.01), {}),
    Reason.CONFIRMED: ("detected", counts(1, confirmed=1), None, {"is_unlike": True}),
    Reason.MAY_BE_BLIND: ("inconclusive", counts(0), None, {"is_unlike": True}),
    Reason.FALSE_ALARMS_UNKNOWN: ("inconclusive", counts(500), None, {}),
    Reason.SUSPICIOUS: ("inconclusive", counts(28), known(0.01), {}),
    Reason.LIMIT_TOO_HIGH: ("inconclusive", counts(0, cells=10), None, {}),
    Reason.NO_DENOMINATOR: ("inconclusive", counts(20), known(0.01), {"has_denominator": False}),
    Reason.NONE_CALLED: ("not detected", counts(0), known(0.01), {"is_unlike": True}),
    Reason.ALL_REJECTED: ("not detected", counts(90, rejected=90), known(0.01), {}),
    Reason.WITHIN_FALSE_ALARMS: ("not detected", counts(20), known(0.01), {}),
    Reason.REJECTED_SO_FAR: ("inconclusive", counts(90, rejected=5), known(0.01), {}),
    Reason.ONE_FIELD: ("inconclusive", ([Count(1000, 80), Count(1000, 10)], 90, 0, 0), known(0.01), {}),
    Reason.ABOVE_FALSE_ALARMS: ("detected", counts(90), known(0.01), {"has_denominator": False}),
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.reason.name)
def test_each_rule_gives_its_result(rule):
    outcome, counted, false_alarms, others = RULE_CASES[rule.reason]
    result = diagnose(counted, false_alarms, PERFECT, **others)
    assert (result.outcome, result.reason) == (outcome, rule.reason)
    # Only a detected infection has an interval that leaves out 0.
    assert (result.figures.low > 0) == (outcome == "detected")
