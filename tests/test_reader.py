"""`giemsa.load`: reading photographs from Python, with the numbers that the command gives."""

import io
import pickle
import shutil
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from giemsa import load
from giemsa.errors import UserError
from tests.helpers import FORMAT_2, best, giemsa
from tests.simulated_gpu import DEVICE, simulated_gpu
from tests.test_format_2 import assert_same_counts

pytestmark = [pytest.mark.usefixtures("no_plots"), pytest.mark.filterwarnings("ignore::UserWarning")]
DATA = FORMAT_2 / "data"
ILL = sorted((DATA / "patients/images").glob("*-0-?.jpg"))


@pytest.fixture(scope="module")
def reader():
    return load(best(FORMAT_2 / "fields"))


def as_written(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


def by_person(folder):
    listed = pd.read_csv(folder / "fields.csv")
    return {person: [folder / path for path in paths] for person, paths in listed.groupby("patient")["path"]}


@pytest.mark.parametrize(
    ("kind", "folder"), [("fields", "patients"), ("cells", "patients"), ("thick_fields", "thick-patients")]
)
def test_it_gives_what_the_released_command_gave_with_no_trainer_and_no_file(kind, folder, monkeypatch):
    monkeypatch.delattr(lightning.Trainer, "__init__")
    reader = load(best(FORMAT_2 / kind))
    objects, patients = (pd.read_csv(FORMAT_2 / f"expected/{kind}-{name}.csv") for name in ("objects", "patients"))
    found = as_written(pd.concat(reader.read(DATA / folder / name) for name in objects["field"].unique()))
    assert list(found) == list(objects)
    pd.testing.assert_frame_equal(found.iloc[:, 2:], objects.iloc[:, 2:], rtol=2e-3, atol=2e-3)
    people = by_person(DATA / folder)
    found = as_written(pd.DataFrame([reader.diagnose(people[name]) for name in patients["patient"]]))
    assert_same_counts(found, patients)
    assert not list(Path().iterdir())


def test_controls_and_a_blood_count_act_as_in_the_command(reader):
    pd.DataFrame({"path": ILL, "patient": "ill", "rbc_count": 4.2}).to_csv("manifest.csv", index=False)
    flags = ("--data.path", "manifest.csv", "--data.controls", DATA / "controls", "--run_dir", "out")
    giemsa("diagnose", "--ckpt_path", best(FORMAT_2 / "fields"), *flags)
    patient = reader.diagnose(ILL, controls=by_person(DATA / "controls"), rbc_count=4.2e6)
    assert patient.result == "detected"
    assert patient.per_microlitre == pytest.approx(patient.parasitaemia * 42_000, abs=5)
    pd.testing.assert_frame_equal(
        as_written(pd.DataFrame([patient])).iloc[:, 1:], pd.read_csv("out/patients.csv").iloc[:, 1:]
    )
    assert patient.low > reader.diagnose(ILL, rbc_count=4.2e6).low


def test_an_array_an_image_and_a_path_are_one_photograph(reader):
    picture, exif = Image.open(ILL[0]), Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save("turned.png", exif=exif)
    expected, pixels = reader.read(ILL[0]).drop(columns="field"), np.asarray(picture)
    assert expected["infected"].any()
    for given in (
        str(ILL[0]),
        picture,
        picture.convert("RGBA"),
        Image.open("turned.png"),
        pixels,
        pixels[::-1].copy()[::-1],
    ):
        pd.testing.assert_frame_equal(reader.read(given).drop(columns="field"), expected)


def test_a_list_a_stack_a_generator_and_a_folder_are_one_patient(reader):
    Path("P7").mkdir()
    for path in ILL:
        shutil.copy(path, "P7")
    arrays = [np.asarray(Image.open(path)) for path in ILL]
    expected = reader.diagnose(ILL).drop("patient")
    assert expected["fields"] == 2
    shutil.make_archive("P7", "zip", "P7")
    pd.DataFrame({"path": ILL}).to_csv("P7.csv", index=False)
    for given in (arrays, np.stack(arrays), Path("P7").glob("*.jpg"), "P7", "P7.zip", "P7.csv"):
        pd.testing.assert_series_equal(reader.diagnose(given).drop("patient"), expected)
    assert [reader.diagnose(path).patient for path in ("P7", "P7.zip")] == ["P7", "P7"]


def each_closed_after_use():
    for path in ILL:
        with Image.open(path) as picture:
            yield picture


def each_in_one_buffer():
    frame = np.array(Image.open(ILL[0]))
    for path in ILL:
        frame[:] = Image.open(path)
        yield frame


@pytest.mark.parametrize("stream", [each_closed_after_use, each_in_one_buffer])
def test_a_streams_photograph_is_read_before_it_is_asked_for_the_next(reader, stream):
    expected = reader.diagnose(ILL)
    pd.testing.assert_series_equal(reader.diagnose(stream()), expected)
    with simulated_gpu():
        on_device = load(best(FORMAT_2 / "fields"), device=DEVICE).diagnose(stream())
    pd.testing.assert_series_equal(on_device, expected)


def test_it_leaves_the_callers_random_numbers_and_can_be_sent_to_a_process():
    before = torch.get_rng_state()
    reader = load(best(FORMAT_2 / "fields"))
    expected = reader.read(ILL[0])
    assert torch.equal(torch.get_rng_state(), before)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(reader)).read(ILL[0]), expected)


def test_what_cannot_be_counted_is_named_and_costs_no_result(reader):
    blank = np.full((320, 384, 3), 230, np.uint8)
    with pytest.warns(UserWarning, match="is set aside: blank"):
        objects = reader.read(blank)
    assert (len(objects), objects.attrs["problem"][:5]) == (0, "blank")
    Path("broken.jpg").write_bytes(ILL[0].read_bytes()[:900])
    with pytest.warns(UserWarning, match=r"3 of 5 photographs: photograph 3 \(blank.*broken.jpg \(it cannot.*repeats"):
        patient = reader.diagnose([*ILL, blank, "broken.jpg", ILL[0]])
    assert patient[["fields", "fields_set_aside", "infected"]].tolist() == [2, 3, reader.diagnose(ILL).infected]
    assert reader.diagnose(blank).result == "inconclusive"
    with Image.open("broken.jpg") as broken:
        assert reader.diagnose([*ILL, broken])[["fields", "fields_set_aside"]].tolist() == [2, 1]


def test_a_photograph_that_the_model_learned_from_is_marked(reader):
    splits = pd.read_csv(FORMAT_2 / "fields/splits.csv")
    for split, is_known in (("train", True), ("test", False)):
        name = splits["id"][splits["split"] == split].iloc[0].partition("#")[0]
        assert reader.diagnose(Image.open(DATA / "thin" / name)).trained_on == is_known


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        (np.zeros((64, 64, 3)), {}, "float64"),
        (np.zeros((3, 64, 64), np.uint8), {}, r"\(3, 64, 64\)"),
        (Image.new("I;16", (64, 64)), {}, "give its path"),
        ([None], {}, "NoneType"),
        ([], {}, "No photograph"),
        ("absent.jpg", {}, "absent.jpg"),
        (DATA / "patients", {}, "several patients"),
        (ILL, {"controls": ILL}, "by person"),
        (ILL, {"controls": np.zeros((2, 64, 64, 3), np.uint8)}, "by person"),
        (None, {}, "NoneType"),
        (ILL, {"rbc_count": 4.5}, "for each microlitre"),
        (ILL, {"rbc_count": "4500000"}, "for each microlitre"),
        ([DATA / "patients"], {}, "not one photograph"),
        (iter([]), {}, "No photograph"),
    ],
)
def test_what_is_no_photograph_is_refused(reader, given, settings, message):
    with pytest.raises(UserError, match=message):
        reader.diagnose(given, **settings)


def test_a_model_of_tables_is_refused():
    with pytest.raises(UserError, match="a model that calls cells"):
        load(best(FORMAT_2 / "clinical"))


def test_it_reads_on_the_device_that_is_asked_for(reader):
    with simulated_gpu():
        on_device = load(best(FORMAT_2 / "fields"), device=DEVICE)
        assert on_device.scorer.classifier.device == DEVICE
        patient = on_device.diagnose([*ILL, *sorted((DATA / "controls/images").iterdir())[:3]])
    pd.testing.assert_series_equal(patient, reader.diagnose([*ILL, *sorted((DATA / "controls/images").iterdir())[:3]]))


def test_a_callers_mixed_precision_changes_no_score(reader):
    with torch.autocast("cpu", torch.bfloat16):
        rounded = reader.read(ILL[0])
    pd.testing.assert_frame_equal(rounded, reader.read(ILL[0]), check_exact=True)


def test_a_folders_manifest_counts_as_in_the_command(reader):
    Path("P7").mkdir()
    for path in ILL:
        shutil.copy(path, "P7")
    listed = {"path": [path.name for path in ILL], "patient": "Ama", "rbc_count": 2.5, "result": "positive"}
    pd.DataFrame(listed).to_csv("P7/fields.csv", index=False)
    patient = reader.diagnose("P7")
    assert (patient.patient, patient.known_result) == ("Ama", "positive")
    assert patient.per_microlitre == pytest.approx(patient.parasitaemia * 25_000, abs=5)
    with pytest.raises(UserError, match="known to have it"):
        reader.diagnose(ILL, controls={"H1": "P7"})


@pytest.mark.parametrize("given", [np.zeros((2, 64, 64, 3), np.uint8), ILL, DATA / "patients"])
def test_read_takes_one_photograph(reader, given):
    with pytest.raises(UserError, match="photograph"):
        reader.read(given)
