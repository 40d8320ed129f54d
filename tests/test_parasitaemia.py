"""From scores and verdicts to a result."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from benchmarks.simulated_patients import SENSITIVITY, draw_counts, expected_with, simulate
from giemsa.diagnosis.evidence import Evidence, Review
from giemsa.diagnosis.expectations import Controls, Expectations
from giemsa.diagnosis.result import RULES, Reason, Slide, decide
from giemsa.fields.clarity import CLARITY
from giemsa.fields.laboratories import LOOK, Laboratory, count_distinct
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.sensitivity import Parasites
from giemsa.fields.tally import LEVEL_COLUMNS, LEVELS, Tally
from giemsa.fields.thick import CHANCES_A_FIELD, ThickFilm
from giemsa.fields.thin import ThinFilm

ANYWHERE, CLEAN = expected_with(), [8, 2]
# 300 objects that score as parasites do.
HEAVY = np.round(300 * np.diff(norm.cdf([*range(LEVELS), np.inf], 5, 2.5))).astype(int).tolist()


def by_level(counts, lead=0):
    return np.pad(np.array(counts, int), (lead, LEVELS + 1 - lead - len(counts)))[: LEVELS + lead]


def evidence(counts, cells=3000, fields=10, expected=ANYWHERE, **review):
    """The objects are dealt out to the fields in turn, the strongest first."""
    levels, rows = np.repeat(np.arange(len(counts)), counts)[::-1], np.zeros((fields, LEVELS), int)
    np.add.at(rows, (np.arange(len(levels)) % max(fields, 1), levels), 1)
    verdicts = {name: by_level(own, 1) if isinstance(own, list) else own for name, own in review.items()}
    return Evidence(np.full(fields, cells // max(fields, 1)), rows, expected, Review(**verdicts))


def diagnose(*arguments, **others):
    return decide(Slide(evidence(*arguments, **others)))


def strongest(number, counts=HEAVY):
    return np.diff(np.minimum(np.cumsum([0, *counts[::-1]]), number))[::-1].tolist()


def test_a_few_unmistakable_parasites_are_a_diagnosis_and_many_doubtful_objects_are_not():
    assert diagnose([*CLEAN, 0, 0, 0, 0, 1, 2, 1]).outcome == "detected"
    assert diagnose([420, 150, 40, 7, 1]).outcome != "detected"
    # The same two objects mean nothing at the end of a long tail.
    assert diagnose([2, 0, 0, 2, 2]).outcome == "detected"
    assert diagnose([500, 210, 60, 14, 2]).outcome != "detected"


def test_the_interval_does_not_count_on_parasites_that_do_not_show():
    # 48 of these objects are plainly parasites. The fainter ones may be dirt, or stand for as many unseen parasites.
    low, high = diagnose([38, 27, 20, 23, 14, 8, 1, 1, 0, 1], cells=470).figures[1:3]
    assert 0 < low < 48 / 470 < 200 / 470 < high


def test_a_field_full_of_artefacts_is_no_diagnosis_and_no_negative():
    clean = evidence(CLEAN)
    spoiled = replace(clean, counts=clean.counts + np.outer(np.arange(10) == 3, HEAVY))
    assert decide(Slide(spoiled))[:2] == ("inconclusive", Reason.ONE_FIELD)


@pytest.mark.parametrize("dirt", [0.003, 0.04])
def test_scores_of_other_shapes_seldom_give_a_wrong_result(dirt):
    outcome = simulate(dirt, controls=0, trials=45)
    assert outcome["healthy detected"] <= 0.03
    assert outcome["infected not detected"] <= 0.03
    assert outcome["covered"] >= 0.9
    assert outcome["infected detected"] >= 0.75


@pytest.mark.parametrize("fields", [2, 3, 25])
def test_a_patient_at_the_limit_of_detection_is_detected_95_times_in_100(fields):
    healthy, random = evidence(CLEAN, fields=fields), np.random.default_rng(0)
    limit, found = decide(Slide(healthy)).figures.detection_limit, {1: [], 0.3: []}
    for part, hits in found.items():
        for _ in range(100):
            counts = healthy.counts.copy()
            for row, number in enumerate(random.binomial(healthy.chances, part * limit)):
                strengths = random.normal(ANYWHERE.parasites.mean, np.hypot(2.5, ANYWHERE.parasites.deviation), number)
                counts[row] += np.histogram(strengths, [*range(LEVELS), np.inf])[0]
            mixed = replace(healthy, counts=counts)
            hits.append(mixed.is_convincing and mixed.is_in_separate_fields)
    assert np.mean(found[1]) >= 0.93
    assert np.mean(found[0.3]) < 0.8


def test_one_field_has_no_limit_of_detection_since_nothing_in_it_would_be_detected():
    result = diagnose(CLEAN, fields=1)
    assert (result.outcome, result.more_fields) == ("inconclusive", 1)
    assert np.isnan(result.figures.detection_limit)


def test_the_fields_that_are_asked_for_settle_it():
    more = diagnose([2], cells=600, fields=4).more_fields
    assert 2 <= more <= 20
    assert diagnose([(4 + more) // 2], cells=150 * (4 + more), fields=4 + more).outcome == "not detected"


@pytest.mark.parametrize("seed", range(3))
def test_not_detected_always_rules_out_an_infection_of_1_percent(seed):
    random = np.random.default_rng(seed)
    for _ in range(8):
        chances, cost = np.full(random.integers(1, 40), 150), random.choice([0, 0, 3, 8])
        counts = draw_counts(random, chances, random.choice([0, 0, 0.002]), random.choice([0.002, 0.05]), 1)
        outcome, _, figures, _ = decide(Slide(Evidence(chances, counts, expected_with(cost=cost))))
        assert figures.low <= figures.parasitaemia <= figures.high
        assert (figures.low > 0) == (outcome == "detected")
        assert outcome != "not detected" or figures.high <= figures.detection_limit <= 0.01


def test_a_lack_of_clarity_raises_the_limit_and_the_interval():
    clear, unclear = (diagnose(CLEAN, expected=expected_with(cost=cost)) for cost in (0, 7))
    assert (clear.outcome, unclear.outcome) == ("not detected", "inconclusive")
    assert unclear.figures.high > 3 * clear.figures.high


@pytest.mark.parametrize(("confirmed", "rejected"), [(0, 1), (1, 1), (23, 1), (24, 0)])
def test_a_verdict_moves_the_estimate_by_the_weight_of_its_evidence(confirmed, rejected):
    before, judged = diagnose(HEAVY, cells=5000), strongest(confirmed + rejected)
    verdicts = {"rejected": strongest(rejected), "confirmed": np.subtract(judged, strongest(rejected)).tolist()}
    after = diagnose(HEAVY, cells=5000, **verdicts)
    assert before.figures.parasitaemia == pytest.approx(0.06, rel=0.1)
    assert after.outcome == "detected"
    assert after.figures[:3] == pytest.approx(before.figures[:3], rel=0.1)


def test_many_rejections_overrule_the_scores_and_one_confirmation_is_a_diagnosis():
    assert diagnose(HEAVY, cells=5000, rejected=strongest(24), complete_from=9).outcome == "inconclusive"
    assert diagnose(HEAVY, cells=5000, rejected=HEAVY, complete_from=0).outcome == "not detected"
    one = diagnose(HEAVY, cells=5000, confirmed=strongest(1), rejected=[*HEAVY[:-1], HEAVY[-1] - 1], complete_from=0)
    assert one.outcome == "detected"
    assert 0 < one.figures.low < 1 / 5000 <= one.figures.parasitaemia < 4 / 5000


def test_confirmed_cells_that_the_model_missed_count_as_at_least_so_many():
    result = diagnose(CLEAN, confirmed=np.array([12, *[0] * LEVELS]))
    assert result.outcome == "detected"
    assert 4 / 3000 < result.figures.low <= 12 / 3000 <= result.figures.parasitaemia


def test_a_model_of_few_laboratories_needs_controls_and_still_gives_an_estimate():
    unproven = diagnose(HEAVY, cells=5000, expected=expected_with(learned=0))
    assert (unproven.reason, unproven.figures.low) == (Reason.SUSPICIOUS, 0)
    assert unproven.figures.parasitaemia == pytest.approx(0.06, rel=0.4)
    controls = [Tally(by_level(CLEAN).tolist(), 2000)] * 3
    assert diagnose(HEAVY, cells=5000, expected=expected_with(controls, learned=0)).outcome == "detected"


def test_controls_with_the_same_lookalikes_stop_a_false_diagnosis():
    controls = [Tally([count * factor for count in HEAVY], 5000) for factor in (0.7, 1, 1.4)]
    assert diagnose(HEAVY, cells=5000, expected=expected_with(controls)).outcome == "inconclusive"
    assert diagnose([8 * count for count in HEAVY], cells=5000, expected=expected_with(controls)).outcome == "detected"


RULE_CASES = {
    Reason.NO_FIELD: ("inconclusive", evidence([], fields=0), {}),
    Reason.CONFIRMED: ("detected", evidence(CLEAN, fields=1, confirmed=[1]), {}),
    Reason.SEEN_ASIDE: ("detected", evidence([], fields=0), {"is_seen_aside": True}),
    Reason.CONVINCING: ("detected", evidence(HEAVY), {"ruled_out": np.nan}),
    Reason.ONE_FIELD: ("inconclusive", evidence(HEAVY, fields=1), {}),
    Reason.SUSPICIOUS: ("inconclusive", evidence([*CLEAN, 0, 0, 0, 0, 0, 1]), {}),
    Reason.NO_DENOMINATOR: ("inconclusive", evidence(CLEAN), {"ruled_out": np.nan}),
    Reason.NO_CONTROLS: ("inconclusive", evidence(CLEAN), {"lacks_controls": True}),
    Reason.RULED_OUT: ("not detected", evidence(CLEAN), {"is_unclear": True}),
    Reason.TOO_FEW_FIELDS: ("inconclusive", evidence([1], cells=400), {}),
    Reason.UNCLEAR: ("inconclusive", evidence(CLEAN, expected=expected_with(cost=12)), {"is_unclear": True}),
    Reason.NEEDS_REVIEW: ("inconclusive", evidence(CLEAN, expected=expected_with(learned=0)), {}),
    Reason.MAY_BE_BLIND: ("inconclusive", evidence(CLEAN, expected=expected_with(cost=12)), {}),
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.reason.name)
def test_each_rule_gives_its_result(rule):
    outcome, own, others = RULE_CASES[rule.reason]
    assert decide(Slide(own, **others))[:2] == (outcome, rule.reason)


LOOKS = dict.fromkeys(LOOK, 100.0)


def fields_of(patient, counts, picture, chances=2000, **others):
    own = {"patient": patient, "has_patient": True, "picture": picture, "chances": chances, "called": sum(counts[2:])}
    clarity = dict(zip(CLARITY, ThinFilm.enough_clarity, strict=True))
    return pd.DataFrame([own | LOOKS | clarity | dict(zip(LEVEL_COLUMNS, by_level(counts), strict=True)) | others])


def setting_of(fields, controls=(), laboratories=(), film=ThinFilm()):  # noqa: B008
    expectations = Expectations(OperatingPoint(laboratories=list(laboratories), sensitivity=SENSITIVITY), film)
    return expectations.setting_of(fields, Controls(pd.concat([fields[:0], *controls]), expectations))


def lookalikes(setting):
    """The chance that a healthy slide has more than 1 in 100."""
    return setting.expected.healthy[..., 35:].sum()


def test_nobody_is_their_own_control():
    patient, alone = fields_of("P-1", HEAVY, picture=1), setting_of(fields_of("P-1", HEAVY, picture=1))
    for own in (fields_of("p1", HEAVY, picture=2), fields_of("other", HEAVY, picture=1)):
        assert np.array_equal(setting_of(patient, [own]).expected.healthy, alone.expected.healthy)
    assert lookalikes(setting_of(patient, [fields_of("P2", HEAVY, picture=2)])) > 0.99 > 0.8 > lookalikes(alone)


def test_controls_count_less_if_they_have_another_stain_or_may_be_one_slide():
    def with_controls(**others):
        controls = [fields_of(f"H{number}", CLEAN, number, 500, **others) for number in range(6)]
        return lookalikes(setting_of(fields_of("P", [], picture=9), controls))

    assert with_controls() < with_controls(has_patient=False) < 0.01 < 0.2 < with_controls(green=40.0)


def test_a_laboratory_that_the_model_was_validated_in_brings_its_own_figures():
    known = Laboratory(
        [*LOOKS.values()], [*LOOKS.values()], [Tally(by_level(CLEAN).tolist(), 2000)], Parasites(7, 60, 4)
    )
    here, elsewhere = (setting_of(fields_of("P", [], 1, cell_width=width), (), [known]) for width in (100.0, 60.0))
    assert (here.is_known_laboratory, elsewhere.is_known_laboratory) == (True, False)
    assert here.expected.parasites.mean > 6 > 3 > elsewhere.expected.parasites.mean
    assert lookalikes(here) < 0.01 * lookalikes(elsewhere)
    assert count_distinct([known, known, replace(known, low=[50] * 12, high=[50] * 12)]) == 2


def test_unmarked_parasites_of_infected_patients_are_not_taken_for_false_alarms():
    def with_slide(parasites, film=ThinFilm()):  # noqa: B008
        slide = Tally([count // 6 for count in HEAVY], 2000, parasites)
        return setting_of(fields_of("P", [], 1), (), [Laboratory([100] * 12, [100] * 12, [slide])], film)

    assert lookalikes(with_slide(200)) < 0.01 < 0.1 < min(map(lookalikes, (with_slide(0), with_slide(5))))
    thick = with_slide(200, ThickFilm())
    # They may be, in a thick smear. But that must not clear a patient who has as many.
    assert lookalikes(thick) > 0.1 > 0.001 > thick.expected.proven[..., 35:].sum()


def test_the_reason_names_the_part_of_the_clarity_that_costs_most():
    assert setting_of(fields_of("P", [], 1)).fault is None
    for part, value in zip(CLARITY, (0.3, 20, 0.03, 2), strict=True):
        setting = setting_of(fields_of("P", [], 1, **{part: value}))
        assert (setting.fault, setting.expected.parasites.mean < 2) == (part, True)


@pytest.mark.parametrize(
    ("calls_a_field", "flagged"), [([39], ["0"]), ([39, 35], ["0", "1"]), ([2, 1, 20], ["2"]), ([3], [])]
)
def test_controls_of_thick_smears_are_judged_by_the_field(calls_a_field, flagged):
    fields = [fields_of(str(row), [0, 0, calls], row, CHANCES_A_FIELD) for row, calls in enumerate(calls_a_field)]
    controls = Controls(pd.concat(fields), Expectations(OperatingPoint(sensitivity=SENSITIVITY), ThickFilm()))
    assert controls.outliers == flagged


def test_a_control_with_a_light_infection_is_named():
    fields = [fields_of(name, counts, name) for name, counts in (("well", CLEAN), ("ill", np.array(HEAVY) // 15))]
    point = OperatingPoint(
        laboratories=[Laboratory([size] * 12, [size] * 12) for size in (5, 20, 50)], sensitivity=SENSITIVITY
    )
    assert Controls(pd.concat(fields), Expectations(point, ThinFilm())).outliers == ["ill"]
