import json
import os
import platform
import shutil
import subprocess

import jax
import pytest
from loglin_jax.experiments import main, process

from loglin_jax.optim import checkpoints

process.choose_xla_flags()
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Each worker keeps to its share of the cores, or XLA's threads would spin on the other's.
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker[2:]) :: count] or cores)


@pytest.fixture(scope="session", autouse=True)
def quick_compilations(pytestconfig):
    """Tests spend half their time compiling. So XLA hurries, and its work is kept for next time."""
    kept = pytestconfig.rootpath / ".pytest_cache" / "compiled" / platform.node()
    settings = {
        "jax_compilation_cache_dir": str(kept),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_disable_most_optimizations": True,
        "jax_traceback_in_locations_limit": 0,
    }
    for name, value in settings.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)
    process.prepare_process()  # which leaves that cache as it is


@pytest.fixture
def saving_every_step(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_APART", 0)
    monkeypatch.setattr(checkpoints, "MOST_SHARE", float("inf"))


@pytest.fixture
def trained(tmp_path):
    """Gives the L2 of each run that has been stored since the last call, but for `final/`."""

    def stored():
        paths = (x for x in tmp_path.rglob("result.json") if x.parent.name != "final")
        return {(x.parent, x.stat().st_mtime_ns) for x in paths}

    def since_last():
        new = stored() - seen
        seen.update(new)
        return sorted(json.loads((x / "config.json").read_text())["reg"]["l2"] for x, _ in new)

    seen = stored()
    return since_last


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def no_plots(request, monkeypatch):
    """A sweep's plots take longer than its tiny runs, so only tests marked `plots` draw them."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("loglin_jax.experiments.reports.plots.draw_all", lambda *_: {})


@pytest.fixture
def corpora():
    if not os.environ.get("LOGLIN_DATA"):
        pytest.skip("LOGLIN_DATA is not set, so the real corpora are not at hand")
    jax.config.update("jax_disable_most_optimizations", False)  # at this size they pay
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def loglin(capsys, tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and gives (status, output, errors)."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def browse(tmp_path):
    """Opens a page with a script added, and gives its HTML after that has run."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/u"]

    def visit(path, script):
        page = tmp_path / "visited.html"
        visitor = f'<script>addEventListener("load", () => {{ {script} }})</script>'
        page.write_text(path.read_text("utf-8") + visitor, "utf-8")
        shown = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120)
        return shown.stdout.decode()

    return visit
