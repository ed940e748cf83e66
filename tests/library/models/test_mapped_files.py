"""A large model is used where it lies in its file."""

import copy
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import loglin_jax as ll
from loglin_jax.models import archives
from loglin_jax.runtime import mapped_file

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="files are not mapped there")
STORED = Path(__file__).parents[2] / "stored"
NGRAMS, RICH = STORED / "format1/reg.l2=0.3", STORED / "format1_factored/optim.name=adagrad"
LINE = "w1 w2"


@pytest.fixture(autouse=True)
def every_file_is_large(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAPPED_FROM", 0)
    monkeypatch.setattr(mapped_file, "SECONDS_BETWEEN_CHECKS", 0)
    monkeypatch.setattr(archives.platformdirs, "user_cache_path", lambda _: tmp_path)


@pytest.fixture(params=[NGRAMS, RICH], ids=["ngrams", "rich"])
def files(request, tmp_path):
    """Of a model, and of another of the same size."""
    model, paths = ll.load(request.param / "model.npz"), [tmp_path / "a.npz", tmp_path / "b.npz"]
    model.save(paths[0])
    model.with_weights(model.weights / 2).save(paths[1])
    os.utime(paths[0], (0, 0))  # or the next write could fall in the same tick of the clock
    return paths


def test_it_is_mapped_and_checked_until_it_has_passed(tmp_path, monkeypatch):
    checks, check = [], archives.zipfile.ZipFile.testzip
    monkeypatch.setattr(archives.zipfile.ZipFile, "testzip", lambda x: checks.append(x) or check(x))
    old, path = ll.load(RICH / "model.npz"), tmp_path / "model.npz"
    old.save(path)
    first, second = ll.load(path), ll.load(path)
    assert len(checks) == 1 and second.score(LINE) == old.score(LINE)
    start, seen = path.read_bytes().index(old.weights.tobytes()), [first.weights, second.weights]
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(np.ones(1, old.weights.dtype).tobytes())
    assert seen[0][0] == seen[1][0] == 1 != old.weights[0]  # both see the file itself
    with pytest.raises(ll.InputError, match="damaged"):
        ll.load(path)


def test_once_it_is_copied_over_it_refuses_and_so_does_all_that_shares_it(files, tmp_path):
    path, other = files
    model = ll.load(path)
    state, stream, own = model.begin(), model.score_stream([LINE]), copy.deepcopy(model)
    sharing = model.with_weights(model.weights), ll.mix([model, other], weights=[0.5, 0.5])
    before = model.score(LINE)
    nbest, name = model.score_nbest([("a", LINE, {})]), repr(model)
    shutil.copy(other, path)
    Path(shutil.copy(other, tmp_path / "mended.npz")).replace(path)  # too late
    assert repr(model) == name
    for ask in [
        lambda: model.score(LINE),
        lambda: model.advance(state, "w1"),
        lambda: model.predict("w1"),
        lambda: model.weights,
        lambda: model.save(tmp_path / "saved.npz"),
        lambda: next(stream),
        nbest.rescore,
        lambda: nbest.unknown_penalty,
        lambda: copy.deepcopy(model),
        *(each.generate for each in sharing),
    ]:
        with pytest.raises(ll.InputError, match=r"a\.npz has changed.*Load it again"):
            ask()
    assert ll.load(path).score(LINE) == ll.load(other).score(LINE) != before == own.score(LINE)


@pytest.mark.parametrize("one_text", [False, True])
def test_it_reads_nothing_of_a_file_that_is_cut_short_while_it_waits_for_text(files, one_text):
    def lines():
        yield LINE
        files[0].write_bytes(b"")

    with pytest.raises(ll.InputError, match="has changed"):
        ll.load(files[0]).score_batch(lines(), one_text=one_text)


@pytest.mark.parametrize("files", [RICH], indirect=True)
def test_it_notices_a_copy_that_keeps_the_size_and_the_time(files):
    model, sizes = ll.load(files[0]), {path.stat().st_size for path in files}
    os.utime(shutil.copy(files[1], files[0]), (0, 0))
    assert len(sizes) == 1
    with pytest.raises(ll.InputError, match="has changed"):
        model.score(LINE)


def test_it_saves_nothing_if_its_file_changes_meanwhile(files, tmp_path, monkeypatch):
    model, write = ll.load(files[0]), archives.write
    monkeypatch.setattr(archives, "write", lambda *x: (shutil.copy(*files[::-1]), write(*x)))
    with pytest.raises(ll.InputError, match="has changed"):
        model.save(tmp_path / "saved.npz")
    assert not (tmp_path / "saved.npz").exists()


def test_it_outlives_a_file_that_is_replaced_or_deleted(files):
    model = ll.load(files[0])
    before = model.score(LINE)
    files[1].replace(files[0])
    assert model.score(LINE) == before
    files[0].unlink()
    assert model.score(LINE) == before


def test_a_file_of_format_1_is_read_whole_and_may_be_copied_over(tmp_path):
    model = ll.load(shutil.copy(RICH / "model.npz", tmp_path))
    (tmp_path / "model.npz").write_bytes(b"")
    assert model.score(LINE) == ll.load(RICH / "model.npz").score(LINE)
