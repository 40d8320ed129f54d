"""A target of several classes, and the user's choice of classes and columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.datamodules.tables.target import chosen_classes
from giemsa.errors import UserError
from giemsa.runs.privacy import without_private
from tests.helpers import TINY_TABLE, best, giemsa, loaded_table, predictions, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def clinic():
    table = draw_table(240, seed=6)
    others = np.where(table.index % 2, "Uncomplicated", "Negative")
    return table.assign(diagnosis=np.where(table.pop("severe_malaria") == 1, "Severe", others))


def loaded(table, **settings):
    table.to_csv("clinic.csv", index=False)
    return loaded_table("clinic.csv", target="diagnosis", **settings)


def test_each_spelling_of_a_class_is_that_class(clinic):
    written = clinic["diagnosis"].mask(clinic.index % 5 == 0, clinic["diagnosis"].str.upper())
    data = loaded(clinic.assign(diagnosis=written.replace("NEGATIVE", "neg")))
    assert data.classes == ["Negative", "Severe", "Uncomplicated"]
    assert data.samples["label"].tolist() == clinic["diagnosis"].tolist()


@pytest.mark.parametrize(
    ("slip", "rows", "settings", "message"),
    [
        ("Sever", 2, {}, "does not look like a class"),
        ("Unknown", 30, {}, "does not look like a class"),
        ("Uncomplicatd", 15, {}, "misspelling of 'Uncomplicated'"),
        ("Sever", 2, {"classes": ["Severe", "Negative"]}, "misspelling of 'Severe'"),
        ("", 1, {"classes": ["Severe", "Negative"]}, "the target is missing"),
    ],
)
def test_a_slip_neither_becomes_a_class_nor_loses_its_row(clinic, slip, rows, settings, message):
    clinic.loc[: rows - 1, "diagnosis"] = slip
    with pytest.raises(UserError, match=f"Row 2.*{message}"):
        loaded(clinic, **settings)


def test_kept_classes_keep_their_row_numbers(clinic):
    samples = loaded(clinic, classes=["Negative", "Severe"], positive_class="Severe").samples
    kept = clinic["diagnosis"][clinic["diagnosis"] != "Uncomplicated"]
    assert dict(zip(samples["id"].astype(int) - 1, samples["label"], strict=True)) == kept.to_dict()


def test_merged_classes_and_chosen_columns_hold_for_later_commands(clinic):
    clinic[:160].to_csv("clinic.csv", index=False)
    clinic[160:].assign(diagnosis=["Typhoid", *clinic["diagnosis"][161:]]).to_csv("other.csv", index=False)
    flags = (
        "--data.classes",
        "{yes: [severe, uncomplicated], no: negative}",
        "--data.features",
        "[age, temperature..convulsions]",
    )
    said = giemsa(
        "fit", *TINY_TABLE, "--data.path", "clinic.csv", "--data.target", "diagnosis", *flags, "--run_dir", "run"
    )
    assert "from 4 columns: age, temperature, haemoglobin, convulsions." in said
    giemsa("test", "--ckpt_path", best("run"), "--data.path", "other.csv", "--run_dir", "other")
    assert (
        predictions("other")["label"].tolist() == np.where(clinic["diagnosis"][161:] == "Negative", "0", "1").tolist()
    )
    assert any("Typhoid" in caveat for caveat in read_json("other", "summary.json")["caveats"])
    giemsa("predict", "--ckpt_path", best("run"), "--data.path", "other.csv", "--run_dir", "new")
    assert len(predictions("new")) == 80
    assert "fixes this setting" in refusal("test", "--ckpt_path", best("run"), "--data.features", "[age]")


@pytest.mark.parametrize("settings", [{"features": ["temperature", "vomiting"]}, {"drop": ["age", "haemoglobin"]}])
def test_visits_and_copies_show_in_columns_that_are_not_learned_from(clinic, settings):
    random = np.random.default_rng(0)
    visits = pd.concat([clinic] * 3, ignore_index=True)
    visits = visits.assign(temperature=random.normal(38, 1, 720).round(1), vomiting=random.choice(["yes", "no"], 720))
    for table, times in ((visits, 3), (pd.concat([clinic] * 2).assign(temperature=38), 2)):
        split = loaded(table, **settings).samples["split"].to_numpy().reshape(times, -1)
        assert (split == split[0]).all()


def test_people_who_agree_in_the_chosen_columns_alone_are_no_copies(clinic):
    samples = loaded(clinic, features=["age", "sex", "vomiting"], hold_out="district=Town").samples
    assert set(samples["split"]) == {"train", "test"}


def test_labels_that_may_be_merged_already_are_not_merged_again():
    choice = {1: [2], 0: [0, 1]}
    assert chosen_classes(pd.Series([*"012"], dtype=object), choice, fitting=False).tolist() == [*"001"]
    with pytest.raises(UserError, match="merged already"):
        chosen_classes(pd.Series([*"011"], dtype=object), choice, fitting=False)


def test_neither_a_name_nor_one_patients_value_is_kept_for_sharing(clinic):
    settings = {"data": {"init_args": {"missing": {"ward": [999, "unknown", "Ama Owusu"]}, "drop": ["seen_by_Mensah"]}}}
    assert without_private(settings) == {"data": {"init_args": {"missing": {"ward": [999, "unknown"]}}}}
    clinic.loc[7, "lactate"] = 4.321
    assert "lactate" not in [column.name for column in loaded(clinic).columns]


def test_training_rows_are_recognised_by_columns_that_were_not_learned_from(clinic):
    for name, rows in (("clinic", clinic[:160]), ("old", clinic[20:100]), ("new", clinic[160:])):
        rows.to_csv(f"{name}.csv", index=False)
    clinic[20:100].drop(columns="age").to_csv("narrow.csv", index=False)
    flags = ("fit", *TINY_TABLE, "--data.path", "clinic.csv", "--data.target", "diagnosis")
    flags += ("--data.features", "[sex, convulsions]", "--data.classes")
    giemsa(*flags, "{yes: [severe, uncomplicated], no: negative}", "--run_dir", "run")
    test = ("test", "--ckpt_path", best("run"), "--data.path")
    assert "trained or tuned on" in refusal(*test, "old.csv")
    assert "without that being noticed" not in giemsa(*test, "new.csv")
    assert "without that being noticed" in giemsa(*test, "narrow.csv")

    giemsa(*flags, "{yes: severe, no: negative}", "--run_dir", "other")
    assert "labelled “Uncomplicated”, were excluded" in Path("other/methods.txt").read_text()
    assert "same question" in refusal("predict", "--ckpt_path", best("run"), best("other"), "--data.path", "new.csv")


def test_a_column_that_gives_one_class_away_is_refused(clinic):
    with pytest.raises(UserError, match="'artesunate' gives the target"):
        loaded(clinic.assign(artesunate=clinic["diagnosis"] == "Severe"))


def test_a_column_that_is_not_chosen_still_keeps_a_patient_together(clinic):
    visits = pd.concat([clinic, clinic.assign(temperature=clinic["temperature"] + 0.3)], ignore_index=True)
    visits["folder"] = [f"KH{row % 240:04}" for row in visits.index]
    samples = loaded(visits, features=["temperature", "vomiting"]).samples
    assert samples.groupby(visits["folder"])["split"].nunique().max() == 1
    with pytest.raises(UserError, match="names folder, which would not be learned from"):
        loaded(visits, features=["temperature", "folder"])
