"""Who is in which photograph."""

import shutil
from pathlib import Path

import pytest

from giemsa.datamodules.fields.photograph_listing import list_photographs
from giemsa.errors import UserError


def patients_in(names, zipped=False, pattern=None):
    for name in names:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(b"x")
    path = Path(shutil.make_archive("photos", "zip", ".", "photos") if zipped else "photos")
    found = list_photographs(path, pattern).photographs.set_index("id")["patient"]
    return [found[f"photos/{name}" if zipped else name] for name in names]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        {"Ann/1.jpg": "Ann", "Ann/2.HEIC": "Ann", "1/a.png": "1", "0/a.png": "0", "loose.jpg": ""},
        {"a.jpg": "", "b.jpg": ""},
        {"C39/a.jpg": "C39", "C39/b.jpg": "C39"},
        {"uninfected/a.jpg": "", "uninfected/b.jpg": "", "Unknown/c.jpg": ""},
        {"images/train/a.jpg": "", "DCIM/100CANON/a.jpg": "", "JPEGImages/a.jpg": "", "2026-03-01/a.jpg": ""},
        {"study/P1/images/a.jpg": "P1", "study/P2/images/a.jpg": "P2"},
        {"north/P1/a.jpg": "north/P1", "north/P2/a.jpg": "north/P2", "south/P1/a.jpg": "south/P1"},
        {"infected/7/a.jpg": "infected/7", "uninfected/7/a.jpg": "uninfected/7", "uninfected/8/a.jpg": "8"},
        {"north/2024-03-01/a.jpg": "", "20240301/a.jpg": "", "1 March 2024/a.jpg": "", "Positive cases/a.jpg": ""},
    ],
    ids=[
        "folders",
        "flat",
        "one patient",
        "class",
        "a tool's folders",
        "wrapper",
        "sites",
        "numbers in classes",
        "days",
    ],
)
def test_only_one_patients_photographs_are_pooled(layout, zipped):
    assert patients_in(layout, zipped) == list(layout.values())


def test_a_pattern_finds_the_patient_in_the_name():
    assert patients_in(["day1/A_1.jpg", "day2/A_2.jpg", "day2/B_1.jpg"], pattern="^([^_]+)_") == ["A", "A", "B"]


def test_a_folders_own_list_names_its_patients():
    Path("photos").mkdir()
    Path("photos/fields.csv").write_text("path,patient\nimages/a.jpg,P1\nimages/b.jpg,P2\n")
    assert patients_in(["images/a.jpg", "images/b.jpg", "images/c.jpg"]) == ["P1", "P2", ""]


def manifest(text):
    Path("list.csv").write_text(text)
    return list_photographs(Path("list.csv"), None).photographs


def test_unknown_is_no_patient():
    assert manifest("path,patient\na.jpg,unknown\nb.jpg,N/A\nc.jpg,P1\n")["patient"].tolist() == ["", "", "P1"]


def test_a_manifest_as_people_save_it():
    rows = manifest(
        "Ward 3\n\nPath;Patient ID;Result;Parasitemia (%);RBC count (10^6/uL)\n"
        "a\\1.jpg;007;Positive;1,5%;4,2\na\\2.jpg;007;;;\n"
        "a\\2.jpg;007;;;\nb.jpg;8;not detected;0;\n"
    )
    assert rows.fillna(-1).to_numpy().tolist() == [
        ["a/1.jpg", "007", "", 1, 1.5, -1, 4.2e6, -1],
        ["a/2.jpg", "007", "", 1, 1.5, -1, 4.2e6, -1],
        ["b.jpg", "8", "", 0, 0, -1, -1, -1],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,patient,result\na.jpg,1,positive\nb.jpg,1,negative\n", "differs within one in row 2, 3"),
        ("path,patient,result\na.jpg,1,maybe\n", "Row 2, column 'result' holds 'maybe'"),
        ("path,patient,parasitaemia\na.jpg,1,25000\n", "where a percentage is expected"),
        ("path,patient\na.jpg,007\nb.jpg,7\n", "007, 7 differ only in zeros"),
        ("path,patient\na.jpg,2.02401E+11\nb.jpg,2.02401E+11\n", "has rounded the patient"),
        ("path,patient\na.jpg,1\na.jpg,2\n", "listed for two patients"),
    ],
)
def test_a_manifest_that_contradicts_itself_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        manifest(text)
