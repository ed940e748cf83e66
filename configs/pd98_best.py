"""Trains the best readable model found for the People's Daily, with its tags and characters.

    loglin train --config=pd98_best --workdir=runs/pd98_best

Expect validation perplexity 107 and test 153, in about two minutes on two cores.
"""

from loglin_jax.configs import rich
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = rich.get_config()
    config.data.name = "pd98"
    config.softmax.classes = 250
    config.optim.epochs = 2
    templates = config.features.templates
    del templates.suffix, templates.word_to_suffix  # most Chinese words have two characters
    templates.last_character = rich.after("last_character", l2=6)
    templates.first_character = rich.after("first_character", l2=10)
    templates.word_to_last_character = rich.after("word", target="last_character", l2=4)
    templates.word_to_first_character = rich.after("word", target="first_character", l2=5)
    templates.tags1 = rich.after("tag", target="class", l2=8)
    templates.tags2 = rich.after("tagset", "tagset", l2=9)
    templates.word_to_tag = rich.after("word", target="tag", l2=5)
    return config
