"""A patient is one patient however the table writes them, and a later table cannot pass them off as new."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE

from giemsa.datamodules import ClinicalTable
from giemsa.datamodules.tables import readings
from giemsa.datamodules.values import values_of
from giemsa.errors import UserError
from giemsa.evaluation.predictions import Reason
from giemsa.inputs import Purpose
from tests.test_table_leaks import crossing, load, load_for_test, names, remembering
from tests.visits import ID_STYLES, draw_visits

MEASURED = ["age", "weight", "temperature", "platelets"]


def one_visit_each(seed, style=None, patients=150):
    return draw_visits(seed, style, patients=patients, visits=(1, 1))[0]


def visit_numbers(patient):
    return pd.Series(patient).groupby(patient).cumcount()


def predicted(model, frame):
    frame.to_csv("new.csv", index=False)
    data = ClinicalTable("new.csv")
    data.load(model.inputs, Purpose.PREDICT)
    return data


@pytest.mark.parametrize("style", ["lot", "code", "name"])
def test_ids_that_never_repeated_in_training_are_remembered(style):
    first, later = one_visit_each(0, style), one_visit_each(1, style)
    data = load(first)
    model = remembering(data)
    with pytest.raises(UserError, match=f"on {len(data.rows('train'))} of the patients in column 'card'"):
        load_for_test(model, later.assign(who=first["who"]).rename(columns={"who": "card"}))
    assert load_for_test(model, later[~later["who"].isin(first["who"])]).caveats == []


def test_a_namesake_or_a_lost_prefix_is_a_caveat():
    first, later = one_visit_each(0, "name"), one_visit_each(1, "name")
    data = load(first.assign(card=[f"KH{number + 500}" for number in range(150)]))
    later.loc[0, "who"] = first["who"][data.rows("train")[0]]
    caveats = load_for_test(remembering(data), later.assign(card=np.arange(150) + 500)).caveats
    assert [caveat.split(" (")[0] for caveat in caveats] == ["1 values of column 'who'", "105 values of column 'card'"]


@pytest.mark.parametrize("written", ["KH{:03}-D{}", "KH{:03}v{}", "V{1}/{0:04}"])
def test_the_ids_of_visits_give_the_patient(written):
    frame, patient = draw_visits(0, None, constants=())
    data = load(frame.assign(sample=list(map(written.format, patient, visit_numbers(patient)))))
    assert (data.samples["patient"].nunique(), crossing(data, patient)) == (100, set())
    later = one_visit_each(1, patients=100).assign(sample=[written.format(number, 9) for number in range(100)])
    with pytest.raises(UserError, match="trained or tuned on 70 of the patients"):
        load_for_test(remembering(data), later)


def test_a_name_in_another_order_is_the_same_patient_and_a_misspelled_one_stays_with_them():
    frame, patient = draw_visits(0, "name")
    last = visit_numbers(patient) == 2
    data = load(frame.assign(who=frame["who"].mask(last, frame["who"].str.split().str[::-1].str.join(", "))))
    assert (data.samples["patient"].nunique(), crossing(data, patient)) == (100, set())
    data = load(frame.assign(who=frame["who"].mask(last, frame["who"].str[:-1])))
    assert crossing(data, patient) == set()


@pytest.mark.parametrize("placeholder", ["Unknown", "hajulikani", "0"])
def test_a_placeholder_names_no_patient(placeholder):
    frame = draw_visits(0, "code")[0].rename(columns={"who": "patient_id"})
    frame.loc[::5, "patient_id"] = placeholder
    with pytest.raises(UserError, match=f"names no patient in row 2, 7, .* where it holds '{placeholder}'"):
        load(frame)


def test_patients_are_counted_by_the_column_that_gathers_their_visits():
    frame, _ = draw_visits(0, "code")
    data = load(frame.assign(patient_id=[f"S{row}" for row in range(300)]))
    own = ClinicalTable("table.csv", own_split=True, target="severe_malaria")
    own.load(remembering(data).inputs, Purpose.TEST)
    assert data.counts()["patients"].tolist() == own.counts()["patients"].tolist() == [70, 30]


def test_a_shared_given_name_or_surname_is_no_patient():
    frame, random = one_visit_each(0, patients=300), np.random.default_rng(5)
    words, given = np.array([name.split() for name in ID_STYLES["name"](random, 16)]), random.integers(16, size=300)
    frame = frame.assign(sex=np.where(given % 2, "F", "M"), first_name=words[given, 0])
    data = load(frame.assign(surname=random.choice(words[:, 1], 300)))
    assert (names(data), set(data.samples["patient"])) == ([*MEASURED, "sex"], {""})
    with pytest.raises(UserError, match="'first_name' looks like an id"):
        load(frame)


def test_names_in_remarks_and_in_one_hot_headers_are_not_stored():
    frame, patient = draw_visits(0, "name", visits=(4, 4))
    data = load(pd.get_dummies(frame, columns=["who"], dtype=int))
    assert (names(data), crossing(data, patient)) == (MEASURED, set())
    returning = frame[patient < 4]
    frame = pd.concat([returning.assign(remark=returning["who"] + " again"), one_visit_each(1).assign(remark="none")])
    data = load(frame.drop(columns="who").assign(seen=np.resize(["Ama Owusu", "Kofi Eze"], len(frame))))
    assert data.columns[-2].levels == ["none"]
    assert "The texts of seen are stored in the shareable model" in " ".join(data.notes)
    assert " again" not in " ".join(data.notes + data.caveats)


def test_no_column_is_parsed_twice_beside_a_dropped_one(monkeypatch):
    parsed = []
    monkeypatch.setattr(
        readings, "values_of", lambda column, *rest: parsed.append(column.name) or values_of(column, *rest)
    )
    model = remembering(load(one_visit_each(0), drop="weight"))
    load_for_test(model, one_visit_each(1))
    assert parsed == ["age", "temperature", "platelets", "weight"] * 2


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.assign(platelets=""),
        lambda frame: frame.round(0),
        lambda frame: frame.assign(temperature=frame["temperature"] + 0.1),
    ],
    ids=["emptied", "rounded", "shifted"],
)
def test_altered_training_rows_are_refused(change):
    frame = one_visit_each(0)
    model = remembering(load(frame))
    with pytest.raises(UserError, match="trained or tuned on 105 of these rows"):
        load_for_test(model, change(frame))
    assert len(load_for_test(model, change(one_visit_each(1))).samples) == 150


def test_altered_rows_that_cannot_all_be_listed_are_not_to_be_removed():
    frame = one_visit_each(0, patients=600)
    with pytest.raises(UserError, match=r"at least 30\d of these rows"):
        load_for_test(remembering(load(frame)), frame.assign(weight=frame["weight"] + 0.1))


@pytest.mark.parametrize("decimals", [1, 12])
def test_a_table_that_was_balanced_with_smote_is_refused(decimals):
    frame = draw_visits(0, None, ("age", "weight", "height"), 300, (1, 1))[0]
    values, labels = frame.drop(columns="severe_malaria").astype(float), (frame.index < 60).astype(int)
    balanced, more_labels = SMOTE(random_state=0).fit_resample(values, labels)
    with pytest.raises(UserError, match="class '1' lie on a line between two others"):
        load(balanced.round(decimals).assign(severe_malaria=more_labels))
    following = values.assign(weight=values["age"] * 3, height=values["temperature"] * 2).drop(columns="platelets")
    assert len(load(following.assign(severe_malaria=labels)).samples) == 300


def test_an_emptied_column_and_an_unseen_unit_are_named():
    frame, later = one_visit_each(0), one_visit_each(1)
    model = remembering(load(frame.assign(platelets=frame["platelets"].mask(frame.index % 5 == 0))))
    data = predicted(model, later.assign(age=later["age"].mask(later.index == 1), platelets=""))
    assert data.referrals[Reason.INCOMPLETE][:3].tolist() == ["platelets", "age; platelets", "platelets"]
    assert "'platelets' is empty in every row" in data.caveats[1]
    as_usual = predicted(model, later.assign(platelets=later["platelets"].mask(later.index < 30)))
    assert not any(as_usual.referrals[Reason.INCOMPLETE])
    converted = predicted(model, later.assign(weight=(later["weight"] * 0.6).map("{:.1f} u".format)))
    assert set(converted.referrals[Reason.UNSEEN_UNIT]) == {"weight: u"}
    named = predicted(model, later.assign(weight=later["weight"].map("{} kg".format)))
    assert not any(named.referrals[Reason.UNSEEN_UNIT])


def test_pressures_durations_and_a_few_very_low_counts_are_learned_from():
    frame, random = one_visit_each(0), np.random.default_rng(3)
    high, low = random.integers(100, 150, 150), random.integers(55, 90, 150)
    frame = frame.assign(BP=list(map("{}/{}".format, high, low)), days_since_onset_date=random.integers(0, 9, 150))
    frame["platelets"] = [18, 22, 25, *random.integers(90, 380, 147)]
    data = load(frame)
    assert names(data) == [*MEASURED, "BP systolic", "BP diastolic", "days_since_onset_date"]
    assert predicted(remembering(data), frame[:1]).values[0, 4:6].tolist() == [high[0], low[0]]


def test_a_code_among_yes_and_no_is_asked_about():
    frame = one_visit_each(0).assign(fever=np.resize(["yes", "no", "no", "9"], 150))
    with pytest.raises(UserError, match=r"--data.missing '\{fever: \[9\]\}'"):
        load(frame)
    assert load(frame, missing={"fever": [9]}).columns[-1].kind == "binary"


def test_an_earlier_split_goes_by_row_numbers_only_if_the_rows_have_not_moved():
    frame = one_visit_each(0)
    earlier = load(frame).samples
    earlier.to_csv("splits.csv", index=False)
    converted = frame.assign(platelets=frame["platelets"] * 1000)
    assert load(converted, splits="splits.csv", split_seed=1).samples["split"].equals(earlier["split"])
    with pytest.raises(UserError, match="do not show that the rows are in the same order"):
        load(converted.sort_values("age"), splits="splits.csv")
