"""Compares L1, L2 and both at their best strengths, by order and by size of Penn Treebank."""

from ..reports.edges import edge_warnings
from ..reports.figure_choice import FigureChoice
from ..reports.figures import save
from ..reports.line_plots import view_figure
from ..reports.pivots import pivot
from ..reports.ranking import Ranking
from ..reports.views import View
from ..runs.sweep_folder import SweepFolder
from ..sweeps.sweeping import sweep
from .lab import Lab, Outcome

KEYS = {"x": "features.order", "hue": "penalty", "facet": "data.max_words"}


def run(lab: Lab) -> Outcome:
    folder = lab.folder / "runs"
    grid = {
        "reg.l1": lab.some([0, 0.5, 0.25, 0.75, 1]),
        "reg.l2": lab.some([0, 0.2, 0.05, 0.1, 0.4, 0.8]),
        "features.order": lab.some([2, 3, 4, 5]),
        "data.max_words": lab.some([None, 100_000, 10_000], 1),
    }
    no_penalty = {"reg.l1": 0, "reg.l2": 0}
    sweep(lab.config("ptb_ngram5", {}), grid, folder, exclude=[no_penalty], progress=lab.progress)
    view = View.chosen(Ranking.of(SweepFolder.open(folder)), FigureChoice.from_dict(KEYS))
    save(view_figure(view), lab.folder / lab.name)
    doubts = " ".join(edge_warnings(view, view.ranking.groups[0]))
    if short := sum(bool(cell.shortfall) for cell in view.cells):
        doubts += f" {short} of them, the figure's hollow marks, did not converge."
    return Outcome(pivot(view).numbers, f"The cells are validation perplexities. {doubts}".strip())
