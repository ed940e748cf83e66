"""Measures what each family of `rich` is worth, on the first 100,000 words of Penn Treebank."""

from loglin_jax.settings.config import Config
from loglin_jax.settings.templates import Template

from .lab import Lab, Outcome


def family(name: str, template: Template) -> str:
    if name.startswith("ngram"):
        return "n-grams"
    if template.cache or template.bag:
        return "caches" if template.cache else "triggers"
    if name.startswith("skip"):
        return "skips"
    return "spelling" if any("suffix" in a for a in template.attributes()) else "classes"


def keeping(config: Config, families: set[str]) -> Config:
    kept = {n: t for n, t in config.features.templates.items() if family(n, t) in families}
    return config.replace({"features.templates": kept})


def run(lab: Lab) -> Outcome:
    full = lab.config("rich", {"data.name": "ptb", "softmax.classes": 150}, words=100_000)
    families = lab.some(["caches", "classes", "skips", "triggers", "spelling"], 1)
    every = {"n-grams", *families}
    configs = {"all": keeping(full, every)}
    configs |= {f"without {name}": keeping(full, every - {name}) for name in families}
    configs["n-grams alone"] = keeping(full, {"n-grams"})
    results = lab.train(dict(lab.some(list(configs.items()))))
    rows = [
        {
            "features": name,
            "weights": result["num_features"],
            "valid": result["valid_perplexity"],
            "% worse": 100 * (result["valid_perplexity"] / results["all"]["valid_perplexity"] - 1),
        }
        for name, result in results.items()
    ]
    with lab.drawing() as (axes,):
        bars = axes.barh(list(results)[1:], [row["% worse"] for row in rows[1:]])
        axes.bar_label(bars, fmt="%.1f")
        axes.set(xlabel="validation perplexity, % above that with all features")
        axes.invert_yaxis()
    baseline = results["all"]["kneser_ney_valid_perplexity"]
    return Outcome(rows, f"For reference, Kneser-Ney gives {baseline:.2f} on the same text.")
