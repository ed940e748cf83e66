import json
import math
from pathlib import Path

import pytest
from loglin_jax.experiments import studies

# What each study must show, even in miniature.
SHOWS = {
    "baselines": lambda rows: rows[0]["valid"] > rows[4]["valid"],
    "counts_to_networks": lambda rows: (
        rows[2]["seconds"] > 0 and abs(math.log(rows[2]["valid"] / rows[0]["valid"])) < 0.5
    ),
    "regularization": lambda rows: rows[0]["valid"] == max(row["valid"] for row in rows),
    "structured_penalties": lambda rows: (
        rows[0]["non-zero"] > rows[1]["non-zero"] and rows[1]["non-zero"] > 0
    ),
    "sizes_and_orders": lambda rows: (
        [row["penalty"] for row in rows] == ["L1", "L1 + L2", "L2", "Kneser-Ney"]
        and rows[0]["order 3"] > rows[1]["order 3"]
    ),
    "count_rule": lambda rows: rows[0]["statistic"] == "constant" and rows[0]["l2.highest"] != 0,
    "divergence": lambda rows: (
        rows[-1]["weight, no penalty"] > 3 > rows[-1]["weight, default penalty"]
    ),
    "optimizers": lambda rows: rows[0]["distance left"] > 100 * rows[1]["distance left"],
    "ablation": lambda rows: rows[0]["weights"] > rows[1]["weights"] and rows[1]["% worse"] > 0,
    "chen_law": lambda rows: all(
        0.3 < r["test − training, nats"] / r["Σ|θ| / N"] < 1.5 for r in rows
    ),
}


@pytest.mark.parametrize("name", studies.STUDIES)
def test_every_study_runs_in_miniature(loglin, name):
    status, output, _ = loglin("reproduce", name, "--miniature", "--workdir=out", "--json")
    assert status == 0 and SHOWS[name](json.loads(output)["rows"])
    assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert loglin("reproduce", name, "--workdir=out")[0] == 2
