"""Plots of predictions tables. `tables` maps a legend's label, such as a split, to its table."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_curve

from giemsa.evaluation.intervals import wilson
from giemsa.evaluation.metrics import calibration_bin, confidence_and_hit
from giemsa.evaluation.predictions import indices_of, probabilities_of
from giemsa.report.style import BLUE, GREY, ORANGE, panels, shorten, styled
from giemsa.report.wording import metric_title

Tables = Mapping[str, pd.DataFrame]

_MOST_PATIENTS = 30
_MOST_CLASSES = 12


@styled
def history(epochs: pd.DataFrame) -> Figure:
    figure, (loss, accuracy) = panels(2)
    for axes, column, label, colour in (
        (loss, "train_loss", "training", GREY),
        (loss, "val_loss", "validation", BLUE),
        (accuracy, "val_accuracy", "validation", BLUE),
    ):
        if column in epochs:
            axes.plot(epochs["epoch"] + 1, epochs[column], marker=".", color=colour, label=label)
    for axes, name in ((loss, "Loss"), (accuracy, "Validation accuracy, before calibration")):
        axes.set(xlabel="Epoch", title=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for epoch in epochs["epoch"][epochs["stage"].diff() > 0]:
            axes.axvline(epoch + 0.5, color=GREY, linestyle=":")
    loss.legend()
    return figure


@styled
def confusions(matrices: Mapping[str, list[list[int]]], classes: Sequence[str]) -> Figure:
    side = min(2.0 + 0.4 * len(classes), 8)
    figure, all_axes = panels(len(matrices), side + 0.4, side, across=3)
    names = [shorten(name) for name in classes]
    if is_pair := len(names) == 2:
        # They stand side by side, and not aslant.
        names = [textwrap.fill(name, 14) for name in names]
    for axes, (title, rows) in zip(all_axes, matrices.items(), strict=True):
        counts = np.array(rows)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts) if len(classes) <= _MOST_CLASSES else ():
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
        axes.set(title=shorten(title), xlabel="Called", ylabel="Labelled")
        axes.set_xticks(range(len(names)), names, rotation=0 if is_pair else 40, ha="center" if is_pair else "right")
        axes.set_yticks(range(len(names)), names, rotation=90 if is_pair else 0, va="center")
    return figure


@styled
def roc(tables: Tables, classes: Sequence[str]) -> Figure:
    figure, (axes,) = panels(1, 4.8, 3.8)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="chance")
    for name, truth, score in _curves(tables, classes):
        false_rate, true_rate, _ = roc_curve(truth, score)
        axes.plot(false_rate, true_rate, label=f"{name} (AUC {auc(false_rate, true_rate):.3f})")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    axes.legend(loc="lower right", fontsize=8)
    return figure


@styled
def precision_recall(tables: Tables, classes: Sequence[str]) -> Figure:
    figure, (axes,) = panels(1, 4.8, 3.8)
    for name, truth, score in _curves(tables, classes):
        precision, recall, _ = precision_recall_curve(truth, score)
        label = f"{name} (AP {average_precision_score(truth, score):.3f})"
        axes.step(recall, precision, where="post", label=label)
    axes.set(xlabel="Sensitivity (recall)", ylabel="Precision", ylim=(0, 1.03))
    if axes.lines:
        axes.legend(loc="lower left", fontsize=8)
    return figure


@styled
def false_alarms(tables: Tables, classes: Sequence[str]) -> Figure:
    figure, (axes,) = panels(1, 4.8, 3.8)
    for name, truth, score in _curves(tables, classes):
        false_rate, true_rate, _ = roc_curve(truth, score)
        axes.step(1000 * false_rate, true_rate, where="post", label=name)
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xticks([0, 1, 3, 10, 30, 100], ["0", "1", "3", "10", "30", "100"])
    axes.set(
        xlabel="False alarms for each 1,000 healthy cells", ylabel="Sensitivity", xlim=(-0.05, 100), ylim=(0, 1.03)
    )
    if axes.lines:
        axes.legend(loc="lower right")
    return figure


@styled
def detection(tables: Tables) -> Figure:
    """Of objects that were `boxed`, or `found` with a `probability`, or both."""
    figure, (axes,) = panels(1, 4.8, 3.8)
    for name, table in tables.items():
        hits = table[table["found"]].sort_values("probability", ascending=False)["boxed"].cumsum()
        axes.plot(hits / max(table["boxed"].sum(), 1), hits / np.arange(1, len(hits) + 1), label=name)
    axes.set(xlabel="Sensitivity (recall)", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.03))
    if axes.lines:
        axes.legend(loc="lower left")
    return figure


@styled
def reliability(tables: Tables, classes: Sequence[str]) -> Figure:
    figure, (axes,) = panels(1, 4.8, 3.8)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="perfect")
    for name, table in tables.items():
        confidence, hit = confidence_and_hit(probabilities_of(table, classes), indices_of(table["label"], classes))
        bins = pd.DataFrame({"confidence": confidence, "hit": hit}).groupby(calibration_bin(confidence))
        means, (low, high) = bins.mean(), wilson(bins["hit"].sum().to_numpy(), bins.size().to_numpy())
        margins = np.abs([means["hit"] - low, high - means["hit"]])
        axes.errorbar(means["confidence"], means["hit"], margins, marker="o", markersize=4, elinewidth=0.6, label=name)
    axes.set(xlabel="Predicted probability", ylabel="Observed share")
    axes.legend(loc="upper left")
    return figure


@styled
def batch_accuracy(tables: Tables, batch_size: int) -> Figure:
    figure, (axes,) = panels(1, 4.8, 3.8)
    accuracies = []
    for table in tables.values():
        right = (table["label"] == table["prediction"]).sample(frac=1, random_state=0)
        accuracies.append(right.groupby(np.arange(len(right)) // batch_size).mean())
    axes.boxplot(accuracies, tick_labels=list(tables), medianprops={"color": ORANGE})
    axes.set(ylabel=f"Accuracy in random batches of {batch_size}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled
def embeddings(tables: Tables, classes: Sequence[str]) -> Figure:
    figure, all_axes = panels(2 * len(tables))
    views = [(name, table, *method) for name, table in tables.items() for method in (("pca", "PCA"), ("tsne", "t-SNE"))]
    for axes, (name, table, prefix, title) in zip(all_axes, views, strict=True):
        for label in classes:
            points = table[table["label"] == label]
            axes.scatter(
                points[f"{prefix}_x"], points[f"{prefix}_y"], s=6, alpha=0.6, linewidths=0, label=f" {shorten(label)}"
            )
        axes.set(title=f"{title}, {name}", xticks=[], yticks=[])
    all_axes[0].legend(markerscale=2.5)
    return figure


@styled
def examples(images: Mapping[str, np.ndarray]) -> Figure:
    shown = [(name, pixels) for name, pixels in images.items() if len(pixels)][:_MOST_CLASSES]
    figure, all_axes = panels(len(shown), 7, 1.2, across=1)
    for axes, (name, pixels) in zip(all_axes, shown, strict=True):
        axes.imshow(np.concatenate(list(pixels), axis=1))
        axes.set_title(shorten(name), loc="left")
        axes.set_anchor("W")
        axes.axis("off")
    return figure


@styled
def patient_errors(patients: pd.DataFrame) -> Figure:
    worst = patients.assign(rate=patients["errors"] / patients["cells"]).nlargest(_MOST_PATIENTS, "rate")[::-1]
    figure, (axes,) = panels(1, 4.8, 1.1 + 0.19 * len(worst))
    low, high = wilson(worst["errors"].to_numpy(), worst["cells"].to_numpy())
    labels = [f"{shorten(row.patient)} ({row.errors}/{row.cells})" for row in worst.itertuples()]
    margins = np.abs([worst["rate"] - low, high - worst["rate"]])
    axes.barh(range(len(worst)), worst["rate"], xerr=margins, tick_label=labels, error_kw={"elinewidth": 0.6})
    axes.axvline(patients["errors"].sum() / patients["cells"].sum(), color=ORANGE, label="all patients")
    axes.set(xlabel="Share called wrongly")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="lower right")
    return figure


@styled
def faithfulness(curves: Sequence[tuple[str, np.ndarray, np.ndarray]], titles: Mapping[str, str]) -> Figure:
    figure, (deletion, insertion) = panels(2)
    for name, title in titles.items():
        means = np.mean([pair for method, *pair in curves if method == name], axis=0)
        for axes, mean in zip((deletion, insertion), means, strict=True):
            look = {"color": GREY, "linestyle": "--"} if name == "random" else {}
            axes.plot(np.linspace(0, 1, len(mean)), mean, label=title, **look)  # type: ignore[arg-type]
    deletion.set(
        title="Deletion: should fall early", xlabel="Share of pixels blurred", ylabel="Probability of the call"
    )
    insertion.set(title="Insertion: should rise early", xlabel="Share of pixels restored")
    insertion.legend(loc="lower right")
    return figure


@styled
def forest(series: Sequence[tuple[str, Mapping[str, Mapping[str, Any]]]], metrics: Sequence[str]) -> Figure:
    """Each series has a name, which others may share, and its estimates by row and then by metric."""
    # A row that they all end with stays last.
    rows = list(dict.fromkeys(row for _, estimates in reversed(series) for row in reversed(list(estimates))))
    names = list(dict.fromkeys(name for name, _ in series))
    height = min(1.2 + len(rows) * (0.16 + 0.1 * len(series)) + 0.1 * len(names), 14)
    figure, all_axes = panels(len(metrics), 4, height)
    offsets = np.linspace(0.45, -0.45, len(series) + 2)[1:-1]
    for axes, metric in zip(all_axes, metrics, strict=True):
        for (name, estimates), offset in zip(series, offsets, strict=True):
            points = pd.DataFrame([one[metric] for one in estimates.values()], dtype=float)
            places, colour = pd.Index(rows).get_indexer(list(estimates)) + offset, f"C{names.index(name)}"
            axes.hlines(places, points["low"], points["high"], color=colour, linewidth=0.8)
            axes.plot(points["value"], places, "o", color=colour, markersize=4, label=f" {shorten(name)}")
        axes.set(xlabel=metric_title(metric), ylim=(-0.6, len(rows) - 0.4))
        axes.set_yticks(range(len(rows)), [shorten(row) if axes in all_axes[::2] else "" for row in rows])
    marks = {line.get_label(): line for line in all_axes[0].lines}
    figure.legend(handles=list(marks.values()), loc="outside upper center", ncols=2)
    return figure


def _curves(tables: Tables, classes: Sequence[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A curve for each table. With more classes, one for each class, or pooled over them for many tables."""
    for name, table in tables.items():
        scores, truth = probabilities_of(table, classes), np.eye(len(classes))[indices_of(table["label"], classes)]
        if len(classes) == 2:
            candidates = [(name, truth[:, 1], scores[:, 1])]
        elif len(tables) > 1 or len(classes) > _MOST_CLASSES:
            candidates = [(name, truth.ravel(), scores.ravel())]
        else:
            candidates = list(zip(classes, truth.T, scores.T, strict=True))
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        yield from ((f" {shorten(label)}", hits, score) for label, hits, score in candidates if 0 < hits.mean() < 1)
