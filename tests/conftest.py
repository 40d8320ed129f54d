import gc
import os
import shutil
from pathlib import Path

import pytest

# Before torch is imported: tests run side by side, and start processes of their own.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[1])}

# As the command does. Imported after pandas, it has its flags parsed otherwise.
import lightning  # noqa: F401
import torch
from filelock import FileLock
from hypothesis import settings

from tests.helpers import TINY, TINY_TABLE, giemsa

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that needs a well-trained run waits for its training, so it is a slow one."""
    for item in items:
        if {"demo_run", "table_run", "fields_run", "thick_run"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """The libraries have loaded, and the garbage collector need not search them again."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Builds a folder once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["GIEMSA_CACHE"] = str(root / "cache")

    def folder(name, build):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                build(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return folder


@pytest.fixture(autouse=True)
def isolated(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # So that a test that draws random numbers gives the same result in every run.
    torch.default_generator.manual_seed(0)
    environment = {name: value for name, value in os.environ.items() if name != "PL_GLOBAL_SEED"}
    yield
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture(scope="session")
def cells(shared):
    """Class folders and manifest.csv of about 130 synthetic cells."""
    from giemsa.datamodules.images.synthetic import draw_cells

    return shared("cells", lambda folder: draw_cells(folder, patients=12, cells_per_patient=11, seed=1))


@pytest.fixture(scope="session")
def other_cells(shared):
    """Another laboratory's manifest: other patients, other class names, and a lit background."""
    import numpy as np
    import pandas as pd
    from PIL import Image

    from giemsa.datamodules.images.synthetic import draw_cells

    def build(folder):
        draw_cells(folder, patients=9, cells_per_patient=10, seed=2)
        manifest = pd.read_csv(folder / "manifest.csv")
        for name in manifest["path"]:
            pixels = np.array(Image.open(folder / name))
            pixels[pixels.max(axis=2) == 0] = (200, 210, 200)
            Image.fromarray(pixels).save(folder / name)
        labels = manifest["label"].map({"Parasitized": "positive", "Uninfected": "negative"})
        manifest.assign(patient="L" + manifest["patient"], label=labels).to_csv(folder / "manifest.csv", index=False)

    return shared("other-cells", build) / "manifest.csv"


@pytest.fixture(scope="session")
def demo_run(shared):
    """What `make demo` makes."""
    return shared("demo", lambda folder: giemsa("fit", "--config", "demo", "--run_dir", folder))


@pytest.fixture(scope="session")
def tiny_run(shared, cells):
    """Two stages on `cells`, never interrupted."""
    return shared("tiny", lambda run: giemsa("fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", run))


@pytest.fixture(scope="session")
def table(shared):
    from giemsa.datamodules.tables.synthetic import draw_table

    def build(folder):
        folder.mkdir()
        draw_table(400, seed=3).to_csv(folder / "table.csv", index=False)

    return shared("table", build) / "table.csv"


@pytest.fixture(scope="session")
def table_run(shared, table):
    """All six models on `table`."""
    flags = ("--config", "clinical_demo", "--model.candidates", 1, "--model.cv_folds", 2, "--explanations.samples", 20)
    return shared("table-run", lambda run: giemsa("fit", *flags, "--data.path", table, "--run_dir", run))


@pytest.fixture(scope="session")
def tiny_table_run(shared, table):
    return shared("tiny-table", lambda run: giemsa("fit", *TINY_TABLE, "--data.path", table, "--run_dir", run))


@pytest.fixture
def no_plots(monkeypatch):
    """Skips the slow rendering, for tests that look at numbers only."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from PIL import Image

    from giemsa.jobs.review import ReviewPictures

    def repeat_the_first(pictures, *arguments, draw=ReviewPictures.draw):
        if not hasattr(pictures, "first"):
            pictures.first = draw(pictures, *arguments)
        return pictures.first

    monkeypatch.setattr(ReviewPictures, "draw", repeat_the_first)
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *_: None)
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: Image.new("RGB", (1, 1)).save(path, "PNG"))


@pytest.fixture(scope="session")
def real_data():
    if "GIEMSA_TEST_DATA" not in os.environ:
        pytest.skip("GIEMSA_TEST_DATA does not name the folder of real data")
    return Path(os.environ["GIEMSA_TEST_DATA"])


@pytest.fixture(scope="session")
def laboratory(shared):
    """Annotated drawn fields of eight patients. truth.json beside the folder lists their cells."""
    from tests.drawn_laboratory import draw_laboratory

    def build(folder):
        draw_laboratory(folder / "north", [f"N{number}" for number in range(8)]).to_json(folder / "truth.json")

    return shared("laboratory", build) / "north"


@pytest.fixture(scope="session")
def fields_run(shared, laboratory, cells):
    """A model of whole fields, from `laboratory` and the cut-out `cells`."""
    from tests.drawn_laboratory import TINY_FIELDS

    flags = ("--data.path", laboratory, "--data.also", f"[{cells / 'manifest.csv'}]", "--explanations.samples", 2)
    return shared("fields-run", lambda run: giemsa("fit", *TINY_FIELDS, *flags, "--run_dir", run))
