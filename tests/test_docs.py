"""The manual's examples: every `bash` and `python` block runs, in the order of a reader."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from giemsa.commands import presets
from tests.helpers import CONFIGS, FORMAT_2, ROOT, giemsa, read_json

pytestmark = pytest.mark.usefixtures("no_plots")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
READING_ORDER = ("images", "tables", "configs", "evaluation", "explanations", "export", "formats", "python", "wandb")


def blocks(page):
    return re.findall(r"^```(bash|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(script):
    script = script.replace("\\\n", " ")
    if loop := re.search(r"for (\w+) in (.*?); do\n(.*?)done\n", script, re.DOTALL):
        script = script.replace(loop[0], "".join(loop[3].replace(f"${loop[1]}", value) for value in loop[2].split()))
    return [words for line in script.splitlines() if (words := shlex.split(line, comments=True))]


@pytest.fixture
def small_presets(monkeypatch):
    """The examples as they stand, on a smaller model."""
    resolve = presets.resolve
    smaller = {"cells": [CONFIGS / "tiny.yaml"], "clinical": [*resolve("clinical"), CONFIGS / "tiny_table.yaml"]}
    monkeypatch.setattr(presets, "resolve", lambda config: smaller.get(config) or resolve(config))


@pytest.mark.usefixtures("small_presets")
@pytest.mark.slow
def test_the_examples_run(cells, other_cells, table, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    shutil.copytree(cells, "my_cells")
    shutil.copytree(other_cells.parent, "other_lab")
    shutil.copytree(other_cells.parent / "Parasitized", "new_cells")
    shutil.copy(table, "my_table.csv")
    for folder, photographs in (
        ("photos/P01", "patients/*/*-0-?"),
        ("healthy/H1", "controls/*/*-0-0"),
        ("healthy/H2", "controls/*/*-1-0"),
    ):
        Path(folder).mkdir(parents=True)
        for path in (FORMAT_2 / "data").glob(f"{photographs}.jpg"):
            shutil.copy(path, folder)
    pages = [ROOT / "docs" / f"{name}.md" for name in READING_ORDER]
    assert [page for page in PAGES if page not in pages and blocks(page)] == []
    for language, text in (block for page in pages for block in blocks(page)):
        if name := re.match(r"# (\w+\.(yaml|py))\n", text):
            Path(name[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for program, *arguments in commands(text):
                assert program == "giemsa"
                if "--print_config" in arguments:
                    with pytest.raises(SystemExit, match="0"):
                        giemsa(*arguments)
                else:
                    giemsa(*arguments)
    assert Path("runs/python/report.html").exists()

    sweep = yaml.safe_load(Path("sweep.yaml").read_text())
    os.environ |= {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": "one"}
    giemsa(
        *sweep["command"][1:-1], *(f"--{name}={choice['values'][0]}" for name, choice in sweep["parameters"].items())
    )
    split, metric = sweep["metric"]["name"].split("/")
    assert metric in read_json("runs/sweep/trial-one/metrics.json")[split]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_scripts_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert [name for name in re.findall(r"\b(?:benchmarks|slurm)/\w+\.\w+", text) if not (ROOT / name).exists()] == []
