"""A new kind of template takes one file, here `tests/opening_table.py`, and one line."""

import asked
import pytest
import samples

import loglin_jax as ll
from loglin_jax.features.templates import kinds

ECHOES = [f"{line} {line.split()[0]}" for line in samples.random_lines(1, 60)]


@pytest.fixture(autouse=True)
def the_one_line(monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "opening", "opening_table:OpeningTable")


def config(folder, classes=1, **fields):
    data = ll.Data(train=samples.write(folder / "train", ECHOES))
    features = ll.Features(2, {"echo": ll.Template(**fields)})
    return ll.Config(data, features, ll.Softmax(classes))


@pytest.mark.parametrize("classes", [1, 2])
def test_it_trains_loads_explains_and_adapts(classes, tmp_path):
    trained = ll.train(config(tmp_path, classes, kind="opening", window=30)).model
    trained.save(tmp_path / "model.npz")
    model = ll.load(tmp_path / "model.npz")
    assert model.config == trained.config and model.score(ECHOES[0]) == trained.score(ECHOES[0])
    asked.assert_all_ways_agree(model, ECHOES[:3])

    new_text = samples.write(tmp_path / "new", [f"{line} novel" for line in ECHOES])
    changes = {"data.grow_vocabulary": True, "reg.l2": 1}
    adapted = ll.adapt(tmp_path / "model.npz", new_text, changes).model
    assert "novel" in adapted
    for each in model, adapted:
        (echo,) = (f for f in each.explain("w1 w2 w3", "w1").features if f.template == "echo")
        assert echo.name == "the opening word again" and echo.weight > 0
        assert all(f.template != "echo" for f in each.explain("w1 w2 w3", "w2").features)


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"kind": "openning"}, "not a kind of template. Did you mean opening"),
        ({"kind": "opening", "context": [("word", 1)]}, "it takes no context"),
        ({"kind": "cache"}, "kind cannot be cache"),
    ],
)
def test_a_wrong_kind_or_field_is_refused_by_name(fields, message, tmp_path):
    with pytest.raises(ll.InputError, match=f"Template echo: .*{message}"):
        ll.train(config(tmp_path, **fields))


def test_a_config_that_names_no_kind_has_the_keys_of_stored_runs():
    assert not [key for key in ll.Config().flat() if key.endswith(".kind")]
