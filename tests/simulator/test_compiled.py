"""A large job's compiled loops and shared draws give what NumPy gives for each variant alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import EIGHT, ROOT, assert_same, failed, plugin, result, simulate, small

import nodeemu
from nodeemu.core.loops import COMPILER
from nodeemu.core.streams import Draws, Purpose
from nodeemu.simulator import study

pytestmark = pytest.mark.slow
UNIFORM = {"kind": "uniform", "step": 0.02, "bits": 8}
VARIANTS = {
    "plain": {},
    "additive": {"codec": UNIFORM},
    "another step": {"codec": UNIFORM, "algorithm.mu": 0.02, "network.burst": 3},
    "seldom": {"codec": UNIFORM | {"broadcast": True}, "network.every": 3, "network.lost_weight": "heard"},
    "subtractive": {"codec": UNIFORM | {"dither": "subtractive"}, "data.drift": 0.01},
    "sometimes clipped": {"codec": UNIFORM | {"dither": "subtractive", "bits": 6, "overflow": "clip", "step": 0.015}},
    "undithered": {"codec": UNIFORM | {"dither": "none"}, "data.truths": [{"nodes": [1], "truth": "random"}]},
    "truths": {"data.truths": [{"nodes": [1], "truth": "random"}], "data.drift": 0.01, "algorithm.mu": [0.02] * 4},
    "delta": {"codec": {"kind": "delta"}, "data.sampling": 0.7},
    "delta, complex": {"codec": {"kind": "delta", "bits": 1}, "data.complex": True},
    "silent": {"codec": {"kind": "delta"}, "network.send_probability": 0.7, "network.delay": 1},
    "sparse": {"codec": {"kind": "top-k", "k": 2}, "algorithm.kind": "cta-lms", "data.sampling": 0.3},  # zeros tie
    "random": {"codec": {"kind": "random-k", "k": 3}},
    "choco": {"algorithm": {"kind": "choco", "repair": True}, "codec": {"kind": "top-k", "k": 2}},
    "the same bursts": {"network.burst": 3, "network.outages": [{"node": 1, "from": 20, "until": 30}]},
    "other drops": {"network.burst": 3, "network.drop": 0.5},
    "each neighbour": {"algorithm.kind": "adaptive-weights-lms", "network.schedule": {"kind": "pairs"}},
    "pairs": {"codec": UNIFORM, "network.schedule": {"kind": "pairs"}},
    "crash": {"codec": {"kind": "delta"}, "network.outages": [{"node": 2, "from": 9, "until": 12, "crash": True}]},
}


@pytest.fixture
def both(monkeypatch):
    def run(scenario, runner=simulate, **options):
        monkeypatch.setattr(study, "_WORTH_COMPILED", np.inf)
        plain = runner(scenario, jobs=1)
        monkeypatch.setattr(study, "_WORTH_COMPILED", 0)
        return plain, runner(scenario, **options)

    return run


@pytest.mark.parametrize("normal", [False, True])
def test_the_loop_draws_numpys_own_numbers(normal):
    """Enough of them that some hundreds lie in the normal's tails, for trials that begin and end within blocks."""
    from nodeemu.simulator.compiler import compiled

    def drawn():
        draws = Draws(7, Purpose.DATA, [(0, 0), (3, 1)], range(2, 107), 9, normal=normal)
        return np.concatenate([draws.take(rounds) for rounds in (1, 700, 99)])

    token = COMPILER.set(compiled)
    try:
        ours = drawn()
    finally:
        COMPILER.reset(token)
    assert np.array_equal(ours, drawn()) and (np.abs(ours) > 3.66).sum() > 200 * normal - 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_every_estimate_has_the_same_bits(both, jobs):
    plain, fast = both(small(rounds=90, trials=23, variants=VARIANTS), jobs=jobs)
    assert_same(fast, plain)
    for ours, theirs in zip(fast.summary["results"], plain.summary["results"], strict=True):
        assert np.array_equal(fast[ours["name"]].estimates, plain[ours["name"]].estimates), ours["name"]
        assert (ours["bytes"], ours["clipped_values"]) == (theirs["bytes"], theirs["clipped_values"])
    assert 0 < plain.summary["results"][5]["clipped_values"] < plain.summary["results"][5]["messages"]["sent"]


@pytest.mark.parametrize("is_complex", [False, True])
def test_so_do_the_products_of_large_matrices(both, is_complex):
    kinds = {"drjio": {"rank": 2}, "rls": {}, "principal-nlms": {"rank": 3}}
    variants = {kind: {"algorithm": {"kind": kind, **keys}} for kind, keys in kinds.items()}
    plain, fast = both(small(rounds=25, trials=50, data__length=48, data__complex=is_complex, variants=variants))
    assert all(np.array_equal(fast[kind].estimates, plain[kind].estimates) for kind in kinds)


def test_and_keyed_numbers_that_are_too_many_to_be_worked_out_ahead(both):
    plain, fast = both(small(rounds=10, trials=50, data__length=48, codec={"kind": "qsgd", "levels": 16}))
    assert np.array_equal(fast["main"].estimates, plain["main"].estimates)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("problem", ["logistic", "least-squares"])
def test_and_the_rows_of_a_data_set(both, problem, batch):
    data = {"kind": "dataset", "generate": {"rows": 40, "length": 7}, "batch": batch}
    plain, fast = both(small(trials=5, data=data, problem={"kind": problem, "ridge": 0.1}))
    assert_same(fast, plain)
    assert np.array_equal(fast["main"].estimates, plain["main"].estimates)


@pytest.mark.parametrize("changes", [{"codec": UNIFORM | {"bits": 5}}, {"algorithm__mu": 0.9}], ids=["range", "growth"])
def test_a_failure_is_found_in_the_same_place(both, changes):
    plain, fast = both(small(trials=5, **changes), lambda *given, **options: failed(simulate, *given, **options))
    assert fast.summary["error"] == plain.summary["error"]


FATAL = """
import os

@dataclass
class Mine:
    fatal: bool

    def start(self, node):
        self.w = node.initial()

    def step(self, u, d, net):
        if self.fatal and net.round == 50:
            os._exit(7)
        self.w = net.combine(self.w + 0.05 * (d - dot(u, self.w)) * u)
        return self.w
"""


def test_a_plug_in_that_kills_its_worker_fails_alone(monkeypatch):
    monkeypatch.setattr(study, "_WORTH_COMPILED", 0)
    variants = {"before": {}, "fatal": {"algorithm.fatal": True}, "after": {}}
    run = failed(simulate, small(algorithm=plugin(FATAL, fatal=False), variants=variants), jobs=1)
    assert [entry["status"] for entry in run.summary["results"]] == ["ok", "failed", "ok"]
    np.testing.assert_allclose(run["after"].msd, simulate(small())["main"].msd)


def test_a_sweep_over_seeds_works_out_its_closed_form_once(monkeypatch):
    from nodeemu.theory import predict

    asked = []
    proper = predict.beside_a_run
    monkeypatch.setattr(predict, "beside_a_run", lambda plan: asked.append(plan.name) or proper(plan))
    rows = nodeemu.sweep(small(), {"seed": [1, 2, 3], "algorithm.mu": [0.02, 0.05]}, save=False, jobs=1).summary["rows"]
    assert len(asked) == 2 == len({row["theory_msd_db"] for row in rows}) and len({row["msd_db"] for row in rows}) == 6


def test_each_of_many_points_gets_its_own_closed_form():
    steps = np.geomspace(0.05, 0.1, 40).tolist()
    rows = nodeemu.sweep(small(), {"algorithm.mu": steps}, save=False, jobs=2).summary["rows"]
    for place in (0, 33, 39):
        alone = result(simulate(small(algorithm__mu=steps[place])))
        assert rows[place]["theory_msd_db"] == alone["theory_msd_db"]


REPORT = f"import sys, nodeemu\neight = {str(EIGHT)!r}\n{{}}\nprint(nodeemu.__file__, 'numba' in sys.modules)"


def test_small_jobs_and_launches_never_load_the_compiler():
    work = "nodeemu.simulate(eight, save=False); nodeemu.launch(eight, rounds=5, verify=True, save=False)"
    assert subprocess.check_output([sys.executable, "-c", REPORT.format(work)], text=True).endswith("False\n")


def test_workers_that_start_at_once_share_one_cache_beside_a_package_that_is_read_only():
    """A file in the place of each __pycache__ stops root too."""
    shutil.copytree(ROOT / "nodeemu", "site/nodeemu", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in Path("site").rglob("__init__.py"):
        (folder.parent / "__pycache__").touch()
    work = (
        "from nodeemu.simulator import study; study._WORTH_COMPILED = 0\n"
        "print(nodeemu.simulate(eight, rounds=20, trials=1000, jobs=4, save=False)['main'].msd.sum())"
    )
    env = os.environ | {"PYTHONPATH": "site", "XDG_CACHE_HOME": str(Path("cache").absolute())}

    def run():
        total, where, _ = subprocess.check_output(
            [sys.executable, "-c", REPORT.format(work)], env=env, text=True
        ).split()
        assert "site/nodeemu" in where
        return float(total), {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.nbc")}

    total, cached = run()
    assert total == pytest.approx(simulate(EIGHT, rounds=20, trials=1000)["main"].msd.sum(), rel=1e-12)
    assert cached and run() == (total, cached), "nothing is compiled again"
