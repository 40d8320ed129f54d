"""What the command says of a mistake in its flags, its configs or its paths."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from giemsa.commands import presets
from giemsa.commands.options import parse_options, require_paths
from giemsa.commands.session import Session
from giemsa.datamodules import CellImages
from giemsa.errors import UserError
from tests.helpers import FORMAT_2, TINY, best, refusal

CHECKPOINT = best(FORMAT_2 / "cells")
OF_ANOTHER_PRESET = "There is no setting '{0}' here. --data.{0} goes with the presets that take it; see --help."


class Tinted(CellImages):
    def __init__(self, tint: int = 0, **kwargs):
        super().__init__(**kwargs)


@pytest.fixture(scope="module")
def parser():
    """The session's own parser. Building it once saves most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "_set_seed", lambda session: None)
        return Session(parse_options("fit", ["--config", "clinical"]), {"run_dir": "run"}).parser


@pytest.fixture
def mistake_in(parser):
    def parse(*flags):
        options = parse_options("fit", list(flags))
        files = [f"--config={path}" for config in options.config for path in presets.resolve(config)]
        try:
            require_paths(options)
            parser.parse_args([*files, *options.flags])
        except UserError as error:
            return str(error)
        return None

    return parse


def flags_of(line):
    """A line that is no flag is the content of a config."""
    if line.startswith("--"):
        return shlex.split(line)
    Path("mine.yaml").write_text(line)
    return ["--config", "mine.yaml"]


@pytest.mark.parametrize("preset", presets.presets())
def test_every_preset_passes(preset, mistake_in):
    assert mistake_in("--config", preset) is None


@pytest.mark.parametrize("overlay", presets.overlays())
def test_every_overlay_passes(overlay, mistake_in):
    preset = {"clinical_study": "clinical", "demo_patients": str(presets.DIAGNOSIS), "from_scratch": "fields"}.get(
        overlay, "cells"
    )
    assert mistake_in("--config", preset, "--config", overlay) is None


def test_the_saved_config_of_a_run_passes(tiny_run, tiny_table_run, mistake_in):
    for run in (tiny_run, tiny_table_run):
        assert mistake_in("--config", str(run / "config.yaml")) is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--data.pth x", "There is no setting 'pth'. Did you mean --data.path?"),
        ("--data.init_args.batch_s=3", "There is no setting 'batch_s'. Did you mean --data.batch_size?"),
        ("--data.split-by image", "There is no setting 'split-by'. Did you mean --data.split_by?"),
        ("--data.target severe", OF_ANOTHER_PRESET.format("target")),
        ("--batch_size 3", OF_ANOTHER_PRESET.format("batch_size")),
        ("--verbose", "There is no setting 'verbose'. See --help."),
        ("--trainer.max_epoks 3", "There is no setting 'trainer.max_epoks'. Did you mean --trainer.max_epochs?"),
        ("--data.batch_size many", "--data.batch_size takes a whole number, not many."),
        ("--data.folds 2.5", "--data.folds takes a whole number, not 2.5."),
        ("--data.split_by slide", "--data.split_by takes patient or image, not slide."),
        ("--model.drop_layers layer4", "--model.drop_layers takes a list such as '[a, b]', not layer4."),
        ("--model.test_time_flips maybe", "--model.test_time_flips takes true or false, not maybe."),
        (
            "--trainer.precision 33",
            "--trainer.precision takes 64, 32, 16, transformer-engine, transformer-engine-float16, "
            "16-true, 16-mixed, bf16-true, bf16-mixed, 32-true, 64-true or bf16, not 33.",
        ),
        ("--evaluation.threshold best", "--evaluation.threshold takes a number or balanced, not best."),
        ("--finetuning.stages '[{epoch: 1, lr: 1}]'", "There is no setting 'epoch'. See --help."),
        ("--finetuning.stages '[{epochs: x, lr: 1}]'", "--finetuning.stages.epochs takes a whole number, not x."),
        (
            "--data.path my cells",
            "'cells' follows no flag. Put quotes around a path with spaces, or see --help for the flags.",
        ),
        ("--data ClinicalTable --data.batch_size 3", OF_ANOTHER_PRESET.format("batch_size")),
        ("trainr: {max_epochs: 3}", "There is no setting 'trainr.max_epochs'. Did you mean --trainer.max_epochs?"),
        ("trainer: {max_epoch: 3}", "There is no setting 'max_epoch'. Did you mean --trainer.max_epochs?"),
        ("trainer.max_epochs: some", "--trainer.max_epochs takes a whole number, not some."),
        ("data: {pth: x}", "There is no setting 'pth'. Did you mean --data.path?"),
        ("data: {init_args: {path: 3}}", "--data.path takes text, not 3."),
        ("model: {init_args: {class_weights: even}}", "--model.class_weights takes none or balanced, not even."),
        (
            "finetuning: {stages: [{epochs: 1, lr: 1e-3, schedule: cosine}]}",
            "--finetuning.stages.schedule takes plateau, one_cycle or constant, not cosine.",
        ),
        ("--trainer.calbacks x", "There is no setting 'trainer.calbacks'. Did you mean --trainer.callbacks?"),
        ("--data tests.test_mistakes.Tinted --data.tnt 3", "There is no setting 'tnt'. Did you mean --data.tint?"),
    ],
)
def test_a_mistake_gets_a_sentence_or_two(line, message, mistake_in):
    assert mistake_in("--config", "cells", *flags_of(line)) == message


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
        "--data tests.test_mistakes.Tinted --data.tint 3",
        "--conf synthetic.yaml --data.patients 3",
        "data: {init_args: {patients: 3}, class_path: SyntheticCells}",
        "{model: {init_args: {lr: 1e-3}}, data.batch_size: '8', wandb: {name: 2020-01-01}, notes: {}}",
    ],
)
def test_each_of_the_parsers_forms_is_taken(line, mistake_in):
    Path("stages.yaml").write_text("[{epochs: 1, lr: 0.1}]")
    Path("data.yaml").write_text("init_args: {path: .}")
    Path("synthetic.yaml").write_text("data: {class_path: SyntheticCells}")
    assert mistake_in("--config", "cells", *flags_of(line)) is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["fit"], "Start with a preset, as in --config cells."),
        (["fit", "--config", "one_stage"], "Start with a preset, as in --config cells."),
        (["fit", "--config", "broken.yaml"], "broken.yaml is not valid YAML"),
        (["fit", *TINY, "--data.path", "absent"], "The data is not there: {}/absent.\n"),
        (["fit", "--config", "clinical", "--data.path", "brokn.yaml"], "Did you mean {}/broken.yaml?"),
        (["predict"], "Give --ckpt_path: the checkpoints/best.ckpt of a run."),
        (["diagnose"], "Give --data.path: a folder for each patient"),
        (["test", "--ckpt_path", "absent.ckpt"], "There is no checkpoint at absent.ckpt."),
        (["predict", "--ckpt_path", CHECKPOINT, "--data.pth", "."], "Did you mean --data.path?"),
        (["test", "--ckpt_path", CHECKPOINT, "--data.batch_size", "many"], "takes a whole number, not many."),
        (["test", "--ckpt_path", CHECKPOINT, "--data.path", "absent", "--data.own_split", "true"], "data has moved"),
        (["diagnose", "--ckpt_path", CHECKPOINT, "--data.path", "absent"], "The data is not there: {}/absent.\n"),
    ],
)
def test_what_is_missing_is_named_alike_before_and_after_the_imports(flags, message, monkeypatch):
    Path("broken.yaml").write_text("a: [")
    said = refusal(*flags)
    assert message.format(Path.cwd()) in said
    monkeypatch.setattr("giemsa.cli.require_paths", lambda options: None)
    assert refusal(*flags) == said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["fit", "--config", "cell"], "neither a file nor a preset"),
        (["fit", "--config", "cells", "--data.path=absent"], "The data is not there"),
        (["test", "--ckpt_path", "absent.ckpt"], "There is no checkpoint"),
    ],
)
def test_a_missing_path_is_named_before_any_large_library_loads(flags, message):
    script = (
        "import sys, giemsa.cli\n"
        "try: giemsa.cli.main()\n"
        "finally: print(*sorted({'torch', 'lightning', 'numpy', 'pandas'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, check=False)
    assert done.stdout == "\n"
    assert message in done.stderr
