"""A forest plot: estimates with their intervals, one row each."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from giemsa.evaluation.intervals import Estimate
from giemsa.report.style import BLUE, panels, shorten, styled
from giemsa.report.wording import metric_title


@styled
def forest(rows: Mapping[str, Mapping[str, Estimate]], metrics: Sequence[str]) -> Figure:
    figure, all_axes = panels(len(metrics), 1.7 + 2.4 / len(metrics), 0.9 + 0.24 * len(rows), across=len(metrics))
    places = np.arange(len(rows))
    for axes, metric in zip(all_axes, metrics, strict=True):
        value, low, high = (
            np.array([row.get(metric, {}).get(end) for row in rows.values()], dtype=float)
            for end in ("value", "low", "high")
        )
        axes.hlines(places, low, high, color=BLUE, linewidth=1)
        axes.plot(value, places, "o", color=BLUE, markersize=4)
        axes.set(title=metric_title(metric), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(places, [shorten(name) if axes is all_axes[0] else "" for name in rows])
        axes.grid(axis="x", linewidth=0.4)
    return figure
