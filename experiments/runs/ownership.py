"""Records which of a folder's files loglin wrote. No other file is ever replaced or deleted."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from loglin_jax.runtime import files
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import partial_files, write_json
from loglin_jax.runtime.folders import MANIFEST

from . import run_files

LOCK = ".loglin.lock"
# In a folder with no manifest, such as one of format 2: a file, what shows it to be ours, and the
# files that it then vouches for.
_WITNESSES = [
    (run_files.RESULT, [b'"kneser_ney"'], run_files.RUN),
    (run_files.PROVENANCE, [b'"loglin-jax"'], run_files.RUN),
    (run_files.CONFIG, [b'"encoding"', b'"templates"', b'"baseline"'], [run_files.CONFIG]),
    (run_files.CHECKPOINT, [b"identity.npy"], [run_files.CHECKPOINT]),
    (run_files.SWEEP, [b'"runs"'], [run_files.SWEEP]),
    (run_files.TUNING, [b'"most_trials"'], [run_files.TUNING]),
    (
        run_files.STUDY,
        [b'"miniature"'],
        [run_files.STUDY, "*.csv", "*.md", "*.svg", "*.pdf", "*.txt"],
    ),
    (run_files.PAGE, [b"loglin report</title>"], [*run_files.REPORT, f"{run_files.PLOTS}/*"]),
]

# Each file's checksum, or None if it is ours whatever it holds.
Manifest = dict[str, str | None]


@contextlib.contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Makes the folder and keeps other processes out. The lock ends with its process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"{folder} cannot be made a folder: {error.strerror}. Choose another --workdir."
        raise InputError(message) from None
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(files.locked(folder / LOCK, wait))
        except TimeoutError:
            message = f"Another process is working in {folder}. Wait for it to end."
            raise InputError(message) from None
        for name in MANIFEST, *_read(folder):
            for leftover in partial_files(folder / name):
                leftover.unlink()
        yield


@contextlib.contextmanager
def writing(folder: Path, *names: str, sealed: bool = False) -> Iterator[Callable[..., None]]:
    """Claims these files, and gives a function that claims more, so that they may be written.

    A file that is `sealed` stays ours only as long as nobody edits it.
    """
    claimed: list[str] = []

    def claim(*more: str) -> None:
        refuse_foreign(folder, *more)
        write_json(folder / MANIFEST, _read(folder) | dict.fromkeys(more))
        claimed.extend(more)

    claim(*names)
    yield claim
    manifest = _read(folder)
    for name in claimed:
        if not (folder / name).exists():
            manifest.pop(name, None)
        elif sealed and (folder / name).is_file():
            manifest[name] = _checksum(folder / name)
    write_json(folder / MANIFEST, manifest)


def refuse_foreign(folder: Path, *names: str) -> None:
    """Refuses to go on if one of these files is there and is not as we wrote it."""
    manifest = _read(folder)
    for name in names:
        if (folder / name).exists() and not _is_ours(folder, name, manifest):
            state = "has been edited" if name in manifest else "was not written by loglin"
            raise InputError(
                f"{folder / name} {state}, and would be replaced. Move it, or choose another "
                "--workdir."
            )


def refuse_foreign_report(folder: Path) -> None:
    plots = (name for name in _read(folder) if name.startswith(f"{run_files.PLOTS}/"))
    refuse_foreign(folder, *run_files.REPORT, *plots)


def delete(folder: Path, *names: str) -> None:
    """Deletes, in this order, those of the files that are ours."""
    manifest = _read(folder)
    write_json(folder / MANIFEST, manifest)  # since a witness may be among them
    for name in names:
        if (folder / name).exists() and _is_ours(folder, name, manifest):
            (folder / name).unlink()


def _is_ours(folder: Path, name: str, manifest: Manifest) -> bool:
    if name not in manifest:
        return False
    return manifest[name] is None or manifest[name] == _checksum(folder / name)


def _checksum(path: Path) -> str:
    """Returns a file's checksum, ignoring line endings, which Git on Windows may change."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def _read(folder: Path) -> Manifest:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / MANIFEST).read_text("utf-8")))
    return {
        path.relative_to(folder).as_posix(): None
        for witness, marks, patterns in _WITNESSES
        if _has_marks(folder / witness, marks)
        for pattern in patterns
        for path in folder.glob(pattern)
    }


def _has_marks(path: Path, marks: list[bytes], reach: int = 1 << 18) -> bool:
    """Returns whether the file has all these bytes near its start or its end."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(reach)
        file.seek(max(path.stat().st_size - reach, 0))
        return all(map((start + file.read()).__contains__, marks))
