"""Extra columns, subgroups, and testing on a site or a period."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from giemsa.datamodules.conditions import Condition
from giemsa.datamodules.sites import held_out_splits, site_fold
from giemsa.datamodules.subgroups import subgroups_of
from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.errors import UserError
from giemsa.report.subgroups import find_weak_subgroups
from tests.drawn_laboratory import loaded_fields
from tests.helpers import TINY_TABLE, best, giemsa, loaded_images, loaded_table, predictions, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")
DAYS = pd.Series(pd.date_range("2020-01-01", "2022-12-31", periods=300)).dt.normalize()


@pytest.fixture
def clinic():
    table = draw_table(300, seed=5)
    return table.assign(record=[f"R{row:04}" for row in table.index], seen=DAYS.dt.strftime("%d/%m/%Y"))


def saved(table, name="clinic.csv"):
    table.to_csv(name, index=False)
    return name


def subgroups_in(run):
    return pd.read_csv(Path(run, "tables", "subgroups.csv"), dtype={"subgroup": str}).set_index(["column", "subgroup"])


@pytest.mark.slow
def test_a_held_out_site_is_tested_and_its_subgroups_are_measured(clinic):
    # Among boys in Town the labels are reversed.
    boys = (clinic["district"] == "Town") & (clinic["sex"] == "Male")
    clinic.loc[boys, "severe_malaria"] = 1 - clinic["severe_malaria"]
    written = clinic.assign(district=clinic["district"].mask(clinic.index % 7 == 0, clinic["district"].str.upper()))
    written = written.assign(sex=clinic["sex"].mask(clinic.index % 5 == 0, clinic["sex"].str[0]), reason="=1+1")
    flags = ("--data.hold_out", "District=town", "--data.subgroups", "[sex, age<18]", "--data.drop", "reason")
    giemsa("fit", *TINY_TABLE, "--data.path", saved(written), *flags, "--run_dir", "run")

    calls = predictions("run")
    rows = clinic.iloc[calls["id"].astype(int) - 1].reset_index(drop=True)
    assert ((calls["split"] == "test") == (rows["district"] == "Town")).all()
    assert len(calls) == len(clinic)
    assert calls[["record", "seen"]].equals(rows[["record", "seen"]].astype(calls["record"].dtype))
    assert set(calls["reason (data)"]) == {"'=1+1"}
    assert "district" not in best("run").read_bytes().decode("latin-1").replace("District=town", "")
    assert read_json("run", "summary.json")["held_out"] == "district is town"

    measured, is_test = subgroups_in("run"), calls["split"] == "test"
    groups = {("sex", sex): rows["sex"] == sex for sex in ("Female", "Male")}
    groups |= {("age is below 18", "yes"): rows["age"] < 18, ("age is below 18", "no"): rows["age"] >= 18}
    assert set(measured.index) == set(groups)
    for name, members in groups.items():
        auc = roc_auc_score(rows["severe_malaria"][is_test & members], calls["probability"][is_test & members])
        figures = measured.loc[name]
        assert (figures["n"], figures["roc_auc"]) == ((is_test & members).sum(), pytest.approx(auc))
        assert figures["roc_auc_low"] < auc < figures["roc_auc_high"]
    report = Path("run/report.html").read_text()
    assert "worse in the subgroup “sex: Male”" in report
    assert "sex: Female”" not in report

    giemsa("test", "--ckpt_path", best("run"), "--data.subgroups", "seen", "--run_dir", "again")
    assert read_json("again", "metrics.json")["test"] == read_json("run", "metrics.json")["test"]
    assert subgroups_in("again")["n"].to_dict() == {
        ("year of seen", str(year)): n for year, n in DAYS[clinic["district"] == "Town"].dt.year.value_counts().items()
    }
    assert "fixes this setting" in refusal("test", "--ckpt_path", best("run"), "--data.hold_out", "district=North")


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y-%m-%d 23:59:00", "%Y%m%d", "%y-%m-%d", None]
)
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (">=2022-03-04", DAYS >= "2022-03-04"),
        (">2021", DAYS >= "2022-01-01"),
        ("<=2020-06", DAYS < "2020-07-01"),
        ("=2020,2022", DAYS.dt.year != 2021),
    ],
)
def test_every_spelling_of_a_date_divides_alike(spelling, condition, expected):
    cells = DAYS.dt.strftime(spelling) if spelling else (DAYS - pd.Timestamp("1899-12-30")).dt.days.astype(str)
    assert Condition.parse(f"date{condition}").holds(cells.astype(object).rename("date"), None).tolist() == [*expected]


@pytest.mark.parametrize(
    ("cells", "condition", "message"),
    [
        (["01/02/2021", "03/08/2021"], "x>=2021-06", "whether the day, the month"),
        (["13/02/2021", "02/13/2021"], "x>=2021-06", "day first in some"),
        (["2021-01-05"] * 9 + ["2021"], "x>=2021-06", "'2021', where a date"),
        (["2021-01-05"], "x>=01/06/2021", "as a year, a month or a day"),
        (["Accra", "Ho"], "x=Accra,Kumasi", "never holds 'Kumasi'"),
        (["4", "many"], "x>3", "'many', where a number"),
    ],
)
def test_what_cannot_be_divided_is_refused(cells, condition, message):
    with pytest.raises(UserError, match=message):
        Condition.parse(condition).holds(pd.Series(cells, name="x", dtype=object), None)


def test_the_earlier_visits_of_a_tested_patient_are_not_trained_on(clinic):
    clinic["patient"] = [f"P{row if row < 280 else row - 280}" for row in clinic.index]
    clinic.loc[100, "seen"] = ""
    data = loaded_table(saved(clinic.drop(columns="record")), hold_out="seen>=2022")
    expected = np.select(
        [(clinic.index < 20) | (clinic.index == 100), DAYS.dt.year == 2022], ["unused", "test"], "train"
    )
    assert data.samples["split"].tolist() == expected.tolist()
    assert any("20 other rows are of tested patients" in caveat for caveat in data.caveats)


@given(st.integers(0, 10_000), st.sampled_from([None, 2, 3]))
def test_folds_by_site_test_each_sample_once_and_share_no_patient(seed, folds):
    random = np.random.default_rng(seed)
    patients = random.integers(60, size=120)
    sites = np.where(random.random(120) < 0.05, random.integers(5, size=120), patients % 5)
    samples = pd.DataFrame({"id": range(120), "patient": patients, "label": random.integers(2, size=120), "copies": ""})
    samples, extras, tested = samples.astype(str), pd.DataFrame({"site": sites.astype(str)}, dtype=object), 0
    for fold in range(folds or 5):
        split, _ = held_out_splits(samples, site_fold(extras, "Site", samples["label"], folds, fold, seed), "row")
        for column in (patients, sites):
            assert set(column[split == "test"]).isdisjoint(column[split == "train"])
        tested += split == "test"
    assert (tested == 1).all()


def test_a_code_for_a_missing_value_is_on_neither_side(clinic):
    path = saved(clinic.assign(age=clinic["age"].mask(clinic.index % 10 == 0, 999)))
    with pytest.raises(UserError, match="999 in 'age'"):
        loaded_table(path, hold_out="age>=60")
    assert loaded_table(path, hold_out="age>=60", missing=999).samples["split"].eq("unused").sum() == 30


def test_a_class_of_the_held_out_site_alone_cannot_be_learned(clinic):
    clinic["site"] = np.where(clinic["severe_malaria"] == 1, "Navrongo", "Accra")
    with pytest.raises(UserError, match="no '1' is left to learn from"):
        loaded_table(saved(clinic), hold_out="site=Navrongo")


@pytest.mark.parametrize(("column", "is_named"), [("Study site", True), ("seen", True), ("microscopy", False)])
def test_a_site_or_period_that_nearly_decides_the_label_is_named(clinic, column, is_named):
    assert loaded_table(saved(clinic)).caveats == []
    tells = (clinic["severe_malaria"] == 1) ^ (clinic.index % 25 == 0)
    clinic[column] = np.where(tells, "2004-01-15", "2016-02-20") if column == "seen" else np.where(tells, "A", "B")
    caveats = loaded_table(saved(clinic), drop=[column]).caveats
    assert [f"'{column}' tells “1” from the rest" in caveat for caveat in caveats] == [True] * is_named


@pytest.mark.slow
def test_a_model_of_confounded_data_says_so_when_it_predicts(clinic, tiny_table_run):
    path = saved(clinic.assign(hospital=np.where(clinic["severe_malaria"] == 1, "Navrongo", "Accra")))
    said = giemsa("fit", *TINY_TABLE, "--data.path", path, "--data.drop", "hospital", "--run_dir", "run")
    assert "commonest in Navrongo" in said
    for run, is_warned in (("run", True), (tiny_table_run, False)):
        said = giemsa("predict", "--ckpt_path", best(run), "--data.path", path)
        assert ("nearly decided the label" in said) == is_warned


def test_a_subgroup_that_lacks_one_of_three_classes_is_judged_by_accuracy_alone():
    poor, overall = {"value": 0.6, "low": 0.5, "high": 0.7}, {"value": 0.9}
    counts = {"n": 90, "labelled a": 50, "labelled b": 40, "labelled c": 0}
    group = {"column": "site", "value": "Ho", "counts": counts, "estimates": {"specificity": poor}}
    assert find_weak_subgroups([group], ["specificity"], {"specificity": overall}) == []
    counts["labelled c"] = 5
    assert len(find_weak_subgroups([group], ["specificity"], {"specificity": overall})) == 1


def test_a_measurement_is_cut_into_quarters():
    extras = pd.DataFrame({"age": [*map(str, range(1, 41)), "NA"]}, dtype=object)
    counts = subgroups_of(extras, ["age"], None)["quarter of age"].value_counts().to_dict()
    assert counts == {"1 to 10": 10, "11 to 20": 10, "21 to 30": 10, "31 to 40": 10, "(missing)": 1}


def test_the_columns_of_a_manifest_hold_out_cells_and_reach_their_predictions(cells, tiny_run):
    manifest = pd.read_csv(cells / "manifest.csv")
    manifest["Site"] = np.array(["Accra", "Ho", "Wa"])[pd.factorize(manifest["patient"])[0] % 3]
    path = saved(manifest.assign(path=[cells / name for name in manifest["path"]]))
    site_of = manifest.groupby("patient")["Site"].first()
    samples = loaded_images(path, hold_out="site=Ho").samples
    assert ((samples["patient"].map(site_of) == "Ho") == (samples["split"] == "test")).all()
    assert set(samples["split"]) == {"train", "val", "test"}
    assert samples.groupby("patient")["split"].nunique().max() == 1

    flags = ("--data.path", path, "--data.own_split", "true", "--data.subgroups", "[site]", "--explanations.samples", 0)
    giemsa("test", "--ckpt_path", best(tiny_run), *flags, "--run_dir", "out")
    calls = predictions("out")
    assert calls["Site"].tolist() == calls["patient"].map(site_of).tolist()
    right = (calls["label"] == calls["prediction"]).groupby(calls["Site"]).mean()
    assert subgroups_in("out").loc["Site", "accuracy"].to_dict() == pytest.approx(right.to_dict())


def test_whole_fields_hold_out_a_source_or_a_site(laboratory, cells):
    north = Path(shutil.copytree(laboratory, "north"))
    fields = pd.read_csv(north / "fields.csv")
    saved(fields.assign(scope=np.where(fields["patient"] < "N2", "old", "new")), north / "fields.csv")
    also = [str(cells / "manifest.csv")]
    samples = loaded_fields(north, also=also, hold_out="scope=old").samples
    assert set(samples["patient"][samples["split"] == "test"]) == {"N0", "N1"}
    assert set(samples["split"][samples["source"] != "north"]) == {"train", "val"}
    samples = loaded_fields(north, also=also, hold_out="source=north").samples
    assert ((samples["source"] == "north") == (samples["split"] == "test")).all()


@pytest.mark.slow
def test_whole_fields_are_measured_by_subgroup(fields_run):
    flags = ("--data.subgroups", "[source]", "--explanations.samples", 0)
    giemsa("test", "--ckpt_path", best(fields_run), *flags, "--run_dir", "out")
    calls = predictions("out").query("in_metrics and source == 'north' and label == 'uninfected'")
    measured = subgroups_in("out").loc[("source", "north")]
    assert measured["labelled uninfected"] == len(calls)
    assert measured["false_alarms"] == pytest.approx(1000 * calls["prediction"].eq("infected").mean())
