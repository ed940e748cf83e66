import json
from pathlib import Path

import pytest
import samples

from loglin_jax.training import fitting

TEXT = ("--config=ngram", "--config.data.train=text")


@pytest.fixture(autouse=True)
def text(tmp_path):
    return samples.write(tmp_path / "text", samples.random_lines(1, 200))


@pytest.mark.parametrize("name, method", [("owlqn", "implicit"), ("adagrad", "rescaling")])
def test_tuning_gives_a_better_config_that_train_accepts(loglin, monkeypatch, name, method):
    start = (*TEXT, f"--config.optim.name={name}", "--config.reg.l2=20", "--json")
    tune = ("tune", *start, "--trials=4", "--workdir=tuned")
    plain, tuned = (json.loads(loglin(*c)[1]) for c in [("train", *start, "--workdir=plain"), tune])
    assert method in tuned["method"]
    assert tuned["valid"]["perplexity"] < 0.99 * plain["valid"]["perplexity"]
    again = json.loads(
        loglin("train", "--config=tuned/config.json", "--workdir=again", "--json")[1]
    )
    assert again["valid"]["perplexity"] == pytest.approx(tuned["valid"]["perplexity"], rel=0.002)

    monkeypatch.delattr(fitting, "fit")  # the same command trains nothing again
    assert json.loads(loglin(*tune)[1]) == tuned
    assert loglin(*tune, "--config.reg.l1=0")[0] == loglin("tune", *TEXT, "--workdir=plain")[0] == 2


def test_reproduce_says_whether_a_run_matches_and_what_differs(loglin, text):
    loglin("train", *TEXT, "--workdir=run")
    status, output, _ = loglin("reproduce", "run", "--workdir=same")
    assert status == 0 and "The run matches" in output and "are the same" in output

    samples.write(text, samples.random_lines(2, 200))
    for name, change in ("config", {"seed": 7}), ("provenance", {"jax": "0.0", "code": "old"}):
        path = Path(f"run/{name}.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    status, output, _ = loglin("reproduce", "run", "--workdir=other")
    assert status == 1 and "does not match" in output
    for difference in "Checksum of train", "seed: 0, now 7", "jax: 0.0, now", "code: old, now":
        assert difference in output


def test_tuning_moves_only_what_it_is_told_to_and_can_go_on(loglin, monkeypatch):
    start = "--config.reg.l1=0", "--config.reg.l2=20", "--config.features.templates.ngram1.l2=1/3"
    tune = ("tune", *TEXT, *start, "--workdir=tuned", "--json")
    assert "leaves a zero at zero" in loglin(*tune, "--penalties=l1")[2]
    assert "Did you mean ngram2.l2" in loglin(*tune, "--penalties=ngram2.l3")[2]
    first = json.loads(loglin(*tune, "--penalties=ngram2,ngram3.l2", "--trials=2")[1])
    fits, fit = [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda *a, **k: fits.append(a) or fit(*a, **k))
    more = json.loads(loglin(*tune, "--penalties=ngram2,ngram3.l2", "--trials=4")[1])
    assert len(fits) == 4 and more["valid"]["perplexity"] < first["valid"]["perplexity"]
    templates = more["config"]["features"]["templates"].values()
    assert [t["l1"] for t in templates] == [0, 0, 0]
    assert [t["l2"] == pytest.approx(20 / 3, 1e-12) for t in templates] == [True, False, False]
    assert json.loads(Path("tuned/config.json").read_text()) == more["config"]
    assert "other --penalties" in loglin(*tune)[2]
