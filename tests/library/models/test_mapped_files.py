"""Nothing that happens to a large model's file, or to the cache, changes a score."""

import concurrent.futures
import os
import pickle
import shutil
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import loglin_jax as ll
from loglin_jax.models import archives
from loglin_jax.runtime import file_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc to see mappings")
STORED = Path(__file__).parents[2] / "stored"
NGRAMS, RICH = STORED / "format1/reg.l2=0.3", STORED / "format1_factored/optim.name=adagrad"
LINE = "w1 w2"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def enlarge(path):
    """Adds an array that no model uses, which takes the file over 17 MB."""
    with zipfile.ZipFile(path, "a") as archive, archive.open("ballast.npy", "w") as member:
        np.save(member, np.zeros(17_000_000, np.uint8))
    os.utime(path, (0, 0))  # or the next write could fall in the same tick of the clock
    return path


def save_large(model, path):
    model.save(path)
    return enlarge(path)


@pytest.fixture(params=[NGRAMS, RICH], ids=["ngrams", "rich"])
def small(request):
    return ll.load(request.param / "model.npz")


@pytest.fixture
def path(small, tmp_path):
    return save_large(small, tmp_path / "a.npz")


def mapped_inodes(folder):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [int(line.split()[4]) for line in lines if str(folder) in line]


def test_two_loads_share_one_copy(small, path, tmp_path, cache):
    models = [ll.load(path), ll.load(path)]
    (copy,) = cache.rglob("*.npz")
    assert mapped_inodes(tmp_path) == [copy.stat().st_ino] * 2
    assert [model.score(LINE) for model in models] == [small.score(LINE)] * 2


@pytest.mark.parametrize("harm", ["cp", "truncate", "rm", "clear the cache"])
def test_an_open_model_keeps_its_answers(small, path, harm, tmp_path, cache):
    model = ll.load(path)
    if harm == "cp":
        other = small.with_weights(small.weights / 2)
        shutil.copy(save_large(other, tmp_path / "b.npz"), path)
        assert ll.load(path).score(LINE) == other.score(LINE) != small.score(LINE)
    elif harm == "truncate":
        path.write_bytes(b"")
    elif harm == "rm":
        path.unlink()
    else:
        shutil.rmtree(cache)
    model.save(tmp_path / "saved.npz")
    for each in model, pickle.loads(pickle.dumps(model)), ll.load(tmp_path / "saved.npz"):
        assert each.score(LINE) == small.score(LINE)


def test_a_damaged_file_is_refused_though_an_intact_copy_is_cached(small, path, cache):
    ll.load(path)
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().index(small.weights.tobytes()))
        file.write(b"harm")
    with pytest.raises(ll.InputError, match="damaged"):
        ll.load(path)
    assert len(list(cache.rglob("*.npz*"))) == 1


def test_weights_that_are_not_finite_are_refused(path, tmp_path):
    with np.load(path) as arrays:
        np.savez(tmp_path / "nan.npz", **{**arrays, "weights": arrays["weights"] * np.nan})
    for _ in range(2):
        with pytest.raises(ll.InputError, match="damaged"):
            ll.load(tmp_path / "nan.npz")


def test_the_file_is_read_whole_if_the_cache_cannot_be_written(small, path, tmp_path, cache):
    cache.write_text("a file in the place of the folder")
    assert ll.load(path).score(LINE) == small.score(LINE)
    assert not mapped_inodes(tmp_path)


def test_the_file_is_read_whole_if_its_copy_was_cut_short(small, path, cache):
    ll.load(path)
    (copy,) = cache.rglob("*.npz")
    os.truncate(copy, 1000)
    assert ll.load(path).score(LINE) == small.score(LINE)


def test_a_file_of_format_1_is_mapped_too(tmp_path, cache):
    model = ll.load(enlarge(shutil.copy(RICH / "model.npz", tmp_path)))
    assert mapped_inodes(cache)
    assert model.score(LINE) == ll.load(RICH / "model.npz").score(LINE)


def test_the_least_recently_used_files_make_room():
    def keep(name, share):
        size = int(share * file_cache.MAX_BYTES)
        return file_cache.cached_file(name, lambda file: file.truncate(size))  # a sparse file

    first, second = keep("first", 0.4), keep("second", 0.4)
    os.utime(first, (1, 0))
    os.utime(second, (2, 0))
    keep("first", 0.4)
    keep("third", 0.4)
    assert sorted(os.listdir(first.parent)) == ["first", "third"]
    keep("huge", 1.5)
    keep("its table", 1.5)
    assert sorted(os.listdir(first.parent)) == ["huge", "its table"]


def test_a_file_that_two_ask_for_at_once_is_built_once():
    writers, second_writer = [], threading.Event()

    def write(file):
        writers.append(file)
        if len(writers) > 1:
            second_writer.set()
        second_writer.wait(0.3)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(file_cache.cached_file, ["name"] * 2, [write] * 2))
    assert len(writers) == 1


def test_a_hash_table_is_made_once_and_never_used_when_stale_or_damaged(
    tmp_path, cache, monkeypatch
):
    monkeypatch.setattr(archives, "MAPPED_FROM", 0)
    model, path = ll.load(NGRAMS / "model.npz", cache=False), tmp_path / "a.npz"

    def advanced(**options):
        loaded = ll.load(path, **options)
        return loaded.advance(loaded.begin("w1"), "w2")[0], loaded

    def tables():
        return [x for x in cache.rglob("*.npz") if "seeds.npy" in zipfile.ZipFile(x).namelist()]

    model.save(path)
    expected = model.full_scores(LINE)[1].log10_prob
    assert advanced(cache=False)[0] == pytest.approx(expected) and not cache.exists()
    (found, _first), (table,) = advanced(), tables()
    inode, (again, _second) = table.stat().st_ino, advanced()
    assert found == again == pytest.approx(expected) and mapped_inodes(cache).count(inode) == 2

    with np.load(table) as arrays:  # as a failing disk might change it, leaving its times alone
        values = arrays["values"].tobytes()
    for old, new in (values, bytes(len(values))), (b"<f8", b"<i8"), (b"'shape': (", b"'shape': '"):
        table.chmod(0o644)
        table.write_bytes((whole := table.read_bytes()).replace(old, new))
        os.utime(table, (1, 0))
        assert advanced()[0] == found and table.read_bytes() == whole

    (other := model.with_weights(model.weights / 2)).save(path)
    assert advanced()[0] == pytest.approx(other.full_scores(LINE)[1].log10_prob) != found


def test_a_copy_that_was_written_to_is_made_again(small, path, cache):
    ll.load(path)
    (copy,) = cache.rglob("*.npz")
    weights = small.weights.tobytes()
    copy.chmod(0o644)
    copy.write_bytes(copy.read_bytes().replace(weights, bytes(len(weights))))
    assert ll.load(path).score(LINE) == small.score(LINE)


def test_a_large_arpa_file_is_parsed_once_until_it_changes(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(archives, "MAPPED_FROM", 0)
    (model := ll.load(NGRAMS / "model.npz", cache=False)).export_arpa(path := tmp_path / "lm.arpa")
    expected = ll.load(path, cache=False).score(LINE)
    first, second = ll.load(path), ll.load(path)
    assert first.score(LINE) == second.score(LINE) == expected
    assert len(mapped_inodes(cache)) == 2 and len(set(mapped_inodes(cache))) == 1
    (other := model.with_weights(model.weights / 2)).export_arpa(path)
    assert ll.load(path).score(LINE) == pytest.approx(other.score(LINE), abs=1e-4)
