"""Declares what reports measure, and the baselines that they set beside each model."""

from typing import NamedTuple

from loglin_jax.inference.evaluation import Evaluation


class Metric(NamedTuple):
    """A metric is a field of `Evaluation`, with the label and the format in which it is shown."""

    field: str
    label: str
    form: str

    def column(self, text: str) -> str:
        """Returns the column of `results.csv` that holds this metric for the named text."""
        return f"{text}_{self.field}"

    def shown(self, figures: Evaluation) -> str:
        """Returns this metric's figure as text, which is empty if there is none."""
        value = getattr(figures, self.field)
        return "" if value is None else format(value, self.form)


class Baseline(NamedTuple):
    """A baseline is a field of `Result`, whose name is also the prefix of its columns."""

    field: str
    label: str
    unit: str = "tokens"  # what the results beside it count
    outputs: str = "words"  # and what they predict
    only_beside: str = ""  # the pattern of the columns that only those results have

    def column(self, column: str) -> str:
        """Returns the column that holds the baseline's figure for one of the model's columns."""
        return f"{self.field}_{column}"


MAIN = Metric("perplexity", "perplexity", ".2f")  # It ranks the settings, and lower is better.
BITS = Metric("bits_per_character", "bits per character", ".4f")
ACCURACY = Metric("accuracy", "accuracy", ".4f")
SECONDARY = BITS, ACCURACY  # These are shown beside the main metric, where a result has them.
TRAIN, VALID, VALID_BITS = MAIN.column("train"), MAIN.column("valid"), BITS.column("valid")

KNESER_NEY = Baseline(
    "kneser_ney", "Kneser-Ney", only_beside="^kneser_ney|_character|^across_lines"
)
FREQUENCIES = Baseline("frequencies", "Frequencies", "cases", "outputs", "^frequencies|_accuracy")
BASELINES = KNESER_NEY, FREQUENCIES  # Each result has one of these.
WITH_CACHE = Baseline("kneser_ney_cache", "with a cache")


def form_of(column: str, value: float) -> str:
    """Returns the format of a figure: its metric's, or else one that suits its size."""
    for metric in MAIN, *SECONDARY:
        if column.endswith(metric.field):
            return metric.form
    return ",.0f" if value >= 1000 else ".4g"
