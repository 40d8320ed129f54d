"""Patients, names and copied rows stay where they belong, whatever the columns are called."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score

from giemsa import checkpoint
from giemsa.datamodules import ClinicalTable
from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.errors import UserError
from giemsa.evaluation.predictions import Reason
from giemsa.inputs import Purpose
from giemsa.lightning_modules import ClinicalEnsembles
from tests.helpers import ROOT, TINY_TABLE, best, giemsa, loaded_table, refusal
from tests.visits import ID_STYLES, draw_any_visits, draw_visits

pytestmark = pytest.mark.usefixtures("no_plots")


def load(frame, **settings):
    frame.to_csv("table.csv", index=False)
    return loaded_table("table.csv", **settings)


def names(data):
    return [column.name for column in data.columns]


def crossing(data, groups):
    return set(groups[data.rows("train")]) & set(groups[data.rows("test")])


def remembering(data):
    """A model that knows what it would after training on the data."""
    model = ClinicalEnsembles()
    model.prepare_to_learn(data.training_data())
    return model


def load_for_test(model, frame):
    frame.to_csv("other.csv", index=False)
    data = ClinicalTable("other.csv")
    data.load(model.inputs, Purpose.TEST)
    return data


def symptoms(seed, n_rows, n_columns):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({f"sign {n}": random.random(n_rows) < 0.4 for n in range(n_columns)})
    return frame.assign(severe_malaria=random.random(n_rows) < 0.25).astype(int)


@pytest.mark.parametrize("constants", [(), ("age", "weight", "sex", "height")], ids=["none constant", "four constant"])
@pytest.mark.parametrize("style", ["sequence", "lot", "code", "name", "phone"])
def test_the_patient_column_is_found_by_how_it_behaves(style, constants):
    frame, patient = draw_visits(0, style, constants, visits=(1, 6))
    data = load(frame.rename(columns={"who": "Namba ya kadi"}))
    assert names(data) == [*constants, "temperature", "platelets"]
    assert (data.samples["patient"].nunique(), crossing(data, patient)) == (100, set())
    assert "'Namba ya kadi' behaves like a patient's id" in data.notes[0]


def test_a_few_patients_with_many_visits_and_ids_saved_as_decimals():
    frame, patient = draw_visits(0, "name", patients=14, visits=(15, 25))
    for who in (frame["who"], patient + 1.0):
        data = load(frame.assign(who=who))
        assert ("who" in names(data), crossing(data, patient)) == (False, set())


def test_numbers_that_may_be_ids_or_measurements_are_asked_about():
    frame, patient = draw_visits(0, "short lot")
    with pytest.raises(UserError, match="'who' looks like an id and repeats"):
        load(frame)
    for answer in ("patient_column", "drop", "keep"):
        data = load(frame, **{answer: "who"})
        assert (crossing(data, patient), "who" in names(data)) == (set(), answer == "keep")


@pytest.mark.parametrize("constants", [("weight",), ("age", "sex"), ("age", "height", "district")])
def test_patients_are_kept_together_without_an_id(constants):
    frame, patient = draw_visits(1, None, constants, visits=(2, 5))
    data = load(frame)
    assert (names(data), crossing(data, patient)) == ([*constants, "temperature", "platelets"], set())
    assert "no column names them" in data.caveats[0]


@pytest.mark.parametrize("style", ["code", None])
def test_later_visits_are_refused_as_a_test_set_and_new_patients_are_not(style):
    frame, patient = draw_visits(2, style)
    model = remembering(load(frame))
    later = frame.groupby(patient).head(1).assign(temperature=lambda visits: visits["temperature"] + 0.05)
    with pytest.raises(UserError, match="trained or tuned on"):
        load_for_test(model, later)
    new = draw_visits(3, style)[0]
    assert len(load_for_test(model, new[~new["who"].isin(frame["who"])] if style else new).samples) > 280


@pytest.mark.slow
def test_random_labels_of_returning_patients_stop_the_run_or_score_near_chance():
    scores = []
    for seed in range(24):
        try:
            data = load(draw_any_visits(seed)[0])
        except UserError as stop:
            assert "looks like an id" in str(stop)  # noqa: PT017
            continue
        train, test, labels = data.rows("train"), data.rows("test"), data.class_indices()
        forest = ExtraTreesClassifier(20, random_state=0).fit(data.values[train], labels[train])
        scores.append(roc_auc_score(labels[test], forest.predict_proba(data.values[test])[:, 1]))
    assert len(scores) >= 18
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)
    assert max(scores) < 0.75


@pytest.mark.parametrize("style", ["sequence", "lot", "code", "name", "phone"])
def test_an_identifier_that_never_repeats_is_not_learned_from(style):
    frame = draw_table(150, seed=0)
    identifiers = np.random.default_rng(1).permutation(ID_STYLES[style](np.random.default_rng(0), 150))
    assert names(load(frame.assign(kadi=identifiers))) == list(frame.columns[:-1])


def test_no_name_reaches_the_shareable_model():
    frame, patient = draw_visits(4, "name", patients=60)
    frame = frame.assign(patient_id=patient, remark=np.where(patient < 3, "ask " + frame["who"], "none"))
    frame.to_csv("table.csv", index=False)
    giemsa("fit", *TINY_TABLE, "--data.path", "table.csv", "--run_dir", "run")
    shared, stored = checkpoint.public(checkpoint.load(best("run"))), io.BytesIO()
    torch.save(shared, stored)
    assert [name for name in set(frame["who"]) if name.encode() in stored.getvalue()] == []
    columns = {column["name"]: column for column in shared["giemsa"]["model"]["columns"]}
    assert columns["remark"]["levels"] == ["none"]
    low, high = columns["weight"]["bounds"]
    assert low < frame["weight"].min() < frame["weight"].max() < high


@pytest.mark.parametrize("n_columns", [5, 8, 12, 16])
def test_oversampled_rows_stay_together_at_any_width(n_columns):
    frame = symptoms(0, 240, n_columns)
    copied = frame[frame["severe_malaria"] == 1].sample(150, replace=True, random_state=0)
    frame = pd.concat([frame, copied]).sample(frac=1, random_state=0)
    assert crossing(load(frame), frame.index.to_numpy()) == set()


@pytest.mark.parametrize("n_columns", [3, 6, 10, 14])
def test_training_rows_are_refused_in_any_order_and_new_people_are_not(n_columns):
    frame = symptoms(0, 300, n_columns)
    data = load(frame)
    model = remembering(data)
    with pytest.raises(UserError, match="trained or tuned on"):
        load_for_test(model, frame.iloc[data.rows("train")].sample(frac=1, random_state=0))
    for seed in range(1, 5):
        assert len(load_for_test(model, symptoms(seed, 200, n_columns)).samples) == 200


def test_training_rows_among_new_ones_are_refused_after_oversampling():
    frame = symptoms(0, 300, 14)
    oversampled = pd.concat([frame, frame[:100], frame[:100]])
    data = load(oversampled)
    mixed = pd.concat([symptoms(1, 150, 14), oversampled.iloc[data.rows("train")].drop_duplicates()[:80]])
    with pytest.raises(UserError, match="trained or tuned on"):
        load_for_test(remembering(data), mixed)


def test_twins_by_chance_do_not_tie_all_patients_together():
    data = load(symptoms(0, 600, 11).assign(patient_id=np.arange(600) // 8))
    assert len(data.rows("test")) == pytest.approx(180, abs=8)
    assert np.bincount(data.training_folds(5)).max() < 100


def test_a_ready_made_split_may_hold_twins_by_chance_but_not_copies():
    frame = symptoms(0, 300, 12).assign(split=["train"] * 200 + ["test"] * 100)
    assert len(load(frame).rows("test")) == 100
    with pytest.raises(UserError, match="different ready-made splits"):
        load(pd.concat([frame, frame[:60].assign(split="test")]))


def test_a_released_checkpoint_tests_its_own_split_and_refuses_its_rows():
    flags = ("test", "--ckpt_path", best(ROOT / "tests/fixtures/format-1/table"), "--explanations.samples", 0)
    giemsa(*flags, "--run_dir", "own")
    draw_table(60, seed=42)[::-1].to_csv("again.csv", index=False)
    assert "trained or tuned on 42 of" in refusal(*flags, "--data.path", "again.csv")


def assert_untouched(data, features):
    assert (names(data), data.caveats, set(data.samples["patient"])) == (features, [], {""})
    assert np.mean(data.referrals[Reason.OUT_OF_RANGE][data.rows("test")] != "") <= 0.01


def test_measurements_are_not_taken_for_ids_or_codes():
    random, frame = np.random.default_rng(0), draw_table(400, seed=0)
    height, weight = random.normal(160, 12, 400).round(), random.normal(60, 12, 400).round()
    frame = frame.assign(
        a=random.lognormal(8, 2, 400).round().astype(int) * (random.random(400) < 0.6),
        b=random.normal(3200, 500, 400).astype(int),
        c=random.normal(250_000, 60_000, 400).astype(int),
        d=np.minimum(random.normal(95, 3, 400).round(), 99),
        e=pd.cut(frame["age"], [0, 5, 14, 49, 99], labels=["<5", "5-14", "15-49", ">49"]),
        f=(3 * frame["haemoglobin"]).round(),
        g=height,
        h=weight,
        i=(weight / height**2 * 10_000).round(1),
    )
    assert_untouched(load(frame), [name for name in frame if name != "severe_malaria"])
    cancer = load_breast_cancer(as_frame=True).frame
    assert_untouched(load(cancer, target="target"), list(cancer.columns[:-1]))


@pytest.mark.parametrize("pair", itertools.combinations(range(3), 2))
def test_real_blood_counts_pass_every_guard(real_data, pair):
    frame = pd.read_csv(real_data / "ghana/blood_counts.csv", dtype=str, keep_default_na=False)
    classes = frame["Clinical_Diagnosis"].unique()[list(pair)]
    features = list(frame.columns[-17:])
    frame = frame[frame["Clinical_Diagnosis"].isin(classes)][["SampleID", "Clinical_Diagnosis", *features]]
    assert_untouched(load(frame, target="Clinical_Diagnosis", positive_class=classes[0]), features)
