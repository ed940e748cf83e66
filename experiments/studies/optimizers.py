"""Plots distance from the optimum against time, for factored trigrams on some of Penn Treebank."""

from loglin_jax.training.run_log import RunLog

from ..reports.figures import draw_lines
from ..runs.runner import Runner
from .lab import Lab, Outcome

SMOOTH = {"reg.l1": 0, "reg.l2": 0.5, "softmax.classes": 60, "features.order": 3}
FLOOR = 1e-6


def run(lab: Lab) -> Outcome:
    base = lab.config("ptb_ngram5", SMOOTH | {"optim.tol": FLOOR, "optim.patience": None}, 50_000)
    pipeline = Runner(lab.progress).pipeline
    curves: dict[str, list[tuple[float, float]]] = {}

    def curve(name: str, l1: float = 0, **limits: int) -> list[tuple[float, float]]:
        changes = {f"optim.{key}": value for key, value in limits.items()}
        config = base.replace({"optim.name": name, "reg.l1": l1, **changes})
        result, steps, _ = pipeline.run(config, RunLog())[1]
        if config.optim.uses_batches():  # its curve has only a running mean of J
            return [(steps[-1].seconds, result.objective or 0)]
        return [(step.seconds, step.objective) for step in steps]

    for name in "steepest", "lbfgs", "sgd", "adam", "adagrad":
        curve(name, max_steps=1, epochs=1)  # compiles, so that the times leave that out
        if name in ("steepest", "lbfgs"):
            curves[name] = curve(
                name, max_steps=lab.some([3, 30], 1)[-1] if name == "steepest" else 300
            )
        else:
            curves[name] = [p for n in lab.some([1, 4, 16], 1) for p in curve(name, epochs=n)]
    curves["owlqn, l1 = 0.5"] = curve("owlqn", l1=0.5, max_steps=300)

    distances: dict[str, list[tuple[float, float]]] = {}
    for name, points in curves.items():
        optimum = (points if name.startswith("owlqn") else curves["lbfgs"])[-1][1]
        distances[name] = [(seconds, max(value - optimum, FLOOR)) for seconds, value in points]
    with lab.drawing() as (axes,):
        labels = {"xlabel": "seconds", "ylabel": "J above its minimum"}
        draw_lines(axes, distances, ".-", xscale="log", yscale="log", **labels)
    rows = [
        {
            "optimiser": name,
            **{
                f"seconds to {goal:g}": next((time for time, left in points if left <= goal), None)
                for goal in (0.1, 0.01, 0.001)
            },
            "seconds in all": points[-1][0],
            "distance left": points[-1][1],
        }
        for name, points in distances.items()
    ]
    return Outcome(
        rows,
        f"The minimum is where L-BFGS or OWL-QN ended; distances stop at {FLOOR:g}.",
    )
