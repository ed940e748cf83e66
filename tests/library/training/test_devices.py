"""Several devices, and too little memory."""

import json
import os
import subprocess
import sys

import every_template as sample
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax import core
from loglin_jax.core.penalty import Stretches
from loglin_jax.optim import blockwise, updates
from loglin_jax.optim.proximal import proximal
from loglin_jax.runtime import devices, machine
from loglin_jax.training import memory

TEMPLATES = {name: sample.TEMPLATES[name] for name in ("skip", "bag", "cache")}
ON_FOUR = """
import json, sys, jax, loglin_jax as ll
assert jax.local_device_count() == 4
print(json.dumps([ll.train(ll.Config.from_dict(c)).result.objective for c in json.load(sys.stdin)]))
"""


def test_one_device_and_four_give_the_same_objective(tmp_path):
    base = sample.config(tmp_path, 3, TEMPLATES)
    # Batches of three leave one device without a token.
    batches = {"optim.name": "adagrad", "optim.epochs": 2, "optim.batch_size": 3}
    whole = batches | {"optim.name": "rmsprop", "reg.name": "group_lasso", "optim.epochs": 1}
    configs = [base.replace(changes) for changes in ({"optim.tol": 1e-6}, batches, whole)]
    four = subprocess.run(
        [sys.executable, "-c", ON_FOUR],
        input=json.dumps([config.to_dict() for config in configs]).encode(),
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert_allclose(json.loads(four.stdout), [ll.train(c).result.objective for c in configs], 1e-5)


@pytest.mark.parametrize("name", ["adagrad", "adam"])
def test_an_update_by_blocks_is_the_plain_update(name, monkeypatch):
    monkeypatch.setattr(blockwise, "BLOCK", 4)
    rng, solver = np.random.default_rng(0), proximal(name)
    strengths = core.Penalty(
        *rng.uniform(0, 2, (2, 4)).astype(np.float32), None, Stretches((3, 0, 9, 2))
    )
    plain = by_blocks = rng.normal(size=14).astype(np.float32)
    state = own_state = solver.init(plain)
    for gradient in rng.normal(size=(2, 14)).astype(np.float32):
        step, state = solver.update(
            gradient, state, plain, penalty=strengths.per_weight(), rate=0.1
        )
        plain = plain + step
        by_blocks, own_state, cleared = blockwise.update(
            solver, gradient, own_state, by_blocks, blockwise.blocks_of(strengths), 1.0, rate=0.1
        )
        assert_allclose(by_blocks, plain, atol=1e-6)
        assert not cleared.any()
    assert strengths.cost(plain) == pytest.approx(core.Penalty.cost(strengths.per_weight(), plain))


@pytest.mark.parametrize("name", ["adagrad", "adam", "sgd"])
def test_a_step_on_one_device_copies_no_array_as_long_as_the_weights(name):
    if devices.mesh().size > 1:
        pytest.skip("several devices need room for the sum of their gradients")
    solver = proximal(name)
    weights = np.zeros(200 * blockwise._width(1 << 30), np.float32)
    blocks = blockwise.blocks_of(
        core.Penalty(*np.ones((2, 1), np.float32), None, Stretches([len(weights)]))
    )
    step = updates._by_blocks(solver).lower(
        weights, solver.init(weights), weights, None, blocks, 0.1, 0.1
    )
    used = step.compile().memory_analysis()
    new_outputs = used.output_size_in_bytes - used.alias_size_in_bytes
    assert used.temp_size_in_bytes + new_outputs < weights.nbytes / 4


def test_a_text_too_large_to_index_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "installed_memory", lambda: memory.LIBRARIES)
    with pytest.raises(ll.InputError, match=r"about 0\.4 GB.*features\.templates\.bag\.window"):
        ll.train(sample.config(tmp_path, 3, TEMPLATES))


def test_a_model_too_large_to_fit_is_refused_with_a_cap_that_works(tmp_path, monkeypatch):
    lines = samples.random_lines(0, 40, 30)
    text = samples.write(tmp_path / "text", lines)
    config = ll.Config(ll.Data(train=text, valid=samples.write_validation(text, lines)))
    fixed, per_weight = ll.prepare(config).memory()
    room = fixed + 251 * per_weight
    monkeypatch.setattr(machine, "installed_memory", lambda: room)
    with pytest.raises(ll.InputError, match=r"Fitting .* features\.max_weights to 200 "):
        ll.train(config)
    assert ll.train(config.replace({"features.max_weights": 200})).result.num_features == 200


def test_runs_are_grouped_and_refused_by_an_accelerators_memory(monkeypatch):
    monkeypatch.setattr(machine, "installed_memory", lambda: 1e12)
    estimate = memory.Estimate(fixed=1e9, per_weight=112)
    assert estimate.most_together(10**7) == memory.MOST_TOGETHER
    monkeypatch.setattr(memory.devices, "memory", lambda: 8e9)
    assert estimate.most_together(10**7) == 4  # 1.12 GB, and 1.3 for each further one, in 5.6
    with pytest.raises(ll.InputError, match=r"on a device needs about 10\.0 GB.*there is 8\.0"):
        estimate.check(10**8)
