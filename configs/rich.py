"""Trains n-grams, word classes, skips, spelling, triggers and caches, on any corpus.

    loglin train --config=rich --config.data.train=my.txt --workdir=runs/mine

Expect a perplexity a quarter or more below Kneser-Ney's, in a minute or two for each million
words. The triggers and caches look at earlier lines, so keep the text in its natural order.
"""

from typing import Any

from loglin_jax.configs import ngram
from ml_collections import ConfigDict

Templates = dict[str, dict[str, Any]]


def after(*attributes: str | None, **fields: Any) -> dict[str, Any]:
    """Returns a template whose context is these attributes, in text order. None skips a word."""
    context = [(name, offset) for offset, name in enumerate(reversed(attributes), 1) if name]
    return {"context": context, **fields}


def nearby() -> Templates:
    """Returns the templates that look at the last four words."""
    coarse, fine = "cluster40", "cluster600"
    return {
        "ngram1": after(l2=0.1),
        "ngram2": after("word", l2=0.4),
        "ngram3": after("word", "word", l2=0.5),
        "ngram4": after("word", "word", "word", l2=0.6),
        "ngram5": after("word", "word", "word", "word", l2=0.3),
        "class1": after("class", l2=4),
        "class2": after("class", "class", l2=7),
        "class3": after("class", "class", "class", l2=7),
        "coarse1": after(coarse, l2=4),
        "coarse2": after(coarse, coarse, l2=9),
        "coarse3": after(coarse, coarse, coarse, l2=14),
        "fine1": after(fine, l2=4),
        "class_word": after("class", "word", l2=6),
        "coarse_word": after(coarse, "word", l2=5),
        "word_class": after("word", "class", l2=4),
        "skip_word2": after("word", None, l2=5),
        "skip_word3": after("word", None, None, l2=12),
        "skip_words13": after("word", None, "word", l2=4),
        "skip_words23": after("word", "word", None, l2=3),
        "skip_words14": after("word", None, None, "word", l2=6),
        "skip_class2": after("class", None, l2=13),
        "skip_classes13": after("class", None, "class", l2=13),
        "skip_coarse3": after(coarse, None, None, target="class", l2=25),
        "word_to_fine": after("word", target=fine, l2=3),
        "words_to_fine": after("word", "word", target=fine, l2=4),
        "skip_word2_to_fine": after("word", None, target=fine, l2=9),
        "suffix": after("suffix2", l2=10),
        "word_to_suffix": after("word", target="suffix2", l2=5),
    }


def recent(across_lines: bool) -> Templates:
    """Returns the triggers and caches, which look further back."""
    repeat = {"cache": True, "target": "band", "window": 1500, "half_life": 400}
    repeat |= {"rarity": 0.3, "scale": 2}
    templates: Templates = {
        "triggers": {
            "bag": "rare60",
            "with_class": False,
            "window": 30,
            "half_life": 20,
            "min_count": 2,
            "l2": 4.5,
        },
        "class_triggers": {
            "bag": "rare30",
            "target": "class",
            "window": 16,
            "half_life": 10,
            "min_count": 2,
            "l2": 16,
        },
        "coarse_triggers": {
            "bag": "cluster40",
            "target": "class",
            "window": 8,
            "half_life": 6,
            "l2": 20,
        },
        "cache_by_word": {
            "cache": True,
            "window": 300,
            "half_life": 100,
            "with_class": False,
            "l2": 9,
        },
        "cache_bigram": after("word", **repeat),
        "cache_trigram": after("word", "word", **repeat),
        "cache_after_class": after("class", **repeat),
        "cache_skip": after("word", None, **repeat),
    }
    windows = {3: None, 60: 15, 400: 100, 2000: 600} if across_lines else {3: None, 100: None}
    for window, half_life in windows.items():
        templates[f"cache{window}"] = {
            "cache": True,
            "target": "band",
            "window": window,
            "half_life": half_life,
        }
    return {name: fields | {"across_lines": across_lines} for name, fields in templates.items()}


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.data.min_count = 2
    config.features.order = 5
    config.features.templates = nearby() | recent(across_lines=True)
    config.softmax.classes = 0  # as many as suit the vocabulary
    config.reg.l1 = 0.0
    config.reg.l2 = 1.0  # so that each template's multiplier is its penalty
    config.optim.name = "adagrad"
    config.optim.epochs = 3
    return config
