import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "tests" / "configs"
FORMAT_2 = ROOT / "tests" / "fixtures" / "format-2"
TINY = ("--config", CONFIGS / "tiny.yaml")
TINY_TABLE = ("--config", "clinical", "--config", CONFIGS / "tiny_table.yaml")
COMMAND = (sys.executable, "-m", "giemsa")


def giemsa(*args):
    """Run the real command in this process, and return what it printed."""
    from giemsa.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([str(arg) for arg in args])
    return output.getvalue()


def refusal(*args):
    """The message of a command that must fail cleanly."""
    with contextlib.redirect_stderr(io.StringIO()) as errors, pytest.raises(SystemExit) as stop:
        giemsa(*args)
    assert stop.value.code == 1
    assert "Traceback" not in errors.getvalue()
    return errors.getvalue()


def spawn(*args, command=COMMAND, **options):
    """Run the real command in a process of its own."""
    done = subprocess.run([*command, *map(str, args)], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def callback(name, /, **arguments):
    """The flags that add one of tests/probes.py."""
    return ("--trainer.callbacks+", json.dumps({"class_path": f"tests.probes.{name}", "init_args": arguments}))


def best(run):
    return Path(run) / "checkpoints" / "best.ckpt"


def weights(run, name="last"):
    import torch

    return torch.load(Path(run) / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def largest_gap(first, second):
    assert first.keys() == second.keys()
    return max(float((first[name].double() - second[name].double()).abs().max()) for name in first)


def predictions(run):
    text = dict.fromkeys(("id", "patient", "label", "prediction", "split"), str)
    return pd.read_csv(Path(run) / "predictions.csv", dtype=text, keep_default_na=False)


def read_json(*parts):
    return json.loads(Path(*parts).read_text())


def assert_same_run(run, reference):
    assert largest_gap(weights(run), weights(reference)) == 0
    for name in ("predictions.csv", "metrics.json"):
        assert (Path(run) / name).read_text() == (Path(reference) / name).read_text()
    pd.testing.assert_frame_equal(*(pd.read_csv(Path(folder) / "history.csv") for folder in (run, reference)))


def loaded_images(path, **settings):
    """The data module as `fit` would have it."""
    from giemsa.datamodules import CellImages
    from giemsa.inputs import Purpose
    from giemsa.lightning_modules import ImageClassifier

    data = CellImages(str(path), **settings)
    data.load(ImageClassifier(weights=None, image_size=32).inputs, Purpose.FIT)
    return data


def loaded_table(path, **settings):
    from giemsa.datamodules import ClinicalTable
    from giemsa.inputs import Purpose
    from giemsa.lightning_modules import ClinicalEnsembles

    data = ClinicalTable(str(path), **settings)
    data.load(ClinicalEnsembles().inputs, Purpose.FIT)
    return data
