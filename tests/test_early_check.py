"""The check before the libraries load, held against LightningCLI's own parser."""

import importlib
import inspect
import pkgutil
import random
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from jsonargparse import ArgumentParser

from giemsa.commands import groups, presets, signatures
from giemsa.commands.early_check import refuse_mistakes
from giemsa.commands.options import parse_options
from giemsa.commands.session import Session
from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from tests.helpers import TINY, best, refusal

OWN_CLASSES = {
    path: group
    for group, base in groups.WITH_CHOSEN_CLASS.items()
    for name in importlib.import_module(base.rpartition(".")[0]).__all__
    if (path := groups.own_class(group, name)) and not inspect.isabstract(pkgutil.resolve_name(path))
}
VALUES = ["3", "-1", "0.5", "1e-3", "true", "no", "all", "", "a b", "[]", "[a, 1]", "[a, null]", "{a: 1}", "2020-01-01"]


class Tinted(CellImages):
    def __init__(self, tint: int = 0, **kwargs):
        super().__init__(**kwargs)


def message_of(function, *args):
    try:
        function(*args)
    except UserError as error:
        return str(error)
    return None


def early(*flags):
    return message_of(refuse_mistakes, parse_options("fit", list(flags)))


@pytest.fixture(scope="module")
def parser():
    """The session's own parser. Building it once saves most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "_set_seed", lambda session: None)
        return Session(parse_options("fit", ["--config", "clinical"]), {"run_dir": "run"}).parser


@pytest.fixture
def late(parser):
    def parse(*flags):
        options = parse_options("fit", list(flags))
        files = [f"--config={path}" for config in options.config for path in presets.resolve(config)]
        return message_of(parser.parse_args, [*files, *options.flags])

    return parse


def flags_of(line):
    """A line that is no flag is the content of a config."""
    if line.startswith("--"):
        return shlex.split(line)
    Path("mine.yaml").write_text(line)
    return ["--config", "mine.yaml"]


def test_the_groups_are_the_parsers(parser):
    names = {action.dest.partition(".")[0] for action in parser._actions}
    assert names - {"print_shtab"} == set(groups.TOP_LEVEL)
    assert {"giemsa.datamodules.ClinicalTable", "giemsa.lightning_modules.FieldClassifier"} < set(OWN_CLASSES)


@pytest.mark.parametrize("path", [*groups.WITH_FIXED_CLASS.values(), *OWN_CLASSES])
def test_the_source_gives_every_setting_with_its_real_type(path):
    real = ArgumentParser()
    real.add_class_arguments(pkgutil.resolve_name(path), as_group=False, fail_untyped=False)
    actions = {action.dest: action for action in real._actions if action.dest != "help" and "." not in action.dest}
    read = signatures.parameters_of(path)
    assert read.keys() == actions.keys()
    for name in read.keys() - {"stages", "augmentation"}:
        if kind := signatures.plain_type(read[name]):
            assert actions[name]._typehint in (kind, kind | None), name


def test_every_preset_and_overlay_passes():
    for preset in presets.presets():
        assert early("--config", preset) is None
    for overlay in presets.overlays():
        preset = {"clinical_study": "clinical", "demo_patients": str(presets.DIAGNOSIS)}.get(overlay, "cells")
        assert early("--config", preset, "--config", overlay) is None


def test_a_drawn_value_of_any_setting_is_refused_only_as_the_parser_does(late):
    classes = {path: group for group, path in groups.WITH_FIXED_CLASS.items()} | OWN_CLASSES
    settings = {
        (group, name): path
        for path, group in classes.items()
        for name in signatures.parameters_of(path)
        if name != "path"
    }
    draw, refused = random.Random(0), 0
    for (group, name), path in settings.items():
        flags = ["--model", "ClinicalEnsembles", "--data", "ClinicalTable"]
        flags += [f"--{group}", path] if path in OWN_CLASSES else []
        for value in draw.sample(VALUES, 2):
            if message := early(*flags, f"--{group}.{name}={value}"):
                refused += 1
                assert message == late(*flags, f"--{group}.{name}={value}")
    assert refused > len(settings) / 3


def test_the_saved_config_of_a_run_passes(tiny_run, tiny_table_run):
    for run in (tiny_run, tiny_table_run):
        assert early("--config", str(run / "config.yaml")) is None


@pytest.mark.parametrize(
    "line",
    [
        "--data.pth x",
        "--data.init_args.batch_s=3",
        "--data.split-by image",
        "--data.target severe",
        "--batch_size 3",
        "--verbose",
        "--trainer.max_epoks 3",
        "--data.batch_size many",
        "--data.folds 2.5",
        "--data.split_by slide",
        "--model.drop_layers layer4",
        "--model.test_time_flips maybe",
        "--trainer.precision 33",
        "--evaluation.threshold best",
        "--finetuning.stages '[{epoch: 1, lr: 1}]'",
        "--finetuning.stages '[{epochs: x, lr: 1}]'",
        "--data.path my cells",
        "--data ClinicalTable --data.batch_size 3",
        "trainr: {max_epochs: 3}",
        "trainer: {max_epoch: 3}",
        "trainer.max_epochs: some",
        "data: {pth: x}",
        "data: {init_args: {path: 3}}",
        "model: {init_args: {class_weights: even}}",
        "finetuning: {stages: [{epochs: 1, lr: 1e-3, schedule: cosine}]}",
    ],
)
def test_a_mistake_is_found_early_in_the_parsers_words(line, late):
    flags = ("--config", "cells", *flags_of(line))
    assert early(*flags) is not None
    assert early(*flags) == late(*flags)


@pytest.mark.parametrize(
    "line",
    [
        "--run_d out --trainer.max_ep 3",
        "--trainer.max_ep 3 --trainer.max_steps -1 --wandb.name=--odd --wandb.group '--so odd'",
        "--data.init_args.batch_size=8 --model.drop_layers+ layer3 --model.augmentation.zoom 0.1",
        "--model.drop_layers '[layer4]' --data.path null --model.lr 1e-3 --data.folds None",
        "--finetuning.stages '[{lr: 0.1}]'",
        "--finetuning.stages stages.yaml",
        "--finetuning.stages '[{class_path: giemsa.callbacks.Stage, init_args: {epochs: 1, lr: 1}}]'",
        "--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor val_loss --trainer.logger CSVLogger "
        "--trainer.logger.save_dir logs --model.loss CrossEntropyLoss --optimizer SGD --optimizer.momentum 0.9",
        "--data.path absent --data.dict_kwargs.path .",
        '--data.path absent --data \'{"init_args": {"path": "."}}\'',
        "--data.path absent --data data.yaml",
        "--data SyntheticCells --data.patients 3",
        "--data:keep SyntheticCells --data.patients 3",
        "--data tests.test_early_check.Tinted --data.tint 3",
        "--conf synthetic.yaml --data.patients 3",
        "data: {init_args: {patients: 3}, class_path: SyntheticCells}",
        "{model: {init_args: {lr: 1e-3}}, data.batch_size: '8', wandb: {name: 2020-01-01}, notes: {}}",
    ],
)
def test_what_the_parser_takes_is_never_refused(line, late):
    Path("stages.yaml").write_text("[{epochs: 1, lr: 0.1}]")
    Path("data.yaml").write_text("init_args: {path: .}")
    Path("synthetic.yaml").write_text("data: {class_path: SyntheticCells}")
    flags = ("--config", "cells", *flags_of(line))
    assert (early(*flags), late(*flags)) == (None, None)


@pytest.mark.parametrize(
    "flags",
    [
        ["fit"],
        ["fit", "--config", "one_stage"],
        ["fit", "--config", "broken.yaml"],
        ["fit", *TINY, "--data.path", "absent"],
        ["fit", "--config", "clinical", "--data.path", "brokn.yaml"],
        ["predict"],
        ["diagnose"],
        ["test", "--ckpt_path", "absent.ckpt"],
        ["predict", "--ckpt_path", "CKPT", "--data.pth", "."],
        ["test", "--ckpt_path", "CKPT", "--data.path", "absent", "--data.own_split", "true"],
        ["diagnose", "--ckpt_path", "CKPT", "--data.path", "absent"],
    ],
)
def test_what_is_missing_is_named_in_the_words_of_the_run(flags, tiny_run, monkeypatch):
    Path("broken.yaml").write_text("a: [")
    command, *flags = (str(best(tiny_run) if flag == "CKPT" else flag) for flag in flags)
    message = message_of(refuse_mistakes, parse_options(command, flags))
    monkeypatch.setattr("giemsa.cli.refuse_mistakes", lambda options: None)
    assert refusal(command, *flags) == f"giemsa: {message}\n"


def test_it_loads_no_large_library(tiny_run):
    script = (
        "import sys, giemsa.cli\n"
        "try: giemsa.cli.main()\n"
        "finally: print(*sorted({'torch', 'lightning', 'numpy', 'pandas'} & set(sys.modules)))"
    )
    flags = ["test", "--ckpt_path", best(tiny_run), "--trainer.precision", "32", "--data.batch_size", "many"]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("\n", "giemsa: --data.batch_size takes a whole number, not many.\n")
