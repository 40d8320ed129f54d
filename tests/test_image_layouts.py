import functools
import hashlib
import http.server
import shutil
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from giemsa.datamodules.images import nih
from giemsa.datamodules.images import sources as image_sources
from giemsa.errors import UserError
from tests.helpers import TINY, giemsa, loaded_images, refusal

PATTERN = r"^(S\d+)_"


@pytest.fixture
def folder(cells):
    return Path(shutil.copytree(cells, "data", ignore=shutil.ignore_patterns("*.csv")))


def assert_reads_as(path, cells):
    data, clean = loaded_images(path, patient_pattern=PATTERN), loaded_images(cells / "manifest.csv")
    assert data.classes == ["Uninfected", "Parasitized"]
    pd.testing.assert_frame_equal(data.samples, clean.samples, check_dtype=False)
    assert np.array_equal(data.pixels.array, clean.pixels.array)


@pytest.mark.parametrize("zipped", [False, True])
def test_clutter_a_wrapper_and_kaggles_nested_copy_change_nothing(folder, cells, zipped):
    root = Path("download/archive/cell_images")
    shutil.copytree(folder, root)
    shutil.copytree(folder, root / "cell_images")
    shutil.copytree(folder / "Parasitized", root / "Parasitized" / ".ipynb_checkpoints")
    shutil.copytree(folder, "download/__MACOSX")
    for name in ("Parasitized/Thumbs.db", ".DS_Store", "Uninfected/._S001_cell_000.png", "README.txt"):
        (root / name).write_bytes(b"clutter")
    assert_reads_as(shutil.make_archive("kaggle", "zip", "download") if zipped else "download", cells)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "Cells of the trial\n\n" + text.replace("path,label,patient", " Path ,LABEL,Patient ID"),
        lambda text: text.replace("/", "\\").replace(",", "\t") + "\n\t\t\n",
        lambda text: text.replace(",Uninfected,", ", uninfected ,", 3).replace(",S002,", ",s002,", 1),
    ],
    ids=["semicolons", "title", "windows", "case"],
)
def test_manifests_as_people_save_them(folder, cells, rewrite):
    manifest = pd.read_csv(cells / "manifest.csv").iloc[::-1, :4].assign(parasite_x="")
    (folder / "list.csv").write_text(rewrite(manifest.to_csv(index=False)), newline="")
    assert_reads_as(folder / "list.csv", cells)


@pytest.mark.parametrize(
    ("infected", "healthy"), [("Thick_Infected", "Thick_Uninfected"), ("POSITIVE", "negative"), ("1", "0")]
)
def test_the_infected_class_is_positive(folder, infected, healthy):
    (folder / "Parasitized").rename(folder / infected)
    (folder / "Uninfected").rename(folder / healthy)
    assert loaded_images(folder, patient_pattern=PATTERN).classes == [healthy, infected]


def test_other_names_need_the_positive_class(folder):
    (folder / "Parasitized").rename(folder / "a")
    (folder / "Uninfected").rename(folder / "b")
    with pytest.raises(UserError, match="Which class is the infected one, 'a' or 'b'"):
        loaded_images(folder, patient_pattern=PATTERN)
    assert loaded_images(folder, patient_pattern=PATTERN, positive_class="A").classes == ["b", "a"]


def test_nih_names_give_the_leading_number(folder):
    for path in list(folder.rglob("*.png")):
        number, microscope = int(path.name[1:4]), ("P8thinF", "BP2_ThinF")[int(path.stem[-1]) % 2]
        path.rename(path.with_name(f"C{number}{microscope}_IMG_1_{path.name}"))
    assert set(loaded_images(folder).samples["patient"]) == {f"C{number}" for number in range(1, 13)}


def test_without_patients_fit_stops_and_shows_the_ways_on(folder):
    message = refusal("fit", *TINY, "--data.path", folder)
    assert all(way in message for way in ("--data.patient_pattern", "manifest", "--data.split_by image"))


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_a_split_by_image_is_called_optimistic(folder):
    flags = ("--data.split_by", "image", "--trainer.max_epochs", 1, "--run_dir", "run")
    assert "may be optimistic" in giemsa("fit", *TINY, "--data.path", folder, *flags)
    assert "may be optimistic" in Path("run/report.html").read_text().partition('class="tiles"')[0]


def test_a_re_encoded_copy_links_two_patients(folder):
    with Image.open(next(folder.glob("Uninfected/S003*"))) as image:
        image.save(folder / "Uninfected" / "S006_copy.bmp")
    for seed in range(6):
        samples = loaded_images(folder, patient_pattern=PATTERN, split_seed=seed).samples
        assert samples["split"][samples["patient"].isin(["S003", "S006"])].nunique() == 1


def test_ready_made_folders(folder):
    splits = {1: "Test", 2: "validation"}
    for path in list(folder.rglob("*.png")):
        target = Path("ready", splits.get(int(path.name[1:4]), "train"), *path.parts[1:])
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    samples = loaded_images("ready", patient_pattern=PATTERN).samples
    assert samples.groupby("split")["patient"].unique()[["test", "val"]].map(list).tolist() == [["S001"], ["S002"]]
    next(Path("ready/train/Uninfected").glob("S003*")).rename("ready/Test/Uninfected/S003_moved.png")
    with pytest.raises(UserError, match=r"S003 \(test and train\)"):
        loaded_images("ready", patient_pattern=PATTERN)


def test_every_unreadable_file_is_named_before_training(folder):
    damaged = sorted(folder.glob("Parasitized/*"))[:2]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:300])
    message = refusal("fit", *TINY, "--data.path", folder, "--data.patient_pattern", PATTERN, "--run_dir", "run")
    assert all(path.name in message for path in damaged)
    assert not Path("run/checkpoints").exists()


def test_an_empty_class_is_named(folder):
    (folder / "Schizont").mkdir()
    with pytest.raises(UserError, match="hold no images: Schizont"):
        loaded_images(folder, patient_pattern=PATTERN)


@pytest.mark.parametrize(
    "name", ["../outside.png", "/outside.png", "a/../../outside.png", "..\\outside.png", "C:/x.png"]
)
def test_a_zip_entry_that_points_outside_is_refused(name):
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"x")
    with pytest.raises(UserError, match="points outside"):
        loaded_images("bad.zip")


@pytest.mark.parametrize(("size", "count"), [(image_sources.MAX_FILE_BYTES + 1, 1), (2**28, 5)])
def test_an_oversized_zip_is_refused_unread(size, count):
    with zipfile.ZipFile("large.zip", "w") as archive:
        for index in range(count):
            archive.writestr(f"a/{index}.png", b"x")
            archive.filelist[-1].file_size = size
    with pytest.raises(UserError, match="limit"):
        loaded_images("large.zip")


def test_changed_bytes_miss_the_pixel_cache(folder):
    before = loaded_images(folder, patient_pattern=PATTERN)
    Image.new("RGB", (50, 50), "red").save(folder / before.samples["id"][0])
    assert (loaded_images(folder, patient_pattern=PATTERN).pixels.array[0] == (255, 0, 0)).all()


def test_the_nih_set_is_downloaded_once_and_checked(folder, monkeypatch):
    archive, requests = Path(shutil.make_archive("served/cell_images", "zip", folder)), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            requests.append(self.path)

    flags = ("check", "--config", "cells", "--model.weights", "none", "--data.patient_pattern", PATTERN)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=archive.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(nih, "URL", f"http://127.0.0.1:{server.server_port}/cell_images.zip")
        assert "checksum is wrong" in refusal(*flags)
        monkeypatch.setattr(nih, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
        assert "Downloading" in giemsa(*flags)
        assert "Downloading" not in giemsa(*flags)
        server.shutdown()
    assert len(requests) == 2


def test_the_upright_size_of_each_image_is_kept(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 70), "red").save(folder / "Uninfected" / "S003_turned.jpg", exif=exif)
    data = loaded_images(folder, patient_pattern=PATTERN)
    assert data.sizes[data.samples["id"] == "Uninfected/S003_turned.jpg"].tolist() == [[70, 30]]


@pytest.mark.parametrize("zipped", [False, True])
def test_pictures_are_read_whatever_they_are_called(folder, zipped):
    paths = sorted(folder.rglob("*.png"))
    kinds = {".jfif": "JPEG", ".JPE": "JPEG", ".ppm": "PPM", ".webp": "WEBP", ".gif": "GIF", "": "PNG", ".dat": "TIFF"}
    for path, (suffix, kind) in zip(paths, [*kinds.items(), (".jpg", "BMP"), (".txt", "PNG")], strict=False):
        Image.open(path).save(path.with_name(f"{path.stem}_new{suffix}"), kind)
        path.unlink()
    (folder / "Uninfected" / "notes").write_text("BMI was not recorded")
    (folder / "Uninfected" / "more.zip").write_bytes(b"PK\3\4")
    shutil.copy(paths[-1], folder / "Uninfected" / ".trashed.png")
    data = loaded_images(shutil.make_archive("all", "zip", folder) if zipped else folder, patient_pattern=PATTERN)
    assert len(data.samples) == len(paths)
    assert data.caveats == [
        "These files were left out, being hidden or not images: Uninfected/.trashed.png, Uninfected/more.zip."
    ]


@pytest.mark.parametrize("name", ["S001_photo.CZI", "S001_photo"])
def test_a_picture_of_another_format_is_refused_by_name(folder, name):
    (folder / "Uninfected" / name).write_bytes(b"ZISRAWFILE")
    with pytest.raises(UserError, match=f"Convert or remove Uninfected/{name}"):
        loaded_images(folder, patient_pattern=PATTERN)


def arrange(folder, layout, train, val, test):
    """Move S001 and S002 into the test and validation folders, and return each file's split and class."""
    expected = {}
    for path in list(folder.rglob("*.png")):
        split, name = {"S001": ("test", test), "S002": ("val", val)}.get(path.name[:4], ("train", train))
        target = Path("ready", layout.format(split=name, label=path.parent.name), path.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
        expected[path.name] = (split, path.parent.name)
    return expected


def splits_and_classes(path):
    samples = loaded_images(path, patient_pattern=PATTERN).samples
    return {Path(row.id).name: (row.split, row.label) for row in samples.itertuples()}


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("{split}/{label}", ("training_set", "validation_set", "testing_set")),
        ("{split}/{label}", ("Train Data", "ValidationImages", "test-images")),
        ("{split}/{label}", ("1_trainset", "malaria_val", "Hold-out")),
        ("{split}/{label}", ("train (70%)", "eval", "TESTDATA")),
        ("{label}/{split}", ("train", "val", "test")),
    ],
)
def test_split_folders_in_their_usual_spellings(folder, layout, names):
    expected = arrange(folder, layout, *names)
    assert splits_and_classes("ready") == expected


@pytest.mark.parametrize(
    ("layout", "names", "message"),
    [
        ("{split}/{label}", ("A", "B", "C"), "A, B, C in .* hold class folders"),
        ("{split}_{label}", ("train", "val", "test"), "mixes split folders"),
    ],
)
def test_splits_are_never_learned_as_classes(folder, layout, names, message):
    arrange(folder, layout, *names)
    with pytest.raises(UserError, match=message):
        loaded_images("ready", patient_pattern=PATTERN)


def test_the_result_of_a_test_is_a_class(folder):
    (folder / "Parasitized").rename(folder / "test_positive")
    (folder / "Uninfected").rename(folder / "test_negative")
    data = loaded_images(folder, patient_pattern=PATTERN, positive_class="test_positive")
    assert data.classes == ["test_negative", "test_positive"]


def test_roboflows_classes_files(folder):
    expected = arrange(folder, "{split}", "train", "valid", "test")
    for split in Path("ready").iterdir():
        marks = {"Parasitized": "1, 0", "Uninfected": "0, 1"}
        rows = [f"{path.name}, {marks[expected[path.name][1]]}\n" for path in sorted(split.iterdir())]
        (split / "_classes.csv").write_text("filename, Parasitized, Uninfected\n" + "".join(rows))
    Path("ready/README.roboflow.txt").write_text("Exported")
    assert splits_and_classes("ready") == splits_and_classes(shutil.make_archive("export", "zip", "ready")) == expected
    for path in ("ready/train", "ready/train/_classes.csv"):
        assert all(label == expected[name][1] for name, (_, label) in splits_and_classes(path).items())
    sheet = Path("ready/test/_classes.csv")
    header, first, *rest = sheet.read_text().splitlines()
    name = first.partition(",")[0]
    for row, message in [(f"{name}, 1, 1", f"more than one, to {name}"), ("", f"no row for test/{name}")]:
        sheet.write_text("\n".join([header, row, *rest]))
        with pytest.raises(UserError, match=message):
            splits_and_classes("ready")
