"""What differs on other machines: paths, read-only folders, caches, limits and downloads."""

import errno
import functools
import hashlib
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import numba
import pooch
import pytest
from loglin_jax.experiments import load_config, process
from loglin_jax.experiments.cli import joining

import loglin_jax as ll
from loglin_jax.runtime import machine
from loglin_jax.runtime.compiled import compiled
from loglin_jax.text import named_corpora


def test_a_config_loads_from_a_path_with_a_colon(tmp_path):
    (folder := tmp_path / "C:").mkdir()
    (folder / "mine.py").write_text("def get_config(l2=2): return {'reg': {'l2': l2}}")
    assert [load_config(f"{folder}/mine.py{x}").reg.l2 for x in ("", ":3")] == [2, 3]


def test_loops_compile_where_numba_can_keep_nothing(monkeypatch):
    def double(x):
        return 2 * x

    def read_only(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", read_only)
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(double, cache=True)
    assert compiled(double)(4) == 8


def test_a_half_written_compilation_is_replaced(tmp_path):
    code = "from loglin_jax.experiments import process; process.prepare_process(); import jax; "
    command = [sys.executable, "-c", code + "jax.jit(abs)(1)"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, env=environment, check=True)
    (entry,) = tmp_path.glob("jit_abs*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert subprocess.run(command, env=environment, capture_output=True).stderr == b""
    assert entry.stat().st_size > 50


def test_an_entry_without_its_time_of_use_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "9")
    for name in "a-1-cache", "b-1-cache", "b-1-atime":
        (tmp_path / name).touch()
    process.show_warning("Error writing persistent compilation cache entry for 'c': FileNotFound")
    assert sorted(os.listdir(tmp_path)) == ["b-1-atime", "b-1-cache"]


@pytest.mark.parametrize(
    "line, file", [("0::", "{}/memory.max"), ("4:cpu,memory:", "memory/{}/memory.limit_in_bytes")]
)
def test_the_limit_of_any_group_above_ours_counts(tmp_path, line, file):
    written = {"proc/self/cgroup": f"{line}/slurm/job_7/step_0\n"}
    for group, limit in {"slurm/job_7/step_0": "max", "slurm/job_7": "5000", "other": "9"}.items():
        written[f"sys/fs/cgroup/{file.format(group)}"] = limit
    for name, text in written.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.installed_memory(tmp_path) == 5000


def test_a_download_is_tried_again_checked_and_unpacked(tmp_path, monkeypatch):
    tagged, answers = "".join(f"词{k}/n  。/w\n" for k in range(20)).encode(), [500, 200]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(answers.pop(0) if answers else 500)
            self.end_headers()
            self.wfile.write(tagged)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
        for name in "pd98", "ptb":
            monkeypatch.setitem(
                named_corpora._URLS, name, f"http://127.0.0.1:{server.server_port}/{{}}"
            )
        monkeypatch.setitem(
            named_corpora._SHA256, "pd98/199801.txt", hashlib.sha256(tagged).hexdigest()
        )
        monkeypatch.setenv("LOGLIN_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        try:
            assert named_corpora.corpus_file("pd98", "valid.txt").read_text("utf-8") == "词18 。\n"
            with pytest.raises(ll.InputError, match="Set LOGLIN_DATA"):
                named_corpora.corpus_file("ptb", "train.txt")
        finally:
            server.shutdown()


def test_ctrl_c_during_an_import_gives_one_line(tmp_path):
    Path(tmp_path, "numpy.py").write_text(
        "import signal\ntry: signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt: raise ImportError('as a compiled module may')"
    )
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "  # as in a shell
    )
    code += "from loglin_jax.experiments.main import main; main()"
    command = [sys.executable, "-c", code, "train", "--workdir=run"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "loglin: Interrupted.\n")


def test_a_loop_is_compiled_again_when_one_that_it_inlines_changes(tmp_path):
    start = "from loglin_jax.runtime.compiled import compiled, inlined\n"
    (tmp_path / "outer.py").write_text(f"{start}from inner import f\ng = compiled(lambda: f())")
    for value in 1, 22:
        (tmp_path / "inner.py").write_text(f"{start}@inlined\ndef f(): return {value}")
        code = f"import outer; assert outer.g() == {value}"
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert list(tmp_path.glob("__pycache__/outer*.nbi"))


def test_a_file_system_without_locks_is_refused_and_gets_no_soft_lock(loglin, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    status, _, errors = loglin("train", "--workdir=run")
    assert status == 1 and "without locks. Choose a folder on another" in errors


def test_a_nodes_only_task_takes_all_its_gpus():
    job = {"CUDA_VISIBLE_DEVICES": "2,3,5", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}
    assert joining.own_devices(job) == [0, 1, 2]
    assert joining.own_devices(job | {"SLURM_STEP_TASKS_PER_NODE": "3(x4)"}) is None
