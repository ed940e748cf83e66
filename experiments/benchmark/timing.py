"""Times whole processes, from start to exit."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
START = """
import json, resource, runpy, sys
found = runpy.run_path(sys.argv[1])[sys.argv[2]](**json.loads(sys.argv[3]))
print(json.dumps([found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))
"""
# A process's peak memory starts at its parent's, so a small one stands between.
SHELL = "sh", "-c", '"$@"; exit $?', "sh"


@dataclasses.dataclass(frozen=True)
class Call:
    """Names a function of one of the scripts beside this file, to be run in a separate process."""

    script: str
    function: str
    arguments: Mapping[str, Any]

    def run(self) -> dict[str, Any]:
        """Returns the function's result, with `seconds` and `peak_mb`. No compilation is reused."""
        # By its path, so that a peer does not wait for our package to be imported.
        script = HERE / f"{self.script}.py"
        arguments = json.dumps(self.arguments, default=os.fspath)
        command = [*SHELL, sys.executable, "-P", "-c", START, str(script), self.function, arguments]
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        began = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=False)
        if done.returncode:
            raise OSError(f"The benchmark's {self.script}.{self.function} failed.")
        found, peak = json.loads(done.stdout.splitlines()[-1])
        peak_mb = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
        return {"seconds": time.perf_counter() - began, "peak_mb": peak_mb} | found


def race(calls: Mapping[str, Call], repeats: int) -> list[dict[str, Any]]:
    """Runs the calls in turn, `repeats` times, and returns each one's medians.

    One that gave up before it reached the goal is not run again.
    """
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            if all(run.get("reached", True) for run in runs[name]):
                runs[name].append(call.run())
    return [{"contender": name, "runs": len(done)} | _medians(done) for name, done in runs.items()]


def _medians(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        key: statistics.median(run[key] for run in runs) if isinstance(last, float) else last
        for key, last in runs[-1].items()
    }
