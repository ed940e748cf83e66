import json

import pytest

import loglin_jax as ll


def test_spellings_of_a_value_give_one_config():
    configs = [ll.Config().replace({"reg.l2": x, "seed": x}) for x in (1, 1.0, "1", "1.0", "1e0")]
    assert len({repr(config) for config in configs}) == 1


@pytest.mark.parametrize("key", ["data.test", "data.weights", "dense.attributes", "table.case"])
def test_none_is_an_empty_list_unless_it_is_inside_one(key):
    assert ll.Config().replace({key: "none"}) == ll.Config()
    assert key == "data.weights" or ll.Config().replace({key: "['none']"}).get(key) == ("none",)


def test_a_config_survives_json():
    config = ll.Config().replace({"data.train": "['a,b', 'c']", "features.templates.ngram2.l1": 2})
    assert config.data.train == ("a,b", "c")
    assert ll.Config.from_dict(json.loads(json.dumps(config.to_dict()))) == config


@pytest.mark.parametrize(
    "key, value, message",
    [
        ("reg.l3", 1, "reg.l3 is not a setting. Did you mean reg.l"),
        ("regg.l2", 1, "Did you mean reg.l2"),
        ("order", 2, "Did you mean features.order"),
        ("reg.l2.x", 2, "Did you mean reg.l2"),
        ("reg", 2, "group of settings"),
        ("reg.l2", -1, "reg.l2 must be at least 0, not -1"),
        ("reg.l2", "nan", "reg.l2 must be a finite number"),
        ("features.order", 2.5, "features.order must be a whole number"),
        ("features.order", 1000, "at most 32"),
        ("features.templates.ngram2.l1", -1, "features.templates.ngram2.l1 must be at least"),
        ("features.templates.ngram7.l1", 2, "order 3 has no template ngram7"),
        ("optim.tol", 0, "optim.tol must be above 0"),
        ("reg.args.power", {"a": 1}, "reg.args.power must be a finite number, true, false"),
        ("optim.name", "lbfgs", "cannot handle L1"),
        ("data.lowercase", "perhaps", "true or false"),
    ],
)
def test_bad_settings_are_named(key, value, message):
    with pytest.raises(ll.InputError, match=message):
        ll.Config().replace({key: value})


def test_dataclasses_check_themselves():
    with pytest.raises(ll.InputError, match="l1 must be at least 0"):
        ll.Reg(l1=-1)
