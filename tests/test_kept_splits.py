"""A patient stays one patient, and a split stays the same split, after the data has been edited."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from giemsa.datamodules.tables.synthetic import draw_table
from tests.helpers import (
    ROOT,
    TINY_TABLE,
    best,
    giemsa,
    loaded_images,
    loaded_table,
    read_json,
    refusal,
)

pytestmark = pytest.mark.usefixtures("no_plots")
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


@pytest.mark.slow
def test_ids_that_lost_their_zeros_are_the_same_patients():
    draw_table(120, seed=1).assign(patient=[f"{row // 2:03}" for row in range(120)]).to_csv("first.csv", index=False)
    giemsa("fit", *TINY_TABLE, "--data.path", "first.csv", "--run_dir", "run")
    for ids in (np.arange(60), np.arange(60.0)):
        draw_table(60, seed=2).assign(patient=ids).to_csv("later.csv", index=False)
        assert "trained or tuned on patients" in refusal("test", "--ckpt_path", best("run"), "--data.path", "later.csv")
    draw_table(60, seed=2).assign(patient=np.arange(60) + 100).to_csv("others.csv", index=False)
    assert "60 unseen patients" in giemsa("test", "--ckpt_path", best("run"), "--data.path", "others.csv")


def test_one_file_with_both_spellings_has_one_patient():
    ids = [spelling.format(row) for row in range(60) for spelling in ("{:03}", "{}", "{}.0")]
    draw_table(180, seed=1).assign(patient=ids).to_csv("table.csv", index=False)
    samples = loaded_table("table.csv").samples
    assert samples["patient"].nunique() == 60
    assert samples.groupby(np.arange(180) // 3)["split"].nunique().max() == 1


@pytest.mark.parametrize("zeros", ["", "0000"])
def test_a_format_1_checkpoint_recognises_its_patients_with_other_zeros(other_cells, zeros):
    seen = pd.read_csv(FORMAT_1 / "images/splits.csv").query("split == 'train'")["patient"].iloc[0]
    manifest = pd.read_csv(other_cells)
    manifest["path"] = [other_cells.parent / name for name in manifest["path"]]
    manifest.loc[0, "patient"] = respelled = f"S{zeros}{int(seen[1:])}"
    manifest.to_csv("list.csv", index=False)
    assert f"patients {respelled}," in refusal(
        "test", "--ckpt_path", best(FORMAT_1 / "images"), "--data.path", "list.csv"
    )


def test_corrected_labels_and_new_images_keep_the_split(tiny_run, cells, other_cells):
    earlier = pd.read_csv(tiny_run / "splits.csv").set_index("id")
    manifest = pd.read_csv(cells / "manifest.csv").set_index("path", drop=False)
    corrected = earlier.query("label == 'Parasitized'").groupby("split").head(2).index
    manifest.loc[corrected, "label"] = "Uninfected"
    tested = earlier.query("split == 'test'")["patient"].iloc[0]
    added = pd.read_csv(other_cells)[:2].assign(label="Uninfected", patient=[tested, "new"])
    added["path"] = [str(other_cells.parent / name) for name in added["path"]]
    # Under other ids too, since the files have moved.
    manifest["path"] = [str(cells / name) for name in manifest.index]
    pd.concat([manifest, added]).to_csv("list.csv", index=False)
    data = loaded_images("list.csv", splits=str(tiny_run / "splits.csv"), split_seed=5)
    split = data.samples.set_index("id")["split"]
    assert split[manifest["path"]].tolist() == earlier["split"][manifest.index].tolist()
    assert split[added["path"]].tolist() == ["test", "train"]
    assert data.caveats[0].startswith("2 of the test labels have changed")
    assert data.caveats[1].startswith("The test set has changed")


@pytest.mark.slow
def test_a_sorted_table_keeps_its_split_and_a_changed_test_label_is_reported(tiny_table_run, table):
    frame, earlier = pd.read_csv(table), pd.read_csv(tiny_table_run / "splits.csv")
    changed = earlier.groupby("split").head(3).index
    frame.loc[changed, "severe_malaria"] = 1 - frame["severe_malaria"]
    order = frame.sort_values("age").index
    frame.loc[order].to_csv("sorted.csv", index=False)
    flags = ("--data.path", "sorted.csv", "--data.splits", tiny_table_run / "splits.csv", "--run_dir", "run")
    giemsa("fit", *TINY_TABLE, *flags)
    assert pd.read_csv("run/splits.csv")["split"].tolist() == earlier["split"][order].tolist()
    assert "3 of the test labels have changed" in Path("run/report.html").read_text().partition('class="tiles"')[0]

    frame.to_csv("edited.csv", index=False)
    flags = ("--data.path", "edited.csv", "--data.own_split", "true", "--run_dir", "out")
    assert "3 of the test labels have changed" in giemsa("test", "--ckpt_path", best(tiny_table_run), *flags)


@pytest.mark.slow
def test_a_format_1_run_gives_its_split_and_notices_changed_labels():
    frame = draw_table(len(pd.read_csv(FORMAT_1 / "table/splits.csv")), seed=42)
    frame.to_csv("table.csv", index=False)
    earlier = pd.read_csv(FORMAT_1 / "table/splits.csv")
    assert (
        loaded_table("table.csv", splits=str(FORMAT_1 / "table"), split_seed=9)
        .samples["split"]
        .equals(earlier["split"])
    )
    flags = ("test", "--ckpt_path", best(FORMAT_1 / "table"), "--data.path", "table.csv", "--data.own_split", "true")
    assert "labels have changed" not in giemsa(*flags, "--explanations.samples", 0, "--run_dir", "same")
    assert read_json("same/metrics.json")["test"]["n"] == (earlier["split"] == "test").sum()
    frame.loc[earlier.query("split == 'test' and label == 0").index[:2], "severe_malaria"] = 1
    frame.to_csv("table.csv", index=False)
    assert "labels have changed" in giemsa(*flags, "--explanations.samples", 0, "--run_dir", "edited")


def test_another_data_sets_split_is_refused(tiny_run, table):
    assert "None of the test samples" in refusal("fit", *TINY_TABLE, "--data.path", table, "--data.splits", tiny_run)
