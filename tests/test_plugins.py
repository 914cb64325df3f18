import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import TOPOLOGIES, cli, launch, refused, result, saved, simulate, small

import nodeemu

BARE = """
@dataclass
class Mine:
    mu: float = 0.05
    taps: int = 1

    def start(self, node):
        self.w = node.zeros(node.length)
        self.random = node.random(1)

    def step(self, u, d, net):
        error = d - dot(u, self.w)
        psi = self.w + self.mu * error * u.conj()
        {}
        return self.w
"""
COMBINE = "self.w = net.combine(psi)"


def mine(line=COMBINE, **changes):
    Path("mine.py").write_text(BARE.format(line))
    return small(algorithm={"kind": "mine.py:Mine"}, **changes)


@pytest.mark.parametrize("codec", [{"kind": "none"}, {"kind": "uniform", "step": 0.01}, {"kind": "delta"}], ids=str)
@pytest.mark.parametrize("line", [COMBINE, "self.w = psi + sum(n.weight * (n.value - psi) for n in net.exchange(psi))"])
def test_a_plug_in_that_is_atc_lms_gives_its_numbers(line, codec):
    expected = simulate(small(codec=codec, trials=2, data__complex=True))["main"].estimates
    for runner in (simulate, launch):
        np.testing.assert_allclose(
            runner(mine(line, codec=codec, trials=2, data__complex=True))["main"].estimates, expected, atol=1e-12
        )


def test_a_plug_in_sees_who_was_heard():
    up = np.random.default_rng(0).random((60, 4, 4)) > 0.5
    run = launch(
        mine("self.w[0] += sum(n.arrived * 0.001 * (n.index + 1) for n in net.exchange(d))", network__trace=up)
    )
    linked = np.array([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]])
    np.testing.assert_allclose(run["main"].estimates[0, :, 0], 0.001 * (up * linked).sum(axis=0) @ [1, 2, 3, 4])


def test_a_plug_ins_own_random_numbers_are_the_same_everywhere():
    scenario = mine("self.w = net.combine(psi + 0.01 * next(self.random))", trials=3)
    assert launch(scenario, verify=True).summary["verify"]["largest_difference"] < 1e-12


def test_adaptive_weights_beat_fixed_ones_beside_a_noisy_node():
    run = simulate(TOPOLOGIES / "adaptive-weights.json", rounds=1000)
    assert run["adaptive"].summary["msd_db"] < run["metropolis"].summary["msd_db"] - 5


@pytest.mark.parametrize("command", ["check", "simulate"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("self.w = net.combine(psi - 0.01 * np.mean(error))", "mixes trials"),
        ("self.w = net.combine(psi - 0.01 * error.mean(axis=0))", "mixes nodes"),
        ("self.w = net.combine(psi + 0.01 * np.random.random())", "node.random"),
    ],
)
def test_a_plug_in_whose_numbers_would_depend_on_the_batch_is_refused(line, message, command):
    assert message in cli(command, saved(mine(line)), status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("self.w = psy", 'File "mine.py", line 14, in step\n    self.w = psy'),
        ("return error", "must return the estimate"),
        ("self.w = psi * 1j", "complex estimate of real data"),
        ("net.combine(psi); net.combine(d)", "give each quantity its own name"),
        ("net.combine(np.ones(5))", "axes [node, trial]"),
        ("u *= 2", "read-only"),
    ],
)
def test_an_error_is_shown_with_its_own_traceback(line, message):
    for command, status in (("check", 2), ("simulate", 1)):
        assert message in cli(command, saved(mine(line)), status=status).stderr


@pytest.mark.parametrize(
    ("line", "changes", "message"),
    [
        (COMBINE, {"algorithm.muu": 1}, "algorithm.muu: unknown key; did you mean 'mu'?"),
        (COMBINE, {"algorithm.mu": "fast"}, "algorithm.mu: must be a valid number"),
        (COMBINE, {"algorithm.taps": 1.5}, "algorithm.taps: must be a valid integer"),
        (COMBINE, {"algorithm.kind": "mine.py:Yours"}, "has no class Yours (it defines: Mine)"),
        ("self.w = (", {}, "SyntaxError"),
    ],
)
def test_parameters_and_files_are_checked(line, changes, message):
    assert message in refused(mine(line), changes)


def test_what_a_plug_in_prints_stays_out_of_the_json():
    for options in (["simulate"], ["simulate", "--jobs", 2], ["launch"], ["check"]):
        assert json.loads(cli(*options, saved(mine(f"print('hello'); {COMBINE}")), "--json").stdout)["status"] == "ok"


def test_a_worker_that_crashes_fails_the_run():
    crash = f"net.round == 50 and __import__('os').kill(__import__('os').getpid(), {int(signal.SIGKILL)}); {COMBINE}"
    assert "worker process ended with status -9" in cli("simulate", saved(mine(crash)), "--jobs", 2, status=1).stderr


SOURCE = """
import os

class Probe:
    length = 2

    def __init__(self, gain: float = 1):
        self.gain = gain

    def start(self, sensor):
        self.sensor = sensor
        print("node", sensor.id, "is read in", os.getpid())

    def read(self, round):
        u = self.sensor.rng.normal(size=2)
        return {}
"""


def sensed(returned, **changes):
    Path("probe.py").write_text(SOURCE.format(returned))
    return small(data={"kind": "probe.py:Probe", "gain": 2}, **changes)


def test_a_source_runs_inside_its_node_and_with_no_truth_shows_disagreement():
    scenario = sensed("None if round % 10 == 0 else (u, self.gain * u[0] + 0.1 * self.sensor.index)", rounds=400)
    text = cli("launch", saved(scenario), "--verify", "--out", "r").stdout
    run = nodeemu.load("r")
    assert "disagree" in text and "MSD" not in text
    assert result(run)["rounds_without_reading"] == 4 * 40
    assert int(Path("r/logs/node-3.log").read_text().split()[-1]) != os.getpid()
    np.testing.assert_allclose(run["main"].estimates[0], [[2, 0]] * 4, atol=0.1)
    w = run["main"].arrays["history"][300:]
    assert result(run)["disagreement_db"] == pytest.approx(10 * np.log10(w.var(axis=1).sum(axis=1).mean()))


@pytest.mark.parametrize(
    ("returned", "message"),
    [("u[:1], 0", "must return 2 numbers"), ("u, float('nan')", "return None when"), ("5", r"must return \(u, d\)")],
)
def test_a_bad_reading_is_named(returned, message):
    with pytest.raises(nodeemu.RunFailed, match=message):
        simulate(sensed(returned))


def test_divergence_is_found_with_a_live_source():
    with pytest.raises(nodeemu.RunFailed, match="diverged"):
        simulate(sensed("u, u[0]"), {"algorithm.mu": 5})
