"""The methods paragraph of an image classifier."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from lightning import Trainer

from giemsa.datamodules.images.pictures import PictureDataModule
from giemsa.errors import format_series
from giemsa.files import read_json
from giemsa.jobs import methods as shared
from giemsa.jobs.methods import Procedure, Training
from giemsa.lightning_modules.averaging import averaging_settings
from giemsa.lightning_modules.images.backbones import PRETRAINED
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.lightning_modules.images.network import HEAD_WIDTH
from giemsa.report.methods import Methods, installed_versions, known_references
from giemsa.report.wording import format_count
from giemsa.runs.files import RunFiles, csv_if_there, json_if_there
from giemsa.runs.folder import RunFolder

# By the start of a timm name.
_ARCHITECTURES = {
    r"resnet\d+$": "resnet",
    r"vgg\d": "vgg",
    "mobilenetv2": "mobilenetv2",
    "inception_v3": "inception_v3",
    "inception_resnet_v2": "inception_resnet",
    "(legacy_)?xception$": "xception",
    r"vit_(tiny|small|base|large)_patch": "vit",
}
_METRICS = {"val_loss": "validation loss", "train_loss": "training loss", "val_roc_auc": "validation ROC AUC"}
_LIBRARIES_OF_MAPS = {
    **dict.fromkeys(("gradcam", "gradcam_plus_plus", "layercam", "shap", "integrated_gradients"), "captum"),
    "lime": "lime",
}


def describe_cells(
    trainer: Trainer, model: ImageModel, data: PictureDataModule, files: RunFiles, procedure: Procedure
) -> Methods:
    summary, samples, metrics = read_json(files.summary), data.samples, json_if_there(files.metrics)
    is_nih = data.path is None and data.download and not data.synthetic
    settings = procedure.decision if "val" in metrics else None
    topics = {
        "data": shared.describe_data(samples, data.unit, data, procedure),
        "source": "They are the thin-smear cells of the U.S. National Library of Medicine [@nih]." if is_nih else "",
        **shared.describe_split(samples, data.unit, data, summary, procedure, model.provenance),
        **describe_network(trainer, model, data, files, procedure),
        **shared.describe_decision(summary["decision"], len(model.classes), settings),
    }
    if "test" in metrics:
        if uncalled := len(data.rows("test")) - metrics["test"]["n"]:
            left_out = format_count(uncalled, "test image")
            topics["left out"] = f"The metrics leave out {left_out} that the model refused as not of its kind."
        topics["intervals"] = shared.describe_intervals(samples, data.unit, summary, metrics)
    return with_explanations_and_software(topics, trainer, data, files, procedure)


def with_explanations_and_software(
    topics: dict[str, str], trainer: Trainer, data: PictureDataModule, files: RunFiles, procedure: Procedure
) -> Methods:
    titles = json_if_there(files.methods).get("titles", {})
    libraries = dict.fromkeys(_LIBRARIES_OF_MAPS[name] for name in titles if name in _LIBRARIES_OF_MAPS)
    topics |= {"explanations": _describe_maps(files, titles), **shared.describe_computing(trainer, data, procedure)}
    return Methods(topics, installed_versions("torch", "lightning", "timm", *libraries))


def name_network(model: ImageModel) -> str:
    family = model.backbone_name.rpartition("/")[2].partition(".")[0]
    citation = "".join(f" [@{key}]" for pattern, key in _ARCHITECTURES.items() if re.match(pattern, family))
    without = f" without {format_series(model.drop_layers)}" if model.drop_layers else ""
    return f"timm's {model.backbone_name}{citation}{without}"


def describe_network(
    trainer: Trainer, model: ImageModel, data: PictureDataModule, files: RunFiles, procedure: Procedure
) -> dict[str, str]:
    side = model.image_size
    topics = {
        "model": f"The classifier was {name_network(model)}, followed by {model.pooling} pooling and a hidden layer of "
        f"{HEAD_WIDTH:,} units, on images of {side} × {side} pixels."
    }
    if procedure.purpose.learns:
        topics["weights"] = _describe_start(model, data, files)
        topics["augmentation"] = model.augmenter.describe()
        topics["optimiser"] = _describe_optimiser(trainer, model, data, procedure.training)
        history = csv_if_there(files.history)
        topics["epochs"] = _describe_epochs(trainer, history, procedure.training)
        topics["chosen epoch"] = _describe_choice(history, procedure.training)
    else:
        topics["weights"] = "It had been trained in an earlier run, and its weights were not changed."
    if model.test_time_flips:
        topics["orientations"] = "Predictions were averaged over four orientations."
    return topics


def _describe_start(model: ImageModel, data: PictureDataModule, files: RunFiles) -> str:
    if (state := RunFolder(files).state) is not None:
        was_trained = bool(state.identity.get("checkpoint"))
    else:
        # A trainer that was started by hand leaves no run.json, but the model knows of samples beyond these.
        seen, own = model.provenance, set(data.samples["digest"].iloc[data.rows("train", "val")])
        was_trained = seen is not None and (seen.is_partial or len(seen.seen_contents) > len(own))
    if was_trained:
        return "It started from the weights of a model that giemsa had trained earlier."
    if model.weights != PRETRAINED:
        return f"It started from {'backbone weights in a local file' if model.weights else 'random weights'}."
    if model.backbone_config is not None:
        return "The backbone started from the weights that were saved with it."
    tag = getattr(model.network.backbone, "pretrained_cfg", {}).get("tag") or ""
    # A tag such as `mae` or `clip_laion2b_ft_in1k` names other data, or more.
    is_imagenet = re.fullmatch(r"(tv2?|tf|a\d|ra\d?|augreg|orig|gluon)_in2?1k(_ft_in1k)?", tag)
    source = " on ImageNet [@imagenet]" if is_imagenet else ""
    return f"The backbone started from timm's {f'weights {tag}'.strip()}, pretrained{source}."


def _describe_optimiser(trainer: Trainer, model: ImageModel, data: PictureDataModule, training: Training) -> str:
    optimizer, loss = trainer.optimizers[0], model.sample_loss.description
    name, decay = type(optimizer).__name__, optimizer.defaults.get("weight_decay")
    name = {"AdamW": "AdamW [@adamw]" if decay else "Adam [@adam]", "Adam": "Adam [@adam]"}.get(name, name)
    if any(group.get("use_fallback") for group in optimizer.param_groups):
        name = f"AdamW [@adamw], with {name} for the finder's convolutions"
    details = {
        f"batches of {data.batch_size * trainer.accumulate_grad_batches:,}": True,
        f"a weight decay of {decay or 0:g}": decay,
        f"dropout of {model.dropout:g} in the head": model.dropout,
        f"gradients clipped at {trainer.gradient_clip_val}": trainer.gradient_clip_val,
        "fixed BatchNorm statistics": training.freezes_batchnorm,
        "averaged weights": "weight averaging.class_path" in averaging_settings(trainer),
    }
    weighted = "" if model.loss_weights is None else ", weighted so that each class counted equally,"
    return (
        f"The {loss['class_path'] if loss else 'cross-entropy'}{weighted} was minimised by {name}, "
        f"using {format_series(detail for detail, applies in details.items() if applies)}."
    )


def _describe_epochs(trainer: Trainer, history: pd.DataFrame, training: Training) -> str:
    rate = trainer.optimizers[0].defaults["lr"]
    total = f"Training ran for {format_count(len(history) or trainer.current_epoch, 'epoch')}"
    steps = f"({format_count(trainer.global_step, 'step')})"
    if not training.stages:
        under = f" under {training.scheduler}" if training.scheduler else ""
        return f"{total} {steps}, with an initial learning rate of {rate:.3g}{under}."
    if history.empty:
        return f"{total} {steps}."
    ran = ((training.stages[int(number) - 1], epochs["lr"].tolist()) for number, epochs in history.groupby("stage"))
    parts = (stage.describe(rates, stage.lr * rate / training.stages[0].lr, training.scheduler) for stage, rates in ran)
    return f"{total} {steps}: {'; then '.join(parts)}."


def _describe_choice(history: pd.DataFrame, training: Training) -> str:
    if training.best is None:
        return "The weights of the last epoch were kept."
    name, mode, score = training.best
    epochs = history["epoch"][np.isclose(history[name], score, rtol=1e-9, atol=0)].tolist() if name in history else []
    # A validation within an epoch has no row of its own.
    which = f", those of epoch {epochs[0] + 1}," if len(epochs) else ""
    title = _METRICS.get(name, re.sub("^val_", "validation ", name).replace("_", " "))
    return f"The weights with the {'lowest' if mode == 'min' else 'highest'} {title}{which} were kept."


def _describe_maps(files: RunFiles, titles: Mapping[str, str]) -> str:
    names = [
        f"{title} [@{name}]" if name in known_references() else title
        for name, title in titles.items()
        if name != "random"
    ]
    if not names:
        return ""
    images = format_count(len(csv_if_there(files.cases)), "image")
    text = f"The calls on {images} were explained by {format_series(names)}."
    if faithfulness := json_if_there(files.faithfulness):
        text += f" On {faithfulness['random']['n']:,} of them, each map was compared with a random one by deletion "
        text += "and insertion [@deletion]."
    if files.checks.exists():
        text += " The maps were also checked by scrambling the weights [@sanity_checks]."
    return text
