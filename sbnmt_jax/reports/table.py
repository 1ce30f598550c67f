"""A comparison's main table, for the terminal and for the report."""

from typing import Any

from sbnmt_jax.reports.comparison import Comparison

METRICS = {"bleu": "BLEU", "rougeL": "ROUGE-L"}

_FIGURES = [
    ("chrF", "chrf", "{:.1f}"),
    ("Length ratio", "length_ratio", "{:.3f}"),
    ("Parameters", "parameters", "{:,.0f}"),
    ("Training tokens/s", "training_tokens_per_second", "{:,.0f}"),
    ("Decoded sentences/s", "decoded_sentences_per_second", "{:,.0f}"),
]


def rows_of(comparison: Comparison) -> list[list[str]]:
    """The heading and a row for each system, without the columns that none of them fills."""
    systems = comparison["systems"]
    baseline = systems[0]["name"]
    columns = {
        "System": [s["name"] for s in systems],
        METRICS[comparison["metric"]]: [f"{s['score']:.2f} ± {s['margin']:.2f}" for s in systems],
        "Gain": ["", *(f"{s['gain']:+.2f}" for s in systems[1:])],
        "p": ["", *(f"{s['p'][baseline]:.3f}" for s in systems[1:])],
        "Training, all stages": [_cost(s) for s in systems],
        "Seeds": [_seeds(s["seeds"]) for s in systems],
        "Search": ["; ".join(dict.fromkeys(map(_search, s["search"]))) for s in systems],
    }
    for title, key, form in _FIGURES:
        columns[title] = [form.format(s[key]) if key in s else "" for s in systems]
    filled = [[title, *column] for title, column in columns.items() if any(column)]
    return [list(row) for row in zip(*filled, strict=True)]


def as_text(comparison: Comparison) -> str:
    from tabulate import tabulate

    heading, *rows = rows_of(comparison)
    return tabulate(rows, heading, tablefmt="github", disable_numparse=True)


def _cost(system: dict[str, Any]) -> str:
    if "training_steps" not in system:
        return ""
    cost = f"{system['training_steps']:,.0f} steps, {system['training_tokens']:,.0f} tokens"
    return cost + " after init_from" * bool(system["after_init_from"])


def _seeds(scores: list[float]) -> str:
    return ", ".join(f"{score:.1f}" for score in scores) if len(scores) > 1 else ""


def _search(search: dict[str, Any]) -> str:
    ways = {"rescore": ", rescored", "join": ", joined", "mbr": ", MBR"}
    chosen = "".join(said for key, said in ways.items() if search[key])
    return f"beam {search['beam_size']}, α {search['alpha']:g}{chosen}"
