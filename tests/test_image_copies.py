import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from giemsa.datamodules.images import near_copies
from giemsa.errors import UserError
from giemsa.files import read_csv
from tests.helpers import ROOT, best, giemsa, loaded_images, predictions, refusal

PATTERN = r"^(S\d+)_"


@pytest.fixture
def folder(cells):
    return Path(shutil.copytree(cells, "data", ignore=shutil.ignore_patterns("*.csv")))


def save_copy(source, target, random):
    """Flip or turn, perhaps stretch and brighten, and save as a JPEG."""
    image = Image.open(source).transpose(int(random.integers(7)))
    if random.random() < 0.5:
        image = image.resize(tuple(random.integers(72, 225, 2).tolist()))
    image = ImageEnhance.Brightness(image).enhance(random.choice([0.85, 1, 1, 1.1]))
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    image.save(target, quality=int(random.integers(60, 96)))


def with_ready_made_splits(folder):
    for path in list(folder.rglob("*.png")):
        target = Path("ready", {"S001": "test", "S002": "valid"}.get(path.name[:4], "train"), *path.parts[1:])
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    return Path("ready")


def exported(path, name, version):
    return path.with_name(f"{name}_png.rf.{version:032x}.jpg")


@pytest.mark.parametrize("seed", range(4))
def test_copies_never_lie_on_both_sides_and_distinct_cells_stay_apart(folder, seed):
    random, originals = np.random.default_rng(seed), sorted(folder.rglob("*.png"))
    source_of = {path.name: path.name for path in originals}
    # One cell has so many copies that they could crowd each other out of the search.
    for number, place in enumerate([*random.integers(len(originals), size=90), *[seed] * 40]):
        save_copy(originals[place], originals[place].with_name(f"{number}.jpg"), random)
        source_of[f"{number}.jpg"] = originals[place].name
    samples = loaded_images(folder, split_by="image", split_seed=seed).samples
    sources = samples["id"].map(lambda name: source_of[Path(name).name])
    assert samples.groupby(sources)["split"].nunique().max() == 1
    assert samples["copies"].nunique() == len(originals)


def test_a_copy_links_two_patients(folder):
    save_copy(min(folder.glob("Uninfected/S003*")), folder / "Uninfected/S006_copy.jpg", np.random.default_rng(0))
    for seed in range(8):
        samples = loaded_images(folder, patient_pattern=PATTERN, split_seed=seed).samples
        assert samples["split"][samples["patient"].isin(["S003", "S006"])].nunique() == 1


def test_a_copy_across_ready_made_splits_is_refused(folder):
    ready = with_ready_made_splits(folder)
    source = min(ready.glob("train/Uninfected/*"))
    save_copy(source, ready / "test/Uninfected/S001_copy.jpg", np.random.default_rng(0))
    with pytest.raises(UserError, match=f"S001_copy.jpg = train/Uninfected/{source.name}"):
        loaded_images(ready, patient_pattern=PATTERN)


def test_roboflows_names_keep_rotated_copies_together(folder):
    for number, path in enumerate(sorted(folder.rglob("*.png"))):
        for version, angle in enumerate((0, 17)):
            Image.open(path).rotate(angle).save(exported(path, f"{number}", version))
        path.unlink()
    samples = loaded_images(folder, split_by="image").samples
    assert samples.groupby(samples["id"].str.partition(".rf.")[0])["split"].nunique().max() == 1


def test_roboflows_names_refuse_ready_made_splits_only_if_the_pictures_agree(folder):
    ready = with_ready_made_splits(folder)
    for version, classes in enumerate(sorted(ready.glob("*/*"))):
        for number, path in enumerate(sorted(classes.iterdir())):
            Image.open(path).save(exported(path, f"cell_{number}", version))
            path.unlink()
    data = loaded_images(ready, split_by="image")
    assert data.samples["copies"].is_unique
    assert "taken for different pictures" in data.notes[0]
    for path in list(ready.glob("[tv][ea]*/*/*")):
        source = ready / "train" / path.parent.name
        Image.open(next(source.glob(path.name.partition(".")[0] + ".*"))).rotate(20).crop((4, 2, 70, 68)).save(path)
    with pytest.raises(UserError, match="different ready-made splits"):
        loaded_images(ready, split_by="image")


@pytest.mark.parametrize("split", ["train", "val"])
def test_test_refuses_copies_of_what_the_model_saw(tiny_run, cells, other_cells, split):
    splits = read_csv(tiny_run / "splits.csv")
    lab = Path(shutil.copytree(other_cells.parent, "lab"))
    random = np.random.default_rng(0)
    save_copy(cells / splits["id"][splits["split"] == split].iloc[0], lab / "Uninfected/seen.jpg", random)
    save_copy(cells / predictions(tiny_run).query("split == 'test'")["id"].iloc[0], lab / "Uninfected/new.jpg", random)
    message = refusal("test", "--ckpt_path", best(tiny_run), "--data.path", lab, "--run_dir", "run")
    assert "on 1 of these images (Uninfected/seen.jpg)" in message


def test_blank_and_repeated_images_cost_a_few_comparisons_each(monkeypatch):
    random, compared, compare = np.random.default_rng(0), [], near_copies._compare
    monkeypatch.setattr(near_copies, "_compare", lambda *pair: compared.append(len(pair[0])) or compare(*pair))
    pictures = [Image.new("RGB", (20, 20), "white"), Image.fromarray(random.integers(0, 256, (20, 20, 3), np.uint8))]
    groups = near_copies.group_near_copies(np.repeat([near_copies.signature_of(one) for one in pictures], 2000, 0))
    assert groups.tolist() == [*range(2000), *[2000] * 2000]
    assert sum(compared) <= 4 * 2000


@pytest.mark.slow
def test_real_cells_that_look_alike_stay_apart(real_data):
    samples = loaded_images(real_data / "lahore" / "binary.csv").samples
    linked = samples["id"][samples["copies"].duplicated(keep=False)]
    # Two cells were photographed twice, in fields that overlap.
    assert {Path(name).stem for name in linked} == {"PA171755_4", "PA171756_3", "PA172023_1", "PA172024_3"}


def test_fields_through_one_eyepiece_stay_apart():
    random, inside = np.random.default_rng(0), np.hypot(*(np.indices((200, 200)) - 99.5)) < 70
    fields = [(np.kron(random.normal(180, 5, (20, 20)), np.ones((10, 10))) * inside) for _ in range(2)]
    pictures = [Image.fromarray(field.astype(np.uint8)).convert("RGB") for field in (*fields, fields[0][::-1])]
    assert near_copies.group_near_copies(np.array([near_copies.signature_of(one) for one in pictures[:2]]))[1] == 1
    assert near_copies.group_near_copies(np.array([near_copies.signature_of(one) for one in pictures]))[2] == 0


@pytest.mark.usefixtures("no_plots")
def test_a_format_1_checkpoint_says_that_it_knows_only_exact_copies(other_cells):
    released = best(ROOT / "tests" / "fixtures" / "format-1" / "images")
    output = giemsa("test", "--ckpt_path", released, "--data.path", other_cells, "--run_dir", "run")
    assert "only exact copies" in output
