import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from giemsa.evaluation import intervals
from giemsa.evaluation.clinical_value import clinical_value
from giemsa.evaluation.logistic import fit_logistic
from giemsa.evaluation.metrics import measure
from giemsa.evaluation.odds_ratios import odds_ratios
from giemsa.schema import Column

CLASSES = ["well", "ill"]
AGE, FEVER = Column("age", "number", unit="year"), Column("fever", "binary", ["no", "yes"])
SITE = Column("site", "category", ["Accra", "Kintampo", "Navrongo", "Ama Mensah"])


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 200)


def calls(ill, probability, patients=""):
    names = {"label": np.where(ill, "ill", "well"), "prediction": np.where(probability >= 0.5, "ill", "well")}
    return pd.DataFrame({"patient": patients, "probability": probability, "refer": False, **names})


def of_counts(true_positives, false_negatives, false_positives, true_negatives):
    counts = [true_positives, false_negatives, false_positives, true_negatives]
    return calls(np.repeat([1, 1, 0, 0], counts), np.repeat([0.8, 0.2, 0.8, 0.2], counts))


def drawn(n, seed=0):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-0.5, 1.5, n)
    return calls(random.random(n) < expit(0.3 + 0.7 * log_odds), expit(log_odds))


def measures(table, prevalence=None):
    rows = clinical_value(table, CLASSES, prevalence).measures
    return dict(zip(rows["measure"], rows[["value", "low", "high"]].to_numpy().tolist(), strict=True))


def test_predictive_values_follow_bayes_rule_at_the_stated_prevalence():
    # Of 1,000 people at 10%, 90 of the 100 ill and 180 of the 900 well are called positive.
    found = measures(of_counts(36, 4, 16, 64), prevalence=0.1)
    assert found["positive_predictive_value"][0] == pytest.approx(90 / 270)
    assert found["negative_predictive_value"][0] == pytest.approx(720 / 730)
    assert (found["positive_likelihood_ratio"][0], found["negative_likelihood_ratio"][0]) == pytest.approx((4.5, 0.125))
    for name, sign in (("positive", 1), ("negative", -1)):
        after = expit(sign * (logit(0.1) + np.log(found[f"{name}_likelihood_ratio"][1:])))
        assert found[f"{name}_predictive_value"][1:] == pytest.approx(sorted(after), abs=0.002)


def test_by_default_the_positive_predictive_value_is_the_precision():
    table = drawn(120)
    expected = list(measure(table, CLASSES)["precision"].values())
    assert measures(table)["positive_predictive_value"] == pytest.approx(expected)


def test_the_score_interval_of_a_ratio_is_that_of_statsmodels():
    # The counts of Koopman's own example.
    assert intervals.koopman(36, 40, 16, 80) == pytest.approx((2.9396, 7.1522), abs=1e-4)
    # With hits alone, each end is where one of the shares is at Wilson's lowest.
    lowest = [binomtest(n, n).proportion_ci(method="wilson").low for n in (10, 20)]
    assert intervals.koopman(10, 10, 20, 20) == pytest.approx((lowest[0], 1 / lowest[1]))


def test_a_cell_of_zero_gives_no_certainty():
    found = measures(of_counts(20, 0, 0, 30), prevalence=0.05)
    value, low, high = found["positive_likelihood_ratio"]
    assert value == high == np.inf
    # With every ill row found, the ratio's bound is that of the false alarms' share.
    assert low == pytest.approx(1 / binomtest(0, 30).proportion_ci(method="wilson").high, rel=1e-4)
    assert found["negative_likelihood_ratio"] == pytest.approx([0, 0, 0.1611], abs=1e-3)
    assert found["positive_predictive_value"][1] < 0.35
    assert np.isnan(found["calibration_slope"]).all()


@given(st.lists(st.integers(0, 6), min_size=4, max_size=4).filter(sum), st.sampled_from([None, 0.2]))
def test_any_counts_give_an_interval_around_the_value_or_none(counts, prevalence):
    for value, low, high in measures(of_counts(*counts), prevalence).values():
        assert np.isnan([low, high]).all() or low <= value <= high


@pytest.mark.parametrize(("n", "tolerance"), [(150, 1e-5), (3000, 1e-3)])
def test_calibration_slope_and_intercept_are_those_of_a_logistic_regression(n, tolerance):
    table = drawn(n)
    ill, log_odds = table["label"] == "ill", logit(table[["probability"]].to_numpy())
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds, ill).coef_.item()
    intercept = brentq(lambda shift: expit(log_odds + shift).sum() - ill.sum(), -5, 5)
    found = measures(table)
    assert found["calibration_slope"][0] == pytest.approx(slope, abs=tolerance)
    assert found["calibration_intercept"][0] == pytest.approx(intercept, abs=tolerance)
    assert found["calibration_slope"][1] < 0.7 < found["calibration_slope"][2] < 1.2


def test_repeating_a_patients_rows_narrows_no_interval():
    once = drawn(150).assign(patient=[f"P{number}" for number in range(150)])
    single, repeated = measures(once), measures(pd.concat([once] * 5))
    for name in ("positive_likelihood_ratio", "negative_predictive_value", "calibration_slope"):
        assert repeated[name] == pytest.approx(single[name], rel=0.15)


def test_net_benefit_is_counted_as_by_hand():
    table = calls(np.array([1, 1, 1, 0, 0, 0, 0, 0]), np.array([0.9, 0.2, 0.1, 0.6, 0.2, 0.19, 0.1, 0.0]))
    for prevalence, model, everyone in ((None, 2 / 8 - 2 / 8 / 4, 3 / 8 - 5 / 8 / 4), (0.3, 0.2 - 0.28 / 4, 0.125)):
        row = clinical_value(table, CLASSES, prevalence).decision_curve.set_index("threshold").loc[0.2]
        assert row[["net_benefit", "treat_all", "treat_none"]].tolist() == pytest.approx([model, everyone, 0])
    assert clinical_value(table, CLASSES).decision_curve.query("threshold > 0.9")["low"].isna().all()


def test_each_of_three_classes_is_set_against_the_rest():
    random, classes = np.random.default_rng(0), ["a", "b", "c"]
    probabilities = random.dirichlet([1, 1, 1], 90)
    labels = np.array([random.choice(classes, p=row) for row in probabilities])
    table = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in classes])
    table = table.assign(patient="", label=labels, prediction=np.array(classes)[probabilities.argmax(axis=1)])
    found = clinical_value(table, classes).measures
    for index, name in enumerate(classes):
        alone = calls(labels == name, probabilities[:, index])
        alone["prediction"] = np.where(table["prediction"] == name, "ill", "well")
        own = found.loc[found["class"] == name, ["value", "low", "high"]].to_numpy()
        assert own == pytest.approx(np.array(list(measures(alone).values())))


def cohort():
    """200 patients with three visits each, who differ in a risk of their own."""
    random, patients = np.random.default_rng(1), np.arange(600) // 3
    age, own_risk = random.normal(40, 15, 200)[patients], random.normal(0, 2, 200)[patients]
    values = np.column_stack([age, random.integers(2, size=600), random.choice(3, 600, p=[0.2, 0.5, 0.3])])
    return values, 1 * (random.random(600) < expit(-1 + 0.02 * age + values[:, 1] + own_risk)), patients


def ratios(columns, values, labels, patients=None, classes=CLASSES):
    names = pd.Series([""] * len(labels) if patients is None else patients.astype(str))
    return odds_ratios(columns, values, labels, names, classes)


def numbers(found):
    return found.table[["odds_ratio", "low", "high"]].to_numpy(dtype=float)


def test_one_binary_column_gives_the_cross_product_ratio_and_woolfs_interval():
    counts = [30, 10, 20, 60]
    found = ratios([FEVER], np.repeat([1.0, 1, 0, 0], counts)[:, None], np.repeat([1, 0, 1, 0], counts))
    margin = 1.959964 * np.sqrt(sum(1 / count for count in counts))
    assert numbers(found)[0] == pytest.approx(9 * np.exp([0, -margin, margin]))


def test_odds_ratios_are_those_of_statsmodels_with_errors_clustered_by_patient():
    values, labels, patients = cohort()
    found = ratios([AGE, FEVER, SITE], values, labels, patients)
    contrasts = ["per 1 year", "yes against no", "Accra against Kintampo", "Navrongo against Kintampo"]
    assert found.table["contrast"].tolist() == contrasts
    # Logit(...).fit(cov_type="cluster") of statsmodels 0.15, or the plain fit where that is wider.
    expected = [[1.0212, 1.0052, 1.0375], [1.7181, 1.2246, 2.4104], [1.1213, 0.6849, 1.8357], [0.9635, 0.6658, 1.3942]]
    assert numbers(found) == pytest.approx(np.array(expected), rel=2e-3)
    assert "200 patients" in found.method


def test_separation_and_collinearity_are_named_and_spare_the_other_columns():
    values, labels, _ = cohort()
    coma = labels * (np.arange(600) < 30)
    columns = [AGE, FEVER, Column("coma", "binary", ["no", "yes"]), Column("months", "number")]
    found = ratios(columns, np.column_stack([values[:, :2], coma, 12 * values[:, 0]]), labels)
    assert found.table["note"].tolist() == ["", "", "no estimate: separation", "left out: follows from the terms above"]
    assert np.isnan(numbers(found)[2:]).all()
    assert numbers(found)[:2] == pytest.approx(numbers(ratios(columns[:2], values[coma == 0, :2], labels[coma == 0])))
    assert np.isnan(numbers(ratios(columns[:2], values[:, :2], 1 * (values[:, 0] > 45)))).all()
    nearly = np.column_stack([values[:, 0], values[:, 0] + values[:, 1]])
    assert "unstable and mean little one by one: age, months" in ratios(columns[::3], nearly, labels).caveats[0]


@pytest.mark.filterwarnings("error")
def test_a_rare_separating_term_gets_no_estimate_in_a_large_table():
    random = np.random.default_rng(0)
    age = random.normal(40, 15, 100_000)
    ill = random.random(len(age)) < expit(0.02 * age - 2)
    fit = fit_logistic(np.column_stack([age, ill & (ill.cumsum() == 1)]), ill, np.arange(len(age)))
    assert fit.coefficients == pytest.approx([0.02, np.nan], abs=0.002, nan_ok=True)


def test_extreme_values_in_real_blood_counts_are_not_taken_for_separation(real_data):
    frame = pd.read_csv(real_data / "ghana/blood_counts.csv").query("location != 'Accra'")
    columns = [Column(name, "number") for name in frame.columns[-17:]]
    ill = frame["Clinical_Diagnosis"].eq("Uncomplicated Malaria").to_numpy(dtype=int)
    found = ratios(columns, frame.iloc[:, -17:].to_numpy(), ill)
    # A fit that diverges gives none.
    assert np.isfinite(numbers(found)).all(axis=1).sum() == 13


def test_missing_values_are_named_and_rare_categories_are_not():
    values, labels, patients = cohort()
    values[:9, 2], values[-60:, 0], values[labels == 1, 1] = 3, np.nan, np.nan
    found = ratios([AGE, FEVER, SITE], values, labels, patients)
    assert "over half of its rows: fever." in found.caveats[0]
    assert "60 of the 600 training rows are left out, since they lack a value in age." in found.caveats[1]
    assert "Mensah" not in found.table.to_csv()
    assert found.table["contrast"].iloc[-1] == "rare categories against Kintampo"
    assert numbers(found) == pytest.approx(
        numbers(ratios([AGE, SITE], values[:-60, ::2], labels[:-60], patients[:-60]))
    )


def test_large_numbers_get_a_larger_step_and_more_classes_a_fit_each():
    values, labels, _ = cohort()
    three = labels + values[:, 1].astype(int)
    found = ratios([Column("count", "number")], 100 * values[:, :1], three, classes=["a", "b", "c"])
    assert found.table["contrast"].tolist() == ["per 1,000"] * 3
    for index, row in enumerate(numbers(found)):
        assert row == pytest.approx(numbers(ratios([AGE], values[:, :1], 1 * (three == index)))[0] ** 10)
