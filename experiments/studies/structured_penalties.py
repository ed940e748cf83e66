"""Compares group lasso and the tree norms with L1 and L2, on 100,000 words of Penn Treebank."""

import itertools
from typing import Any

from ..reports.figures import draw_lines, fit_scale
from .lab import Lab, Outcome

ORDERS = [3, 5, 7]
STRENGTHS = [0.15, 0.22, 0.33, 0.5, 0.75, 1.1]
ADDED_L2 = 1 / 6
PENALTIES = ["L2", "tree_l2", "L1", "group_lasso", "tree_linf"]


def changes(penalty: str, strength: float) -> dict[str, Any]:
    name, plus_l2, _ = penalty.partition(" + L2")
    others = {"reg.l1": 0, "reg.l2": ADDED_L2 if plus_l2 else 0.0}
    if name in ("L1", "L2"):
        return others | {f"reg.{name.lower()}": strength}
    return others | {"reg.name": name, "reg.args.strength": strength}


def run(lab: Lab) -> Outcome:
    penalties = lab.some(PENALTIES + [f"{name} + L2" for name in PENALTIES[1:]])
    orders, strengths = lab.some(ORDERS, 1), lab.some(STRENGTHS)
    configs = {}
    for order in orders:
        base = lab.config("ptb_ngram5", {"features.order": order}, words=100_000)
        for penalty, strength in itertools.product(penalties, strengths):
            configs[f"{penalty}_{order}_{strength}"] = base.replace(changes(penalty, strength))
    results = lab.train(configs)

    def curve(penalty: str, order: int) -> list[tuple[float, float]]:
        return [(x, results[f"{penalty}_{order}_{x}"]["valid_perplexity"]) for x in strengths]

    rows: list[dict[str, Any]] = []
    for penalty in penalties:
        row: dict[str, Any] = {"penalty": penalty}
        for order in orders:
            strength, row[f"valid, {order}"] = min(curve(penalty, order), key=lambda p: p[1])
        best = results[f"{penalty}_{orders[-1]}_{strength}"]
        row |= {"strength": strength, "non-zero": best["num_nonzero"]}
        rows.append(row | {"test": best["test_perplexity"], "ended": best["stop_reason"]})
    with lab.drawing(panels=2) as (by_strength, by_order):
        lines = {penalty: curve(penalty, orders[-1]) for penalty in penalties}
        labels = {"xlabel": f"strength, at order {orders[-1]}", "ylabel": "validation perplexity"}
        fit_scale(by_strength, strengths)
        draw_lines(by_strength, lines, **labels)
        lowest = min(row[f"valid, {orders[-1]}"] for row in rows)
        by_strength.set_ylim(0.98 * lowest, 1.35 * lowest)
        lines = {row["penalty"]: [(n, row[f"valid, {n}"]) for n in orders] for row in rows}
        draw_lines(by_order, lines, xlabel="order, each at its best strength")
        by_order.set_xticks(orders)
    winner = min(rows, key=lambda row: row[f"valid, {orders[-1]}"])
    return Outcome(
        rows,
        f"At order {orders[-1]}, the best on validation text is {winner['penalty']}. "
        f"Kneser-Ney gives {best['kneser_ney_valid_perplexity']:.2f} there.",
    )
