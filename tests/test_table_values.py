"""Units, codes, ranges and labels are read as they were meant, or refused by name."""

import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from giemsa.datamodules import CellImages, ClinicalTable
from giemsa.datamodules.sheets import read_sheet
from giemsa.datamodules.tables.synthetic import draw_table
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.lightning_modules import ClinicalEnsembles, ImageClassifier
from tests.helpers import ROOT, TINY_TABLE, best, giemsa, loaded_table, predictions, refusal

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return draw_table(200, seed=0).assign(hct=random.normal(34, 6, 200).round().astype(int))


def load(frame, **settings):
    frame.to_csv("table.csv", index=False)
    return loaded_table("table.csv", **settings)


@pytest.mark.parametrize("written", ["{} C", "{}°C", "{} g/dL", "{}%", "{} x10^9/L", "{} /µL", "{} years"])
def test_a_number_with_a_unit_is_a_number(frame, written):
    assert load(frame.assign(hct=frame["hct"].map(written.format))).values[:, -1].tolist() == frame["hct"].tolist()


def test_a_value_below_a_limit_counts_as_the_limit(frame):
    data = load(frame.assign(hct=frame["hct"].astype(str).mask(frame["hct"] < 38, "<38")))
    assert data.values[:, -1].tolist() == frame["hct"].clip(lower=38).tolist()


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("{} C".format, "{} F".format),
        (str, "{} months".format),
        ("{}%".format, lambda hct: hct / 100),
        (float, lambda hct: hct / 100),
    ],
    ids=["two units", "an exception", "percent and fraction", "bare numbers"],
)
def test_mixed_units_are_refused(frame, usual, other):
    cells = [(other if row % 4 == 3 else usual)(hct) for row, hct in enumerate(frame["hct"])]
    with pytest.raises(UserError, match=r"'hct' (mixes|seems to mix) units"):
        load(frame.assign(hct=cells))


def test_another_unit_than_the_models_is_refused(frame):
    model = ClinicalEnsembles()
    model.columns = load(frame.assign(hct=frame["hct"].map("{} g/dL".format))).columns
    frame.assign(hct=frame["hct"].map("{} g/L".format)).to_csv("new.csv", index=False)
    with pytest.raises(UserError, match="learned this column in 'g/dl'"):
        ClinicalTable("new.csv").load(model.inputs, Purpose.PREDICT)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.29, "0%", "29%"),
        (0.3456, "0.0%;[Red]-0.0%", "34.56%"),
        (1, "#,##0.00 %", "100%"),
        (29, '0"%"', "29 %"),
        (29, "0\\%", "29 %"),
        (38.55, '0.0" °C"', "38.55 °C"),
        (7, "000", "007"),
        (1250.5, '_(* #,##0_);_(* "-"_)', "1250.5"),
        (12500, '0.0,"K"', "12500"),
    ],
)
def test_excels_number_formats(value, number_format, text):
    workbook = openpyxl.Workbook()
    workbook.active.append(["a", "b"])
    workbook.active.append([value, 1])
    workbook.active["A2"].number_format = number_format
    workbook.save("table.xlsx")
    assert read_sheet(Path("table.xlsx"))["a"].tolist() == [text]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Patient,Findings,,,Outcome\nage,hb,temp,fever,ill", "age hb temp fever ill"),
        ("Patient,Findings,Findings,Findings,Outcome\nage,hb,temp,fever,ill", "age hb temp fever ill"),
        ("age,Findings,,,ill\n,hb,temp,fever,", "age hb temp fever ill"),
        ("age,Findings,,,\n,hb,temp,fever,ill", "age hb temp fever ill"),
        ("Before,,After,,Outcome\nhb,temp,hb,temp,ill", "Before_hb Before_temp After_hb After_temp ill"),
    ],
)
def test_a_row_of_groups_above_the_header(header, names):
    Path("table.csv").write_text(header + "\n" + "".join(f"{age},9.5,38,1,0\n" for age in range(20, 26)))
    sheet = read_sheet(Path("table.csv"))
    assert ([name.replace(" ", "_") for name in sheet], len(sheet)) == (names.split(), 6)


def test_plus_and_minus_and_spss_nulls(frame):
    signs = frame.replace({"severe_malaria": {1: "+", 0: "-"}, "headache": {"yes": "+", "no": "-"}})
    data, clean = load(signs.astype({"temperature": object}).fillna("#NULL!")), load(frame)
    assert np.array_equal(data.values, clean.values, equal_nan=True)
    assert data.samples.equals(clean.samples)
    with pytest.raises(UserError, match="the target is missing"):
        load(frame.replace({"severe_malaria": {0: "-"}}))


@pytest.mark.parametrize(
    ("column", "code", "rows"),
    [
        ("hct", 999, 1),
        ("hct", -1, 8),
        ("hct", 555, 8),
        ("age", 99, 15),
        ("temperature", -99, 20),
        ("temperature", 0, 8),
        ("temperature", 99.9, 8),
        ("count", 9999, 12),
        ("answer", 9, 12),
    ],
)
def test_a_likely_code_for_missing_stops_the_run_until_it_is_explained(frame, column, code, rows):
    random = np.random.default_rng(0)
    frame = frame.assign(count=random.lognormal(9, 2, 200).astype(int), answer=random.integers(1, 3, 200))
    emptied = load(frame.assign(**{column: frame[column].mask(frame.index < rows)}))
    frame.loc[: rows - 1, column] = code
    with pytest.raises(UserError, match=f"codes for “missing”: {code} in '{column}'\\."):
        load(frame)
    assert np.array_equal(load(frame, missing={column: [code]}).values, emptied.values, equal_nan=True)
    assert code in load(frame, missing={column: []}).values[0]


def test_the_suggested_codes_work_and_check_shows_each_column(frame):
    frame.loc[:19, "hct"] = 999
    frame.rename(columns={"hct": "child's hct, %"}).to_csv("table.csv", index=False)
    flags = ("check", *TINY_TABLE, "--data.path", "table.csv")
    suggested = shlex.split(refusal(*flags).split("If they are, give ")[1].split(". If they are real")[0])
    for answer in (suggested, ("--data.missing", "[999, unknown]"), ("--data.missing", 999)):
        lines = [" ".join(line.split()) for line in giemsa(*flags, *answer).splitlines()]
        assert f"child's hct, % number 10% {frame['hct'][20:].min()} to {frame['hct'][20:].max()}" in lines
        assert "district category 0% North, River, Town" in lines


def test_values_far_outside_the_training_range_are_named_and_referred(frame):
    frame = frame.assign(sex=frame["sex"].map({"Male": 1, "Female": 2}))
    frame.to_csv("table.csv", index=False)
    giemsa("fit", *TINY_TABLE, "--data.path", "table.csv", "--run_dir", "run")
    changes = [("hct", 999), ("hct", 0.33), ("temperature", -99), ("temperature", 98.6), ("sex", 0), ("hct", 56)]
    pd.concat([frame[:1].assign(**{name: value}) for name, value in changes]).to_csv("new.csv", index=False)
    flags = ("predict", "--ckpt_path", best("run"), "--data.path", "new.csv", "--run_dir")
    assert "'temperature' holds -99, 98.6 (row 4, 5)" in giemsa(*flags, "out")
    reasons = predictions("out")["reason"].str.extract(r"far outside the training range \((.*)\)")[0].fillna("")
    assert reasons.tolist() == [f"{name}: {value}" for name, value in changes[:-1]] + [""]
    assert predictions("out")["refer"][:-1].all()

    frame.assign(sex=frame["sex"] - 1).to_csv("new.csv", index=False)
    assert "coded differently" in giemsa(*flags, "recoded")
    assert predictions("recoded")["refer"].all()


def test_a_released_checkpoint_refers_by_the_rows_that_it_stored():
    released = ROOT / "tests/fixtures/format-1"
    pd.read_csv(released / "rows.csv")[:2].assign(temperature=[38, 98.6]).to_csv("new.csv", index=False)
    giemsa("predict", "--ckpt_path", best(released / "table"), "--data.path", "new.csv", "--run_dir", "out")
    assert predictions("out")["reason"].str.contains("temperature: 98.6").tolist() == [False, True]


@pytest.mark.parametrize(
    ("trained", "ill", "well", "positive_class", "understood"),
    [
        (["0", "1"], "0", "1", "0", True),
        (["0", "1"], "no", "yes", "0", True),
        (["0", "1"], "1", "2", "1", True),
        (["0", "1"], "2", "1", None, False),
        (["0", "1"], "1", "-1", None, False),
        (["0", "1"], "1", "0", "ill", False),
        (["1", "2"], "yes", "no", "2", True),
        (["1", "2"], "1", "0", "2", True),
        (["1", "2"], "2.0", "1.0", "2", True),
        (["2", "1"], "Y", "N", "1", True),
        (["1", "0"], "positive", "negative", "0", True),
        (["1", "0"], "yes", "no", "0", False),
        (["1", "0"], "yes", "no", "yes", True),
        (["-1", "1"], "1", "-1", "1", True),
    ],
)
def test_labels_map_by_meaning_or_the_run_stops(frame, trained, ill, well, positive_class, understood):
    model = ClinicalEnsembles()
    model.columns, model.classes = load(frame).columns, trained
    frame.assign(severe_malaria=np.where(frame["severe_malaria"], ill, well)).to_csv("new.csv", index=False)
    data = ClinicalTable("new.csv", positive_class=positive_class)
    if understood:
        data.load(model.inputs, Purpose.TEST)
        assert data.class_indices().tolist() == frame["severe_malaria"].tolist()
    else:
        with pytest.raises(UserError, match="positive_class"):
            data.load(model.inputs, Purpose.TEST)


@pytest.mark.parametrize(
    ("trained", "names", "positive_class"), [(["0", "1"], ("0", "1"), "0"), (["1", "2"], ("1", "0"), "2")]
)
def test_the_labels_of_images_map_by_meaning_too(cells, trained, names, positive_class):
    manifest = pd.read_csv(cells / "manifest.csv")
    infected = manifest["label"] == "Parasitized"
    manifest.assign(path=f"{cells}/" + manifest["path"], label=np.where(infected, *names)).to_csv("m.csv", index=False)
    model, data = ImageClassifier(weights=None, image_size=32), CellImages("m.csv", positive_class=positive_class)
    model.classes = trained
    data.load(model.inputs, Purpose.TEST)
    assert data.class_indices().tolist() == data.samples["id"].str.contains("Parasitized").tolist()


def test_a_gap_and_an_unseen_unit_are_reasons_for_referral():
    released = ROOT / "tests/fixtures/format-1"
    pd.read_csv(released / "rows.csv")[:1].assign(age="", haemoglobin="6.7 mmol/L").to_csv("new.csv", index=False)
    giemsa("predict", "--ckpt_path", best(released / "table"), "--data.path", "new.csv", "--run_dir", "out")
    assert predictions("out")["reason"][0].endswith(
        "in a unit that the model never saw (haemoglobin: mmol/l); missing a value that the training rows had (age)"
    )
