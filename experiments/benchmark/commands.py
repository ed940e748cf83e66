"""Runs whole commands for the benchmark to time."""

import contextlib
import io
import json
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import Any


def train(config: dict[str, Any], workdir: str, compiled: str | None = None) -> dict[str, Any]:
    """Trains a config and describes the result. `compiled` is a folder of earlier compilations."""
    if compiled:
        os.environ.update(JAX_ENABLE_COMPILATION_CACHE="true", JAX_COMPILATION_CACHE_DIR=compiled)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    from loglin_jax.experiments.process import prepare_process
    from loglin_jax.experiments.runs import run_files, run_store, runner

    from loglin_jax.settings.config import Config

    prepare_process()
    with tempfile.TemporaryDirectory(dir=Path(workdir).parent) as folder:
        result = runner.train(Config.from_dict(config), folder)
        steps = run_store.read_table(Path(folder, run_files.CURVE))
        Path(folder, run_files.MODEL).replace(f"{workdir}.npz")
    quality = (
        f"{result.stop_reason}, {result.num_features:,} weights, {result.train_tokens:,} tokens"
    )
    quality += f", valid {result.valid.perplexity:.2f}"
    return {"quality": f"{quality}; the steps took {steps[-1]['seconds']:.1f} s"}


def export(model: str, arpa: str) -> dict[str, Any]:
    import loglin_jax

    loglin_jax.load(model).export_arpa(arpa)
    return {}


def for_the_first_time(arguments: list[str]) -> dict[str, Any]:
    """Runs a command with an empty cache folder."""
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        return as_typed(arguments)


def as_typed(arguments: list[str]) -> dict[str, Any]:
    """Runs a command with its compilation cache switched on, as it is for a user."""
    del os.environ["JAX_ENABLE_COMPILATION_CACHE"]
    found = _loglin(arguments)
    total = found.get("log10_prob") or -found["tokens"] * math.log10(found["perplexity"])
    return {"quality": f"log10 p = {total:,.0f}"}


def into_folder(arguments: list[str], folder: str) -> dict[str, Any]:
    """Runs `train` or `sweep` in a fresh folder."""
    with tempfile.TemporaryDirectory(dir=folder) as workdir:
        found = _loglin([*arguments, f"--workdir={workdir}"])
        if arguments[0] == "sweep":
            found = json.loads(Path(workdir, "reg.l2=1", "result.json").read_text("utf-8"))
    return {"quality": f"J = {found['objective']:.6f}, valid {found['valid']['perplexity']:.4f}"}


def _loglin(arguments: list[str]) -> Any:
    from loglin_jax.experiments.main import main

    sys.argv, output, errors = ["loglin", *arguments, "--json"], io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise SystemExit(errors.getvalue()[-2000:]) from None
    return json.loads(output.getvalue())
