"""A comparison's plots, each as an SVG image."""

import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sbnmt_jax.reports.comparison import Comparison
from sbnmt_jax.reports.table import METRICS
from sbnmt_jax.reports.trials import FUTURE_OFF, PLAIN

Systems = list[dict[str, Any]]

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser draws the text, so any script will do.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Plot(NamedTuple):
    title: str
    note: str
    svg: bytes


def plots(comparison: Comparison) -> Iterator[Plot]:
    systems, metric = comparison["systems"], METRICS[comparison["metric"]]
    main = [system for system in systems if not system["name"].endswith((PLAIN, FUTURE_OFF))]
    length = f"{comparison['length_of']} length"
    yield Plot(
        metric,
        "With 95% intervals. A paired test can tell apart systems whose intervals overlap.",
        _drawn(lambda axes: _dots(axes, systems, {"score": metric}, metric)),
    )
    edges = {"first_four": "First four", "last_four": "Last four"}
    yield Plot(
        "The first and last four words",
        "The share that stand in the same place as in the first reference, punctuation aside.",
        _drawn(lambda axes: _dots(axes, systems, edges, "Accuracy, %")),
    )
    yield Plot(
        "Accuracy by relative position",
        "The share of the words in each tenth of the reference found in that tenth of the output.",
        _drawn(lambda axes: _lines(axes, main, "by_position", "Tenth", "Accuracy, %")),
    )
    yield Plot(
        f"{metric} by {length}",
        "Groups of about equal size.",
        _drawn(lambda axes: _lines(axes, main, "by_length", "Words", metric)),
    )
    if any(system["by_beam"] for system in systems):
        yield Plot(
            f"{metric} by beam size",
            "An SB beam is shared by both directions. A reranker gives it to each of its models.",
            _drawn(lambda axes: _lines(axes, main, "by_beam", "Beam size", metric)),
        )
    if models := [system for system in systems if "won_by_l2r" in system]:
        yield Plot(
            "The share won by each direction",
            "A text that both found counts for the higher scorer; in a reranker, for L2R.",
            _drawn(lambda axes: _shares(axes, models)),
        )
    yield Plot(
        "Length ratio",
        "Output words over reference words. BLEU penalises a ratio below 1.",
        _drawn(lambda axes: _dots(axes, systems, {"length_ratio": "Ratio"}, "Ratio")),
    )


def _drawn(draw: Callable[[Axes], None]) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, image = Figure(figsize=(6.4, 3.6)), io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(image, format="svg", bbox_inches="tight", metadata={"Date": None})
    return image.getvalue()


def _one_to_a_row(axes: Axes, systems: Systems) -> np.ndarray:
    rows = np.arange(len(systems))
    axes.set_yticks(rows, [system["name"] for system in systems])
    axes.set_ylim(len(systems) - 0.5, -0.5)
    return rows


def _dots(axes: Axes, systems: Systems, labels: dict[str, str], unit: str) -> None:
    rows = _one_to_a_row(axes, systems)
    for (key, label), marker in zip(labels.items(), "oD", strict=False):
        margins = [system["margin"] for system in systems] if key == "score" else None
        axes.errorbar(
            [system[key] for system in systems], rows, xerr=margins, fmt=marker, label=label
        )
    axes.set_xlabel(unit)
    axes.grid(alpha=0.3)
    if len(labels) > 1:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _shares(axes: Axes, systems: Systems) -> None:
    rows, forward = _one_to_a_row(axes, systems), [system["won_by_l2r"] for system in systems]
    axes.barh(rows, forward, label="L2R")
    axes.barh(rows, [system["won_by_r2l"] for system in systems], left=forward, label="R2L")
    axes.set_xlabel("Sentences, %")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _lines(axes: Axes, systems: Systems, key: str, across: str, up: str) -> None:
    lines, names = [], []
    for i, system in enumerate(systems):
        if points := system[key]:
            points = points if isinstance(points, dict) else dict(enumerate(points, 1))
            style = f"C{i % 10}{'os^'[i // 10 % 3]}-"  # A system looks the same in every plot.
            lines += axes.plot(list(map(str, points)), list(points.values()), style, markersize=3)
            names.append(system["name"])
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.3)
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1))
