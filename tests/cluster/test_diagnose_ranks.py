from pathlib import Path

from giemsa.datamodules.fields.drawn_patients import draw_patients
from tests.helpers import best, giemsa, spawn


def test_two_ranks_share_the_photographs_and_give_the_same_result(tiny_run):
    draw_patients(Path("photos"), {"a": 0.3, "b": 0, "c": 0.1}, fields=1, seed=1, size=(640, 512))
    flags = ("diagnose", "--ckpt_path", best(tiny_run), "--data.path", "photos", "--data.controls", "photos/b")
    giemsa(*flags, "--run_dir", "one")
    spawn(*flags, "--trainer.accelerator", "cpu", "--trainer.devices", 2, "--run_dir", "two")
    for name in ("objects.csv", "fields.csv", "patients.csv"):
        assert Path("two", name).read_text() == Path("one", name).read_text()
