"""A patient's result from photographs, with the shipped model, no controls and no review."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from giemsa import load
from giemsa.fields.clarity import CLARITY, halvings
from giemsa.fields.drawing import draw_photograph
from giemsa.fields.laboratories import Laboratory
from giemsa.fields.sensitivity import UNMEASURED_COSTS
from giemsa.fields.tally import LEVELS, Tally
from giemsa.fields.thick import ThickFilm
from giemsa.jobs.fields.clarity_costs import measure_costs
from tests.helpers import FORMAT_2, ROOT, giemsa

sys.path.append(str(ROOT / "benchmarks"))
import patients as benchmark

pytestmark = [pytest.mark.usefixtures("no_plots"), pytest.mark.filterwarnings("ignore::UserWarning")]
CELL = 56
# For each part of the clarity: what lowers it, and what the reason then advises.
DAMAGE = {
    "sharpness": (lambda picture: picture.filter(ImageFilter.GaussianBlur(0.055 * CELL)), "Focus again"),
    "resolution": (lambda picture: picture.reduce(3), "not a messenger's copies"),
    "colour": (lambda picture: picture.convert("L"), "Take them in colour"),
    "exposure": (lambda picture: ImageEnhance.Brightness(picture).enhance(0.08), "Set the light"),
}


@pytest.fixture(scope="module")
def reader():
    return load()


@pytest.fixture(scope="module")
def ill():
    return [draw_photograph([3, number], CELL, (640, 560), infected_share=0.15) for number in range(3)]


def save(fields, folder):
    Path(folder).mkdir(parents=True)
    for number, field in enumerate(fields):
        Image.fromarray(field.photograph).save(f"{folder}/{number}.png")


@pytest.mark.parametrize("part", CLARITY)
def test_a_damaged_copy_keeps_the_truth_in_its_interval_and_says_what_to_do(reader, ill, part):
    truth = 100 * pd.concat(field.truth.query("kind == 'red_cell'") for field in ill)["infected"].mean()
    pictures, (damage, advice) = [Image.fromarray(field.photograph) for field in ill], DAMAGE[part]
    plain, copy = reader.diagnose(pictures), reader.diagnose([*map(damage, pictures)])
    assert (plain.result, plain.parasitaemia) == ("detected", pytest.approx(truth, rel=0.25))
    assert (advice in plain.reason, advice in copy.reason) == (False, True)
    assert copy.low <= truth <= copy.high
    assert copy.result != "not detected"


def test_heavy_compression_counts_as_a_loss_of_resolution(reader, ill):
    for quality, is_named in ((92, False), (8, True)):
        for number, field in enumerate(ill):
            Image.fromarray(field.photograph).save(f"{number}.jpg", quality=quality)
        assert ("small or compressed" in reader.diagnose(sorted(Path().glob("*.jpg"))).reason) == is_named


@pytest.mark.parametrize("shift", [0, 150], ids=["copies", "overlaps"])
def test_a_sharp_retake_counts_in_place_of_the_blurred_attempt(reader, ill, shift):
    sharp = [Image.fromarray(field.photograph) for field in ill]
    blurred = [DAMAGE["sharpness"][0](Image.fromarray(field.photograph[:, shift:])) for field in ill]
    figures = ["fields", "infected", "parasitaemia", "reason"]
    assert reader.diagnose([*blurred, *sharp])[figures].equals(reader.diagnose(sharp)[figures])


def test_a_blurred_thick_smear_lacks_sharpness():
    film, picture = ThickFilm(), Image.open(next((FORMAT_2 / "data/thick-patients").rglob("*.jpg")))
    sharp, soft = (
        film.clarity(film.prepare(np.asarray(one)), None)[0]
        for one in (picture, picture.filter(ImageFilter.GaussianBlur(picture.width / 300)))
    )
    assert soft < 0.75 * sharp


def test_a_thick_smear_that_is_not_positive_says_how_far_it_falls_short_of_100_fields():
    counts = pd.Series({"fields": 12, "white_cells": 90, "infected": 0})
    remarks = [
        ThickFilm().shortfall(pd.Series({**counts, "result": result})) for result in ("not detected", "detected")
    ]
    assert "12 of the 100 fields" in remarks[0]
    assert "90, where WHO asks for 500" in remarks[1]
    assert ThickFilm().shortfall(pd.Series({**counts, "fields": 100, "result": "not detected"})) == ""


def test_the_costs_of_damage_are_the_models_own(reader, ill):
    parasites = pd.concat(field.truth.query("infected").assign(picture=number) for number, field in enumerate(ill))
    pictures = [Image.fromarray(field.photograph) for field in ill]
    costs = measure_costs(reader.scorer, reader.point, parasites, pictures.__getitem__, [1.0] * 4)
    assert measure_costs(reader.scorer, reader.point, parasites[:3], pictures.__getitem__, [9.0] * 4) == [9] * 4
    # They foretell what another degree of one of those damages costs.
    scored = reader.scorer.score([np.asarray(ImageEnhance.Color(pictures[0]).enhance(factor)) for factor in (1, 0)])
    strongest = [one.objects["log_odds"].nlargest(ill[0].truth["infected"].sum()).mean() for one in scored]
    lacks = np.subtract(*(halvings(one.clarity, reader.scorer.film.enough_clarity) for one in scored[::-1]))
    assert lacks @ costs == pytest.approx(reader.point.decision.scale * (strongest[0] - strongest[1]), rel=0.6)
    assert reader.point.sensitivity.costs != [*UNMEASURED_COSTS]


def test_each_visit_gets_a_result_of_its_own(reader, ill):
    save(ill, "photos/P01/day0")
    save([draw_photograph([4, number], CELL, (640, 560)) for number in range(2)], "photos/P01/day3")
    printed = giemsa("diagnose", "--data.path", "photos", "--run_dir", "out")
    patients = pd.read_csv("out/patients.csv")
    assert patients[["patient", "sample", "fields", "result"]].to_numpy().tolist() == [
        ["P01", "day0", 3, "detected"],
        ["P01", "day3", 2, "inconclusive"],
    ]
    assert all(words in printed for words in ("in 1 of 2 samples", "P01, day0: Detected"))
    assert pd.read_csv("out/objects.csv").groupby("sample")["infected"].sum().tolist() == patients["infected"].tolist()
    assert Path("out/report.html").read_text().count('data-patient="P01, day') == 2
    with pytest.raises(Exception, match="several samples"):
        reader.diagnose("photos")
    shutil.copy("photos/P01/day0/0.png", "photos/P01/day3/again.png")
    assert "P01 day0, P01 day3" in giemsa("diagnose", "--data.path", "photos", "--run_dir", "out")


def test_gametocytes_leave_the_density_only_if_a_reviewer_or_a_validated_model_names_them(ill):
    save(ill, "photos/P")
    giemsa("diagnose", "--data.path", "photos", "--run_dir", "out")
    before, marks = (
        pd.read_csv("out/patients.csv").iloc[0],
        pd.read_csv("out/suspects.csv").query("infected")[["field", "x", "y"]][:6],
    )
    assert before[["asexual", "gametocytes"]].isna().all()
    marks.assign(label="gametocyte").to_csv("marks.csv", index=False)
    printed = giemsa("diagnose", "--data.path", "photos", "--data.corrections", "marks.csv", "--run_dir", "out")
    after = pd.read_csv("out/patients.csv").iloc[0]
    assert (after["asexual"], after["gametocytes"]) == (after["infected"] - 6, 6)
    assert after["per_microlitre"] == pytest.approx(50_000 * after["parasitaemia"] * (1 - 6 / after["infected"]), abs=5)
    assert "leaves out 6 gametocytes" in " ".join(printed.split())


@pytest.mark.parametrize("is_validated", [False, True])
def test_a_stage_that_the_model_names_counts_only_in_a_laboratory_where_it_was_right(ill, is_validated):
    reader = load()
    classifier = reader.scorer.classifier
    names = replace(classifier.names, subtypes={"stage": ["gametocyte"]}, predicted="stage")
    named = replace(
        classifier, names=names, network=lambda images: [logits := classifier.network(images)[0], logits[:, :1]]
    )
    reader.scorer = replace(reader.scorer, classifier=named)
    anywhere = Laboratory([0] * 12, [1e4] * 12, [Tally([0] * LEVELS, 500)], names_gametocytes=is_validated)
    reader.point = replace(reader.point, laboratories=[anywhere])
    patient = reader.diagnose([field.photograph for field in ill])
    assert patient.stages == f"gametocyte: {patient.infected}" + ("" if is_validated else " (unvalidated)")
    assert patient.per_microlitre == pytest.approx(0 if is_validated else 50_000 * patient.parasitaemia, abs=5)


@pytest.mark.slow
def test_real_patients_of_laboratories_that_it_did_not_learn_from(real_data, reader):
    """On those who are not sealed, since a failure here guides a change."""
    scores = benchmark.Scores(reader, Path("scores"))
    people = [person for person in benchmark.patients_of(real_data, "lahore") if person.name not in benchmark.SEALED]
    people += benchmark.groups_of(real_data, "all_idb", scores)
    table = pd.DataFrame(row for person in people for row in benchmark.diagnose(person, scores, ["none"]))
    ill, healthy = table.query("parasites > 0"), table.query("parasites == 0")
    assert (ill["result"] == "detected").sum() >= 6
    assert (ill["result"] != "not detected").all()
    assert ill["truth"].between(ill["low"], ill["high"]).all()
    assert healthy["result"].tolist() == ["not detected"] * 3
