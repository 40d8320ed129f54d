"""Diagnosis never pools two people or two visits, and training never parts one person."""

import shutil
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from giemsa.datamodules import CellImages
from giemsa.datamodules.fields.annotations import list_plain_fields
from giemsa.datamodules.fields.photograph_listing import list_photographs
from giemsa.datamodules.fields.photographs import Photographs
from giemsa.errors import UserError
from giemsa.inputs import PhotographInputs, Purpose
from giemsa.lightning_modules import FieldClassifier
from tests.drawn_laboratory import TINY_FIELDS, draw_laboratory, loaded_fields, write_boxes
from tests.helpers import giemsa

NIH = "C39P4thinF_original_IMG_20150622_105102"


def write(names, root="photos"):
    for name in names:
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "pink").save(Path(root, f"{name}.jpg"))
    return Path(root)


def samples_of(path, pattern=None):
    rows = list_photographs(path, pattern).photographs
    return {name.removesuffix(".jpg"): f"{patient}|{sample}" for name, patient, sample in rows.iloc[:, :3].to_numpy()}


def manifest(text):
    Path("list.csv").write_text(text)
    return Path("list.csv")


DIAGNOSED = {
    "names like NIH's": {"first/c1_IMG_4080": "first|", "second/c1_IMG_4100": "second|"},
    "NIH's classes": {f"Parasitized/{NIH}_cell_1": "C39|", f"Uninfected/{NIH}_cell_2": "C39|"},
    "NIH's patients together": {f"cells/{NIH}": "C39|", "cells/C47P8thin_IMG_1": "C47|"},
    "NLM's folders": {f"C39P4thinF_original/{NIH}": "C39|", "C47/IMG_1": "C47|"},
    "NIH's name in two folders": {f"C39a/{NIH}": "C39a|", f"C39b/{NIH}": "C39b|", f"Ann/{NIH}": "Ann|"},
    "visits": {"P01/day0/a": "P01|day0", "P01/visit2/images/a": "P01|visit2", "Ann/Day 3/a": "Ann|Day 3"},
    "one patient's visits": {"study/P01/D0/a": "P01|D0", "study/P01/24h/a": "P01|24h"},
    "visits outside": {"day0/P1/a": "P1|day0", "day3/P1/a": "P1|day3"},
    "dates": {"P1/2024-01-05/a": "P1|2024-01-05", "north/P2/2024-01-08/a": "north/P2|2024-01-08"},
    "a place's dates": {"ward3/2024-01-05/a": "|", "2024/2024-01-05/a": "|", "H1/2024-01-05/P7/a": "P7|"},
    "numbered each day": {"2024-01-05/P1/a": "2024-01-05/P1|", "2024-01-06/P1/day0/a": "2024-01-06/P1|day0"},
    "slides": {"P1/slide1/a": "P1|slide1", "P1/slide2/a": "P1|slide2", "north/slide3/a": "north/slide3|"},
    "never pooled": {"P1/thin/a": "P1|thin", "P1/thick/a": "P1|thick", "P2/100x/a": "P2|"},
    "batches": {"task_1/a": "|", "batch1/a": "|", "100x/a": "|", "images/set_a/a": "|"},
    "joined names": {"P1_day0/a": "P1|day0", "P1-D3/a": "P1|D3", "P2_thin/a": "P2|thin", "P2 thick/a": "P2|thick"},
    "one patient's joined names": {"P1_slide1/a": "P1|slide1", "P1_slide10/a": "P1|slide10"},
    "whole ids": {"KH-7/a": "KH-7|", "S1_002/a": "S1_002|", "H1_P2/a": "H1_P2|", "P3_thin_neg/a": "P3_thin_neg|"},
    "fields": {"P1/field1/a": "P1|", "P1/FOV 2/a": "P1|", "Ann/field1/a": "Ann|", "Ann/field2/a": "Ann|"},
    "one patient's fields": {"P1/field1/z1": "P1|", "P1/field1/z2": "P1|", "P1/field12/z1": "P1|"},
    "a slide's fields": {"P1/thin/field1/a": "P1|thin", "P1/thin/field2/a": "P1|thin", "P1/thick/a": "P1|thick"},
    "a camera's folders": {"P1/DCIM/100CANON/a": "P1|", "P1/DCIM/101CANON/a": "P1|"},
    "nobody's camera": {"card/DCIM/100CANON/a": "|", "card/DCIM/101CANON/a": "|"},
    "within an id": {"P1/thin/a": "P1|", "P1/retake/a": "P1|retake", "KH-7/P2/left/a": "KH-7/P2|left"},
    "within the only id": {"P1/thin/a": "P1|", "P1/retake/a": "P1|retake"},
    "a wrapper like an id": {"KH24/P1/a": "P1|", "KH24/Ann/a": "Ann|"},
}


@pytest.mark.parametrize("layout", DIAGNOSED.values(), ids=DIAGNOSED)
def test_diagnosis_keeps_folders_apart(layout):
    assert samples_of(write(layout)) == layout


def test_visits_keep_a_patient_who_is_named_in_another_way():
    assert set(samples_of(write(["day0/a", "day3/a"], "P01")).values()) == {"P01|day0", "P01|day3"}
    assert set(samples_of(write(["day0/A_1", "day3/A_2"]), "^(.)_").values()) == {"A|day0", "A|day3"}
    assert set(samples_of(write(["field1/a", "field2/a"], "P02")).values()) == {"P02|"}
    assert set(samples_of(write(["A1_D0/a", "A1_D3/a"], "joined"), "^(A1)_").values()) == {"A1|D0", "A1|D3"}
    listed = manifest("path\nfirst/c1_IMG_1.jpg\nsecond/c1_IMG_2.jpg\n")
    assert set(samples_of(listed).values()) == {"first|", "second|"}


TRAINED = {
    "names like NIH's": {"Ann/c1_IMG_1": "Ann", "Ann/c2_IMG_2": "Ann", "P2/c1_IMG_3": "P2"},
    "NIH's own names": {f"sharp/{NIH}": "C39", f"C39P4thinF/{NIH}": "C39", "C39/IMG_1": "C39"},
    "slides": {"P1/slide1/a": "P1", "P1/s2/a": "P1", "Ann/slide1/f1/a": "Ann", "Ann/left/a": "Ann", "Ann/x1/a": "Ann"},
    "one patient": {"P1/slide1/a": "P1", "P1/slide2/a": "P1"},
    "visits": {"P1/day0/a": "P1", "P1/2024-01-05/left/a": "P1", "day3/P1/a": "P1", "Ann/2024-01-05/slide1/a": "Ann"},
    "one id in many": {"train/P1/a": "P1", "test/P1/a": "P1", "task_2/P1/a": "P1", "2024-01-05/P1/a": "P1"},
    "classes within": {"P1/infected/left/a": "P1", "P2/uninfected/left/a": "P2"},
    "batches": {"task_1/a": "", "batch1/a": "", "100x/a": "", "images/set_a/a": "", "day1/a": ""},
    "ids across folders": {"am/P1_1": "", "am/P2_1": "", "pm/P1_2": "", "pm/P2_2": ""},
    "numbered photographs": {"Ann/DSC1": "Ann", "Ann/DSC2": "Ann", "Bob/DSC1": "Bob", "Bob/field2_a": "Bob"},
    "sites": {"north/P1/a": "north/P1", "south/P1/slide1/a": "south/P1", "site2/001/a": "site2/001"},
    "joined names": {
        f"{patient}{part}/a": patient
        for patient in ("P01", "KH-7", "patient 3")
        for part in (
            *("", "_slide1", "_slide10", "-day0", " Day 3", "_D0", "visit2", "_2024-01-05", "_thin", "_field2"),
            *("_D3_thick", "_thin_day7", "_before"),
        )
    },
    "other endings": {
        f"{name}/a": name[name.index("P") :][:3]
        for name in ("P01_100x", "P01_60x", "P02", "P02 (2)", "P03a", "P03b", "P04D0", "P04D3", "D0_P05", "D3_P05")
    },
    "codes after ids": {f"P{person}_S{slide}/a": f"P{person}" for person in range(3) for slide in range(2)},
    "ids after sites": {f"S{site}_P{n}/a": f"S{site}_P{n}" for site in range(2) for n in range(3)},
    "a name and a visit": {"Ann_Lee_day0/a": "Ann_Lee", "Ann_Lee_day3/a": "Ann_Lee", "Bob/2024-01-05/field1/a": "Bob"},
}


@pytest.mark.parametrize("layout", TRAINED.values(), ids=TRAINED)
def test_training_keeps_a_person_together(layout):
    fields = list_plain_fields(write(layout), None).fields
    assert dict(zip(fields["id"].str.removesuffix(".jpg"), fields["patient"], strict=True)) == layout


def test_folders_that_may_be_visits_or_people_are_asked_about():
    root = write(["D0/P01/a", "D0/P02/a", "D3/P01/a"])
    with pytest.raises(UserError, match="D0, D3 each hold a P01") as refusal:
        list_plain_fields(root, None)
    assert list_plain_fields(root, str(refusal.value).split("'")[1]).fields["patient"].tolist() == ["P01", "P02", "P01"]


def test_training_says_which_folders_it_took_for_places():
    [note] = list_plain_fields(write(["Ann/S001/a", "Ann/S002/a", "Bob/S003/a", "P4/a"]), None).doubts
    assert "Ann, Bob are taken for places" in note
    assert "fields.csv" in note
    assert not list_plain_fields(write(["study/P1/a", "study/P2/a"], "wrapped"), None).doubts


def test_cut_outs_in_a_patients_folder_are_that_patients():
    layout = {"ring/P1/c1_IMG_1": "P1", "ring/P1/c2_IMG_2": "P1", "ring/P2/c1_IMG_3": "P2", f"rbc/P2/{NIH}": "C39"}
    cells = CellImages(str(write(layout))).read_images(FieldClassifier(weights=None, image_size=32).inputs, True)
    assert dict(zip(cells["id"].str.removesuffix(".jpg"), cells["patient"], strict=True)) == layout


def test_slides_do_not_cross_the_splits_and_check_prints_the_ids():
    truth = draw_laboratory("drawn", [f"P{number}" for number in range(4)])
    folders = truth["patient"] + "/slide" + truth["path"].str[-5]
    for path, folder in set(zip(truth["path"], folders, strict=True)):
        Path("slides", folder).mkdir(parents=True)
        shutil.move(Path("drawn", path), Path("slides", folder, "a.png"))
    write_boxes("slides", truth.assign(path=folders + "/a.png"))
    samples = loaded_fields("slides").samples
    assert samples.groupby(samples["id"].str[:2])["split"].nunique().tolist() == [1] * 4
    output = " ".join(giemsa("check", *TINY_FIELDS, "--data.path", "slides", "--run_dir", "run").split())
    assert "Patients of slides: P0 (P0/slide0/a.png), P1 (P1/slide0/a.png), P2 (P2/slide0/a.png), P3" in output


@pytest.mark.parametrize(
    ("photographs", "masks"),
    [
        (["Ovale/img/a-R"], ["Ovale/gt/a-R"]),
        (["P1/a", "P2/a"], ["P1/masks/b", "P2/Ground Truth/a_mask"]),
        (["JPEGImages/a"], ["SegmentationClass/a"]),
        (["AB/1", "GT/1"], []),
        (["with_masks/images/a"], []),
    ],
)
def test_masks_are_left_out_by_name(photographs, masks):
    root = write(photographs + masks)
    assert list(samples_of(root)) == photographs
    for listing in (list_photographs(root, None), list_plain_fields(root, None)):
        assert listing.left_out == [f"{name}.jpg" for name in masks]


@pytest.mark.parametrize(
    ("header", "cells", "samples"),
    [
        ("Sample,day", ["A,0", "a,", "B,3", ","], ["A", "A", "B", ""]),
        ("day", ["0", "0.0", "D3", "0"], ["day0", "day0", "D3", "day0"]),
        ("day", ["D3", "3", "Day 7", "day 03"], ["D3", "D3", "Day 7", "D3"]),
        ("timepoint", ["D28", "28h", "2", "V2"], ["D28", "28h", "visit2", "visit2"]),
        ("Time (h)", ["0", "0", "10.50", "100"], ["0h", "0h", "10.5h", "100h"]),
        ("day,hours", ["0,0", "0,6", "1,6", "0,0"], ["day0 0h", "day0 6h", "day1 6h", "day0 0h"]),
        ("day,hours", ["0,0", "0,0", "1,24", "0,0"], ["day0", "day0", "day1", "day0"]),
        ("visit", ["1", "1", "recovery", ""], ["visit1", "visit1", "recovery", ""]),
        ("date", ["2024-01-05 9:00", "2024-01-05 9:01", "2024-01-08", ""], ["2024-01-05"] * 2 + ["2024-01-08", ""]),
        ("date", ["05/01/2024", "5/1/2024", "08/01/2024", ""], ["05/01/2024"] * 2 + ["08/01/2024", ""]),
        ("day,date", ["0,2024-01-05 9:00", "0,2024-01-05 9:01", ",", "3,2024-02-01"], [""] * 4),
        ("date,sex", ["spring,", ",", "spring,", "May,"], [""] * 4),
    ],
)
def test_a_manifests_samples(header, cells, samples):
    rows = (f"{name}.jpg,P{1 + (name == 'd')},{own}\n" for name, own in zip("abcd", cells, strict=True))
    assert (
        list_photographs(manifest(f"path,patient,{header}\n{''.join(rows)}"), None).photographs["sample"].tolist()
        == samples
    )


def test_what_is_known_is_about_the_sample():
    rows = "a.jpg,1,0,positive,4,F\nb.jpg,1,0,,,female\nc.jpg,1,72,negative,,\n"
    data = Photographs(str(manifest(f"path,patient,hours,result,rbc,sex\n{rows}")), str(write(["P1/a"])))
    data.load(object.__new__(PhotographInputs), Purpose.PREDICT)
    assert data.samples[["sample", "known_infected", "red_cells_per_microlitre"]].fillna(-1).to_numpy().tolist() == [
        *[["0h", 1, 4e6]] * 2,
        ["72h", 0, -1],
        ["", -1, -1],
    ]
    assert data.grouping.extras["hours"].tolist() == ["0", "0", "72"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Sex\na.jpg,001,F\nb.jpg,001,male\n", "patient '001' has both 'F' and 'male' in column 'Sex'"),
        ("site,day\na.jpg,001,north,0\nb.jpg,001,south,3\n", "'north' and 'south' in column 'site'"),
        ("day\na.jpg,1,0\nb.jpg,1,\nc.jpg,1,3\n", "'day' is empty in row 3"),
        ("sample,day\na.jpg,1,A,0\nb.jpg,1,A,3\n", "'day' differs within one sample in row 2, 3"),
        ("day\na.jpg,1,0\na.jpg,1,3\n", "listed for two patients or samples"),
        ("x\na.jpg,〃,1\nb.jpg,P1,1\n", "row 2: column 'patient' has a ditto mark"),
        ('x\na.jpg,P1,1\nb.jpg,",1\nc.jpg,",1\n', "row 3: .* ditto mark"),
        ('x\na.jpg,P1,1\nb.jpg,P2,"\n', "row 3: .* ditto mark"),
    ],
)
def test_a_manifest_that_leaves_doubt_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        samples_of(manifest(f"path,patient,{text}"))


def test_in_training_a_patient_may_change_site_but_not_sex():
    sheet = write(["a", "b"]) / "fields.csv"
    sheet.write_text("path,patient,label,site,sex\na.jpg,1,ring,north,F\nb.jpg,1,rbc,south,F\n")
    assert list_plain_fields(sheet.parent, None).fields["patient"].tolist() == ["1", "1"]
    sheet.write_text(sheet.read_text().replace("south,F", "south,M"))
    with pytest.raises(UserError, match="both 'F' and 'M'"):
        list_plain_fields(sheet.parent, None)
    with pytest.raises(UserError, match="both 'F' and 'M'"):
        CellImages(str(sheet)).read_images(FieldClassifier(weights=None, image_size=32).inputs, True, to_split=True)


def test_merged_cells_and_ditto_marks_repeat_the_value_above():
    workbook = openpyxl.Workbook()
    patients = ["P1", None, None, "P2", '"', "Ditto", None]
    for row in [("path", "patient"), *zip((f"{name}.jpg" for name in "abcdefg"), patients, strict=True)]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B4")
    workbook.save("list.xlsx")
    assert list(samples_of(Path("list.xlsx")).values()) == ["P1|"] * 3 + ["P2|"] * 3 + ["|"]


@pytest.mark.parametrize("other", ["2024-01-05_P1", "slide2_P1", "day3 P1", "P1_retake"])
def test_an_id_before_or_after_a_visit_is_one_person_in_training(other):
    fields = list_plain_fields(write(["P1/a", f"{other}/b", "P2/c"]), None).fields.set_index("id")["patient"]
    assert sorted(fields) == ["P1", "P1", "P2"]
