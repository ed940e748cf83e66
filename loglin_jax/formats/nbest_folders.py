"""Reads the folders of ESPnet and Kaldi, which have a file for the texts and one for each score."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from loglin_jax.formats import layouts
from loglin_jax.formats.layouts import Layout
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import COMPRESSIONS

# An entry has its place in the file, for messages, and its cells under their headings.
Entry = tuple[str, dict[str, Any]]

RANKED_NAME = re.compile(r"(.+)-([1-9]\d*)")
# The names that Kaldi's scripts give these files.
_KALDI_FILES = {
    "text": ("text", "words_text"),
    "ac_cost": ("ac_cost", "acwt"),
    "lm_cost": ("lm_cost", "lmwt.withlm", "lmwt"),
}


def layout_of(path: str) -> str:
    return "espnet" if _ranks_of_espnet(path) else "kaldi"


def _ranks_of_espnet(path: str) -> dict[Path, int]:
    named = {x: x.name.removesuffix("best_recog") for x in sorted(Path(path).rglob("*best_recog"))}
    return {folder: int(rank) for folder, rank in named.items() if rank.isdecimal()}


def _find(folder: Path, *names: str) -> Path | None:
    """Returns the first of these files that the folder has, compressed or not."""
    paths = (
        folder / f"{name}{x}" for name in names for x in ("", *(f".{k}" for k in COMPRESSIONS))
    )
    return next(filter(Path.is_file, paths), None)


def espnet(path: str, layout: Layout) -> list[Entry]:
    """Reads `text` and `score` from the folder of each rank, of which each job may have a set."""
    entries = []
    for folder, rank in _ranks_of_espnet(path).items():
        files = {name: _find(folder, name) or folder / name for name in ("text", "score")}
        for where, row in _joined(files, layout):
            score = re.sub(r"^tensor\(([^,]*)(,.*)?\)$", r"\1", row["score"])
            entries.append((where, row | {"score": score, "rank": rank}))
    return _by_rank(entries, path)


def kaldi(path: str, layout: Layout) -> list[Entry]:
    """Reads the texts and the costs that `nbest-to-linear` writes, from each job's folder."""
    entries: list[Entry] = []
    for folder in [Path(path), *sorted(x for x in Path(path).rglob("*") if x.is_dir())]:
        files = {k: file for k, names in _KALDI_FILES.items() if (file := _find(folder, *names))}
        if "text" in files and len(files) > 1:  # a folder of data has a text too, but no costs
            entries += (with_rank(*entry) for entry in _joined(files, layout))
    if "".join(row["text"] for _, row in entries).replace(" ", "").isdecimal():
        raise InputError(f"{path} has the numbers of words. Spell them with Kaldi's int2sym.pl.")
    return _by_rank(entries, path)


def with_rank(where: str, row: dict[str, Any]) -> Entry:
    """Returns an entry of Kaldi's, with the end of its name as its rank."""
    if not (found := RANKED_NAME.fullmatch(row["utterance"])):
        raise InputError(
            f"{where}: {row['utterance']} does not end in a rank, such as -1. Give Kaldi's folder "
            "of n-best lists, or ESPnet's with its 1best_recog."
        )
    return where, row | {"utterance": found[1], "rank": int(found[2])}


def _joined(files: Mapping[str, Path], layout: Layout) -> Iterator[Entry]:
    """Yields a row for each line of the file `text`, with what the others have for its id."""
    columns = {
        name: list(layouts.READERS["kaldi"](layout.lines(str(file)), str(file), layout))
        for name, file in files.items()
    }
    ids = {name: sorted(x.fields["id"] for x in records) for name, records in columns.items()}
    if unlike := [files[name] for name in files if ids[name] != ids["text"]]:
        raise InputError(f"{files['text']} and {unlike[0]} differ in utterances. Mend them.")
    cells = {name: {x.fields["id"]: x.text for x in records} for name, records in columns.items()}
    for record in columns["text"]:
        name = record.fields["id"]
        row = {"utterance": name} | {column: each[name] for column, each in cells.items()}
        yield f"{files['text']}, line {record.line}", row


def _by_rank(entries: list[Entry], path: str) -> list[Entry]:
    """Returns each utterance's entries together, the best first."""
    found: dict[str, dict[int, Entry]] = {}
    for where, row in entries:
        if earlier := found.setdefault(row["utterance"], {}).get(row["rank"]):
            raise InputError(
                f"{where} and {earlier[0]} are both of {row['utterance']}, at rank {row['rank']}. "
                "Give the folder of one decoding, without the output of earlier jobs."
            )
        found[row["utterance"]][row["rank"]] = where, row
    if not found:
        raise InputError(
            f"{path} has no lists in it. Give ESPnet's folder, Kaldi's with its costs, or a file."
        )
    if gaps := [name for name, ranked in found.items() if max(ranked) > len(ranked)]:
        raise InputError(f"{path} lacks some ranks of {gaps[0]}. Copy or decode it again.")
    return [ranked[rank] for ranked in found.values() for rank in sorted(ranked)]
