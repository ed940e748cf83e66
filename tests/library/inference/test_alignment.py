"""Our counts of errors are sclite's."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import samples

from loglin_jax.inference import alignment


@pytest.mark.parametrize(
    "reference, heard, expected",
    [
        ("the (uh) boat left { early / soon }", "the boat left soon", [5, 0, 0, 0]),
        ("{ a / @ } boat left", "boat left left", [2, 0, 0, 1]),
        ("{we are/we're} {in { a / the }/@} and/or out", "we're in and/or", [5, 0, 2, 0]),
        # Five substitutions would be fewer errors, but cost more than these six.
        ("a b c x y", "x y d e f", [5, 0, 3, 3]),
        ("", "a b", [0, 0, 0, 2]),
    ],
)
def test_counts_by_hand(reference, heard, expected):
    assert alignment.counts(reference, [heard.split()], "").tolist() == [expected]


@pytest.mark.skipif(not shutil.which("sctk"), reason="sclite, from the package sctk, is missing")
def test_sclite_gives_the_same_counts(tmp_path):
    rng = np.random.default_rng(0)

    def words(most):
        return " ".join(rng.choice(list("abcde"), rng.integers(1, most + 1)))

    def item():
        options = " / ".join(rng.permutation([words(2), words(2), "@"])[: rng.integers(2, 4)])
        return rng.choice([words(1), f"({words(1)})", f"{{ {options} }}"], p=[0.7, 0.15, 0.15])

    pairs = [(" ".join(item() for _ in range(rng.integers(1, 9))), words(8)) for _ in range(2000)]
    for name, texts in zip(("ref", "hyp"), zip(*pairs, strict=True), strict=True):
        samples.write(tmp_path / name, [f"{text} (s-{k:04})" for k, text in enumerate(texts)])
    command = "sctk sclite -r ref trn -h hyp trn -i rm -D -o pra stdout"
    output = subprocess.check_output(command.split(), cwd=tmp_path, text=True)
    scores = re.findall(r"Scores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", output)
    for (reference, heard), (c, s, d, i) in zip(pairs, np.array(scores, int).tolist(), strict=True):
        found = alignment.counts(reference, [heard.split()], "")[0].tolist()
        assert found == [c + s + d, s, d, i], (reference, heard)
