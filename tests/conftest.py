import os

import jax
import pytest
from loglin_jax.experiments import main


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """Lets the processes that tests start reuse what the first of them compiled."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def corpora():
    if not os.environ.get("LOGLIN_DATA"):
        pytest.skip("LOGLIN_DATA is not set, so the real corpora are not at hand")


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
