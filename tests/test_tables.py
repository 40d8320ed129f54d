"""Reading a clinic's table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from giemsa.datamodules import sheets
from giemsa.datamodules.values import infer_column, values_of
from giemsa.errors import UserError
from tests.helpers import loaded_table


@pytest.fixture
def frame(table):
    return pd.read_csv(table, dtype=str, keep_default_na=False)


def load(frame, **settings):
    frame.to_csv("table.csv", index=False)
    return loaded_table("table.csv", **settings)


def assert_same(data, clean):
    assert np.array_equal(data.values, clean.values, equal_nan=True)
    assert data.samples.equals(clean.samples)


def test_the_clean_table(table, frame):
    data = loaded_table(table)
    assert [column.kind for column in data.columns] == [
        "number",
        "binary",
        "number",
        "number",
        "binary",
        "binary",
        "binary",
        "category",
    ]
    assert data.values[:, 1].tolist() == (frame["sex"] == "Female").tolist()
    assert np.array_equal(data.values[:, 2], pd.read_csv(table)["temperature"], equal_nan=True)
    assert data.samples["split"].value_counts().to_dict() == {"train": 280, "test": 120}


REWRITES = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: "Ward 3, 2024,,,,,,,\nExported:,today\n\n" + text,
    "dashes under the header": lambda text: text.replace("\n", "\n-,,-,-,,,,,-\n", 1),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,,,,,,\n", 9),
    "trailing columns": lambda text: text.replace("\n", ",,,\n"),
    "spaces and case": lambda text: text.upper().replace(",", " , ").replace("SEVERE_", "Severe "),
    "mixed case": lambda text: text.replace("North", "north", 7).replace("Female", "F", 7),
    "Y and N": lambda text: (
        text.replace("yes", "Y").replace(",no", ",N").replace(",1\n", ",Y\n").replace(",0\n", ",n\n")
    ),
    "TRUE and FALSE": lambda text: text.replace("yes", "TRUE", 50).replace(",no", ",0.0").replace(",1\n", ",true\n"),
    "full stops and wide digits": lambda text: text.replace("North", "North.", 5).replace("38", "\uff13\uff18"),
    "NA": lambda text: text.replace(",,", ",N/A,"),
}


@pytest.mark.parametrize("form", REWRITES)
def test_a_table_as_people_save_it_gives_the_clean_result(table, form):
    Path("saved.csv").write_text(REWRITES[form](table.read_text()), newline="")
    assert_same(loaded_table("saved.csv"), loaded_table(table))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excels_encodings(table, encoding):
    Path("saved.txt").write_text(table.read_text().replace("temperature", "température °C"), encoding=encoding)
    assert loaded_table("saved.txt").columns[2].name == "température °C"


def test_xlsx(table):
    frame = pd.read_csv(table)
    frame.assign(headache=frame["headache"] == "yes").to_excel("table.xlsx", index=False, startrow=2, startcol=1)
    assert_same(loaded_table("table.xlsx"), loaded_table(table))


def test_the_three_published_copies_are_one_table(real_data):
    first, *others = (loaded_table(path) for path in sorted((real_data / "clinical").glob("*.csv")))
    assert (first.values.shape, (first.samples["label"] == "1").sum(), len(others)) == ((337, 17), 116, 2)
    for other in others:
        assert_same(other, first)


@given(
    st.lists(st.floats(-1e7, 1e7).map(lambda number: round(number, 2)), min_size=1, max_size=9),
    st.booleans(),
    st.booleans(),
)
def test_numbers_read_back_in_either_convention(numbers, comma, grouped):
    numbers = [*numbers, 2.5]
    texts = [f"{number:,.2f}" if grouped else f"{number:.2f}" for number in numbers]
    cells = pd.Series([text.translate(str.maketrans(".,", ",.")) if comma else text for text in texts])
    assert values_of(infer_column("x", cells), cells, None)[0].tolist() == numbers


def test_an_ambiguous_number_is_not_guessed(frame):
    frame = frame.drop(columns=["temperature", "haemoglobin"]).assign(density=["1,250", "800"] * 200)
    frame.to_csv("table.csv", sep=";", index=False)
    with pytest.raises(UserError, match=r"Row 2, column 'density': '1,250' could be 1250 or 1\.25"):
        loaded_table("table.csv")
    assert loaded_table("table.csv", decimal="point").values[0, -1] == 1250


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("age", "forty", "Row 7, column 'age' holds 'forty', where a number"),
        ("age", "inf", "Row 7, column 'age'"),
        ("headache", "yse", "Row 7, column 'headache' holds 'yse', where yes or no"),
        ("sex", "Femal", "Row 7, column 'sex' holds 'Femal'"),
        ("severe_malaria", "", "Row 7, column 'severe_malaria': the target is missing"),
        ("severe_malaria", "maybe", "Row 7, column 'severe_malaria' holds 'maybe'"),
    ],
)
def test_a_bad_cell_is_named(frame, column, value, message):
    frame.loc[5, column] = value
    with pytest.raises(UserError, match=message):
        load(frame)


def test_the_target(frame):
    with pytest.raises(UserError, match="'severe_malaria' is '1' in every row"):
        load(frame.assign(severe_malaria="1"))
    renamed = frame.rename(columns={"severe_malaria": "Outcome"})
    with pytest.raises(UserError, match=r"--data.target. The columns are: age, sex, .* Outcome"):
        load(renamed)
    assert load(renamed, target="outcome").classes == ["0", "1"]
    assert load(frame.replace({"severe_malaria": {"1": "yes", "0": "no"}}), positive_class="No").classes == ["1", "0"]


@pytest.mark.parametrize(("rare", "expected"), [("T", [1, 0]), ("M", [0, 1])])
def test_f_is_false_or_female_by_its_company(rare, expected):
    cells = pd.Series([rare] + ["F"] * 99)
    assert values_of(infer_column("x", cells), cells, None)[0][:2].tolist() == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("", range(400)),
        ("S/N", range(1, 401)),
        ("ID", np.random.default_rng(0).permutation(10**6)[:400]),
        ("folio", np.random.default_rng(0).permutation(400)),
        ("card", [f"K-{number}" for number in range(400)]),
        ("Visit date", 45000 + np.arange(400) % 30),
        ("seen", 45000 + np.random.default_rng(0).integers(300, size=400)),
        ("seen", ["03/04/2024", "2024-05-06", "7 May 2024", "8.5.24"] * 100),
    ],
)
def test_ids_and_dates_are_not_learned_from(table, frame, name, values):
    frame.insert(0, name, list(values))
    data = load(frame)
    assert_same(data, loaded_table(table))
    assert "is not learned from" in data.notes[0]


@pytest.mark.parametrize(
    "telling",
    [
        lambda target: target.map({"1": "artesunate", "0": "oral"}),
        lambda target: target.map({"1": "3.5", "0": ""}),
        lambda target: target.astype(int) * 50 + np.arange(400) * 7 % 40,
        lambda target: target.mask(target.index < 4, "1"),
    ],
    ids=["category", "filled in", "number", "near copy"],
)
def test_a_giveaway_stops_the_run_until_it_is_kept_or_dropped(frame, telling):
    frame["Treatment"] = telling(frame["severe_malaria"])
    with pytest.raises(UserError, match="'Treatment' gives the target"):
        load(frame)
    assert [len(load(frame, **{option: "treatment"}).columns) for option in ("drop", "keep")] == [8, 9]


def test_a_patients_rows_and_copied_rows_stay_together(frame):
    frame = pd.concat([frame, frame[:60]]).assign(**{"Patient ID": np.arange(460) // 4})
    data = load(frame)
    assert len(data.columns) == 8
    samples = data.samples.assign(part="test")
    samples.loc[data.rows("train"), "part"] = data.training_folds(3).astype(str)
    assert samples.groupby("patient")["part"].nunique().max() == 1
    assert samples["part"][:60].tolist() == samples["part"][400:].tolist()


def test_equal_rows_of_a_narrow_table_are_different_people(frame):
    samples = load(frame[["convulsions", "headache", "severe_malaria"]]).samples
    assert samples["split"].value_counts().to_dict() == {"train": 280, "test": 120}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b,A\n1,2,3\n", "more than one column named a"),
        ("a,b,c\n1,2,3\n1,2,5,3\n1,2,3\n", "row 3: 4 values under a header of 3"),
        ('a,b,c\n1,"2,3\n4,5,6\n7,8,9\n', "row 2: a quotation mark"),
        ((",".join("x" * 1001) + "\n") * 2, "too large"),
    ],
    ids=["empty", "twins", "ragged", "quote", "wide"],
)
def test_a_broken_file_is_refused(text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        sheets.read_sheet(Path("bad.csv"))


def test_too_many_rows_are_refused(table, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 399)
    with pytest.raises(UserError, match="too large"):
        loaded_table(table)
