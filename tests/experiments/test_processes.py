"""One run that several processes share."""

import ipaddress
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll

TRAIN = ["train", "--config=ngram", "--config.data.train=text", "--config.softmax.classes=3"]
TRAIN += ["--config.optim.name=adagrad", "--config.optim.epochs=2", "--config.optim.batch_size=45"]
# It saves a checkpoint at every step, and dies at the one that is named, by SIGTERM.
COMMAND = """
import os, sys
from loglin_jax.experiments import main
from loglin_jax.optim import checkpoints, minibatch

checkpoints.SECONDS_APART, checkpoints.MOST_SHARE = 0, float("inf")
step, last = minibatch.Minibatch.step, int(sys.argv.pop(1))

def watched(self, state, batch):
    print("step", state.steps, file=sys.stderr)
    if state.steps == last:
        os.kill(os.getpid(), 15)
    return step(self, state, batch)

minibatch.Minibatch.step = watched
main.main()
"""


def start_two(flags_of, environment_of, last_steps):
    """Each one's status, output and errors."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    clean = {k: x for k, x in os.environ.items() if not k.startswith(("SLURM", "OMPI", "KUBE"))}
    clean |= {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": address}
    both = [
        subprocess.Popen(
            [sys.executable, "-c", COMMAND, str(last), *TRAIN, *flags_of(k, address)],
            env=clean | environment_of(k, address),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for k, last in enumerate(last_steps)
    ]
    try:
        outputs = [process.communicate(timeout=200) for process in both]
    finally:
        for process in both:
            process.kill()
    return [(process.returncode, *output) for process, output in zip(both, outputs, strict=True)]


def test_two_processes_lose_one_and_still_end_where_one_alone_does(loglin):
    # JAX's processes listen at the address of the machine's own name.
    addresses = (found[4][0] for found in socket.getaddrinfo(socket.gethostname(), None))
    if sys.platform != "linux" or not all(ipaddress.ip_address(x).is_loopback for x in addresses):
        pytest.skip("this machine's name is not a loopback address")
    samples.write(Path("text"), samples.random_lines(1, 60))
    alone = json.loads(loglin(*TRAIN, "--workdir=one", "--json")[1])

    def by_hand(k, address):
        joining = f"--coordinator_address={address}", "--num_processes=2", f"--process_id={k}"
        return "--workdir=two", *joining

    # With the devices named too, JAX looks for no cluster.
    first, second = start_two(by_hand, lambda *_: {"JAX_LOCAL_DEVICE_IDS": "0"}, [-1, 4])
    assert (first[0], second[0]) == (1, -15)
    assert "Another process has ended" in first[2] and "Traceback" not in first[2]

    def slurm(k, address):
        job = {"JOB_ID": 1, "STEP_NODELIST": "localhost", "NTASKS": 2, "PROCID": k, "LOCALID": k}
        named = {f"SLURM_{name}": str(x) for name, x in job.items()}
        return named | {"JAX_COORDINATOR_ADDRESS": address}

    flags = "--workdir=two", "--distributed", "--json"
    first, second = start_two(lambda *_: flags, slurm, [-1, -1])
    assert (first[0], second[0], second[1]) == (0, 0, "")
    assert "step 4\n" in second[2] and second[2].index("step 4\n") < second[2].index("step 3\n")
    shared = json.loads(first[1])
    for key in "objective", "train_perplexity", "mean_active", "indistinct_share":
        assert shared[key] == pytest.approx(alone[key], rel=1e-5)
    assert shared["valid"]["perplexity"] == pytest.approx(alone["valid"]["perplexity"], rel=1e-5)
    assert_allclose(*(ll.load(f"{x}/model.npz").weights for x in ("one", "two")), atol=1e-5)
    devices = json.loads(Path("two/provenance.json").read_text())["devices"]
    assert devices == "1 × cpu in each of 2 processes"


def test_sharing_a_run_needs_joined_processes():
    with pytest.raises(ll.InputError, match=r"jax\.distributed\.initialize"):
        ll.train(ll.Config(), train=samples.random_lines(1), distributed=True)
