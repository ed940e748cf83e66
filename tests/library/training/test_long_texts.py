"""Counting a part at a time gives what counting all at once does."""

import every_template as sample
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax.features.ngrams import index, shards
from loglin_jax.features.templates import contexts, pair_table
from loglin_jax.training import common_counts

CUTOFFS = {
    "counts": {"features.templates.ngram3.min_count": 2, "features.templates.ngram4.min_count": 3},
    "gaps": {"features.templates.ngram2.min_count": 9, "data.weights": [0.5]},
    "cap": {"features.max_weights": 333, "features.templates.ngram2.min_count": 2},
}


@pytest.mark.parametrize("cutoffs", CUTOFFS.values(), ids=CUTOFFS)
def test_ngrams_that_are_counted_in_shards(cutoffs, tmp_path, monkeypatch):
    files = {
        split: samples.write(tmp_path / split, samples.random_lines(seed, lines, 12))
        for seed, (split, lines) in enumerate({"train": 200, "valid": 20, "test": 3}.items())
    }
    config = ll.Config(ll.Data(**files), ll.Features(order=4)).replace(cutoffs)
    whole = samples.Runs().trainer(config)
    for module in index, shards:
        monkeypatch.setattr(module, "TOKENS_IN_SHARD", 600)
    counted, count = [], common_counts.index_ngrams
    monkeypatch.setattr(common_counts, "index_ngrams", lambda *a: counted.append(a) or count(*a))
    in_parts = samples.Runs().trainer(config)
    assert len(counted) >= 4

    ours, theirs = in_parts.indexed, whole.indexed
    for name, table in theirs.index.stored().items():
        assert_array_equal(ours.index.stored()[name], table)
    for found, expected in zip(ours.tree("train")[2:], theirs.tree("train")[2:], strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(ours.tree("train").ngrams.parent, theirs.tree("train").ngrams.parent)
    assert_array_equal(ours.features.gaps, theirs.features.gaps)
    assert_allclose(ours.start["sparse"], theirs.start["sparse"], atol=1e-12)
    assert in_parts.review(config, None) == whole.review(config, None)
    for split in "valid", "test":
        both = (x.baselines["kneser_ney"][split].perplexity for x in (in_parts, whole))
        assert_allclose(*both, rtol=1e-12)
    figures = [x.measure([theirs.start])[0] for x in (ours, theirs)]
    assert_allclose(*figures, rtol=1e-12)
    assert figures[0].indistinct_share > 0 or cutoffs is CUTOFFS["gaps"]


def test_templates_that_are_counted_in_parts(tmp_path, monkeypatch):
    config = sample.config(tmp_path, 3)
    whole = ll.prepare(config).index.stored()
    monkeypatch.setattr(pair_table, "PAIRS_AT_ONCE", 100)
    monkeypatch.setattr(contexts, "TOKENS_IN_PIECE", 30)
    in_parts = ll.prepare(config).index.stored()
    assert in_parts.keys() == whole.keys()
    assert all(np.array_equal(in_parts[name], whole[name]) for name in whole)
