"""Makes one general index from chosen features of others, for caps, shrinking and adapting."""

from collections.abc import Sequence

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.templates.contexts import Chain, Contexts, chain_name
from loglin_jax.features.templates.table import Selection, Table

# For each chain, the numbers of some of its contexts.
Chosen = dict[Chain, np.ndarray]


def combine(
    into: Sequence[Table], sources: Sequence[Sequence[Selection]]
) -> list[list[np.ndarray]]:
    """Fills empty tables, and their contexts. Each source has a selection for each table.

    Returns the new numbers of each selection's features within its table, as [source][table].
    """
    used = [_used_contexts(selections) for selections in sources]
    theirs = [selections[0].table.contexts for selections in sources]
    moves = _unite_contexts(into[0].contexts, theirs, used)
    numbers = []
    for table, *selections in zip(into, *sources, strict=True):
        for k, (source, features, contexts) in enumerate(selections):
            if contexts is not None:
                selections[k] = Selection(source, features, moves[k][table.chain][contexts])
        numbers.append(table.gather(selections))
    return [list(of_source) for of_source in zip(*numbers, strict=True)]


def _used_contexts(selections: Sequence[Selection]) -> Chosen:
    """Returns the features' contexts, and the shorter ones that those are built on."""
    marks: dict[Chain, np.ndarray] = {}
    for table, _, numbers in selections:
        chain, contexts = table.chain, table.contexts
        while chain and numbers is not None:
            marks.setdefault(chain, np.zeros(contexts.size(chain), bool))[numbers] = True
            numbers = contexts.tables[chain_name(chain)][numbers] // contexts.radix(chain)
            chain = chain[:-1]
    return {chain: np.flatnonzero(marked) for chain, marked in marks.items()}


def _unite_contexts(into: Contexts, sources: list[Contexts], used: list[Chosen]) -> list[Chosen]:
    """Returns, for each source, the new number of each of its used contexts."""
    moves: list[Chosen] = [{(): np.zeros(1, int)} for _ in sources]
    for chain in sorted(used[0], key=len):
        name, wanted = chain_name(chain), []
        if chain[-1].kind == "history":
            into.labels[name] = sorted(
                {label for source in sources for label in source.labels[name]}
            )
        for source, chosen, move in zip(sources, used, moves, strict=True):
            shorter, answers = np.divmod(source.tables[name][chosen[chain]], source.radix(chain))
            if chain[-1].kind == "history":
                place = {label: k for k, label in enumerate(into.labels[name])}
                answers = np.array([place[label] for label in source.labels[name]], int)[answers]
            wanted.append(keys.pair(move[chain[:-1]][shorter], answers, into.radix(chain)))
        into.tables[name], numbers = keys.unite(wanted)
        for source, chosen, move, renumbered in zip(sources, used, moves, numbers, strict=True):
            move[chain] = np.zeros(source.size(chain), int)
            move[chain][chosen[chain]] = renumbered
    return moves
