"""The built-in problems, against other people's code, plain loops and closed forms."""

import numpy as np
import pytest
from helpers import BASELINES, ROOT, assert_same, failed, launch, plugin, refused, result, simulate, small
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

import nodeemu

RING = {"nodes": 5, "links": {"kind": "ring"}}
RING_WEIGHTS = sum(np.roll(np.eye(5), shift, axis=0) for shift in (-1, 0, 1)) / 3
CHOCO = np.load(ROOT / "tests/golden/choco.npz")
FAMILY = {name: keys for name, keys in BASELINES.items() if name != "sign-error-lms"}
FAMILY |= {kind: {"kind": kind, "mu": 0.05} for kind in ("cta-lms", "atc-lms", "consensus-lms")}


def golden(**changes):
    data = {"u": CHOCO["u"], "d": CHOCO["d"]}
    algorithm = {"kind": "atc-lms", "mu": 0.05}
    return {
        "network": RING,
        "problem": {"kind": "logistic", "ridge": 0.01},
        "data": data,
        "algorithm": algorithm,
    } | changes


def two_classes(ridge=0.01, separation=2, rounds=300, algorithm=None, **data):
    generate = {"rows": 203, "length": 3, "separation": separation}
    return {
        "rounds": rounds,
        "network": RING,
        "problem": {"kind": "logistic", "ridge": ridge},
        "data": {"kind": "dataset", "generate": generate, **data},
        "algorithm": algorithm or {"kind": "atc-lms", "mu": 0.1},
    }


def averaging(**problem):
    return {"rounds": 30, "network": RING, "problem": {"kind": "average", **problem}, "algorithm": "gossip"}


@pytest.mark.parametrize("runner", [simulate, launch])
def test_diffusion_on_logistic_gives_what_the_choco_authors_code_gives(runner):
    run = runner(golden())
    np.testing.assert_allclose(run.arrays["main/estimates"][0], CHOCO["plain"], rtol=0, atol=1e-9)
    u = CHOCO["u"].reshape(-1, 12)
    d = CHOCO["d"].ravel()
    best = LogisticRegression(C=1 / (0.01 * len(d)), fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(u, d)
    for node, w in enumerate(CHOCO["plain"]):
        loss = log_loss(d, 1 / (1 + np.exp(-u @ w))) + 0.01 * w @ w / 2
        assert run.arrays["main/loss"][-1, node] == pytest.approx(loss, rel=1e-9)
        assert run.arrays["main/accuracy"][-1, node] == np.mean(d * (u @ w) > 0)
        assert run.arrays["main/msd"][-1, node] == pytest.approx(np.sum((w - best.coef_[0]) ** 2), rel=1e-7)
    assert (result(run)["mse_db"], result(run)["emse_db"]) == (None, None)


@pytest.mark.parametrize("kind", ["least-squares", "logistic"])
def test_full_batches_of_unequal_size_with_a_ridge_and_decay_follow_a_plain_loop(kind):
    scenario = two_classes(0.1, rounds=40, batch="all", split={"kind": "dirichlet", "alpha": 1}, intercept=True)
    scenario["problem"]["kind"] = kind
    scenario["algorithm"]["decay"] = 0.05
    dealt = nodeemu.load(scenario).plans[0].data.dataset
    assert np.ptp(dealt.counts) > 10
    shares = list(zip(*(np.split(rows, dealt.starts[1:]) for rows in (dealt.rows.u, dealt.rows.d)), strict=True))
    w = np.zeros((5, 4))
    for round_ in range(40):
        errors = [np.mean((d - u @ own) ** 2) for own, (u, d) in zip(w, shares, strict=True)]
        for own, (u, d) in zip(w, shares, strict=True):
            residual = d - u @ own if kind == "least-squares" else d / (1 + np.exp(d * (u @ own)))
            own -= 0.1 / (1 + 0.05 * round_) * (0.1 * own - residual @ u / len(d))
        w = RING_WEIGHTS @ w
    run = simulate(scenario)
    np.testing.assert_allclose(run.arrays["main/estimates"][0], w, atol=1e-12)
    # Every node counts alike, however many rows it has.
    weights = np.repeat(1 / (5 * dealt.counts), dealt.counts)
    if kind == "least-squares":
        np.testing.assert_allclose(run.arrays["main/mse"][-1], errors)
        best = Ridge(0.1, fit_intercept=False)
    else:
        best = LogisticRegression(C=10, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    best.fit(dealt.rows.u, dealt.rows.d, weights)
    np.testing.assert_allclose(run.arrays["main/msd"][-1], ((w - best.coef_) ** 2).sum(axis=1), rtol=1e-7)


@pytest.mark.parametrize("name", FAMILY)
def test_the_lms_family_learns_to_classify_and_to_average(name):
    entry = result(simulate(two_classes(separation=4, algorithm=FAMILY[name], batch=3)))
    assert entry["curves"]["accuracy"]["mean"] > 0.95
    assert simulate(averaging(length=2) | {"algorithm": FAMILY[name]}).summary["status"] == "ok"


def test_no_reading_means_no_step_even_with_a_ridge():
    d = CHOCO["d"].astype(float)
    d[100:] = np.nan
    run = simulate(golden(data={"u": CHOCO["u"], "d": d}, algorithm="lms", history=True))
    np.testing.assert_array_equal(run.arrays["main/history"][-1], run.arrays["main/history"][99])


def test_gossip_is_a_power_of_the_weights_and_its_truth_is_the_mean():
    values = np.arange(10.0).reshape(5, 2) ** 2
    run = simulate(averaging(values=values))
    w = np.linalg.matrix_power(RING_WEIGHTS, 30) @ values
    np.testing.assert_allclose(run.arrays["main/estimates"][0], w)
    np.testing.assert_allclose(run.arrays["main/msd"][-1], ((w - values.mean(axis=0)) ** 2).sum(axis=1), rtol=1e-6)
    assert result(run)["mse_db"] is None


def test_drawn_values_are_new_in_each_trial_and_the_same_in_a_process():
    alone = simulate(averaging(length=3) | {"algorithm": "lms", "trials": 400})
    values = alone.arrays["main/estimates"]
    assert len(np.unique(values)) == values.size and values.std() == pytest.approx(1, abs=0.05)
    deviations = ((values - values.mean(axis=1, keepdims=True)) ** 2).sum(axis=2)
    np.testing.assert_allclose(alone.arrays["main/msd"][-1], deviations.mean(axis=0))
    assert_same(launch(averaging(length=3), trials=5), simulate(averaging(length=3), trials=5))


def test_scores_are_taken_at_about_200_rounds_in_every_phase_and_at_the_last():
    scenario = two_classes(rounds=2003) | {"network": RING | {"every": 5}}
    scored = np.flatnonzero(~np.isnan(simulate(scenario).arrays["main/loss"][:, 0])) + 1
    assert scored[-1] == 2003 and 170 < len(scored) < 230 and len(set(np.diff(scored))) == 1
    assert set(scored % 5) == set(range(5))


def test_only_the_measured_nodes_count():
    truths = [{"truth": "random", "nodes": [4], "norm": 30}]
    scenario = small(data__truths=truths, algorithm={"kind": "lms", "mu": 0.05}, trials=5)
    every = simulate(scenario)
    some = simulate(scenario | {"measured": [1, 2, 3]})
    assert result(some)["msd_db"] == pytest.approx(10 * np.log10(every["main"].msd[45:, :3].mean()))
    assert result(some)["msd_db"] < result(every)["msd_db"] - 5
    assert result(some)["theory_msd_db"] is None
    assert "measured: node 9 does not exist" in refused(scenario | {"measured": [9]})


@pytest.mark.parametrize("mu", [0.01, 1, 100, 1e6])
@pytest.mark.parametrize("batch", [1, "all"])
def test_separable_classes_have_no_msd_and_do_not_diverge(mu, batch):
    algorithm = {"kind": "atc-lms", "mu": mu}
    run = simulate(two_classes(0, separation=12, algorithm=algorithm, batch=batch, split="sorted"), trials=20)
    assert result(run)["status"] == "ok" and result(run)["msd_db"] is None
    assert result(run)["curves"]["accuracy"]["mean"] == 1
    assert "no minimiser" in str(run.summary)


def test_rows_of_wildly_different_sizes_are_no_divergence():
    stream = np.random.default_rng(0)
    u = np.exp(4 * stream.normal(size=(200, 1))) * stream.normal(size=(200, 3))
    data = {"X": u, "y": u[:, 0] > 0, "split": "sorted", "sampling": 0.5}
    scenario = two_classes(0.001, rounds=150, algorithm={"kind": "lms", "mu": 30}) | {"data": data}
    assert simulate(scenario, trials=1000).summary["status"] == "ok"


@pytest.mark.parametrize("costly", [0, np.inf], ids=["after a search", "by Newton's steps alone"])
def test_a_rare_column_that_only_one_class_has_leaves_no_minimiser_either(monkeypatch, costly):
    monkeypatch.setattr("nodeemu.scenario.minimiser._COSTLY_STEP", costly)
    stream = np.random.default_rng(1)
    u = stream.standard_normal((500, 3))
    d = np.where(u[:, 0] + stream.logistic(size=500) > 0, 1, -1)

    def truth(*columns):
        scenario = two_classes(0) | {"data": {"X": np.column_stack([u, *columns]), "y": d}}
        return nodeemu.load(scenario).plans[0].problem.truth

    best = LogisticRegression(C=1e20, fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(u, d).coef_[0]
    np.testing.assert_allclose(truth(), best, atol=1e-8)
    assert truth((np.arange(500) < 9) & (d > 0)) is None and truth(d) is None
    # Of many minimisers, a gradient from zero leads to the shortest.
    np.testing.assert_allclose(truth(2 * u[:, 2]), [*best[:2], best[2] / 5, 2 * best[2] / 5], atol=1e-8)


@pytest.mark.parametrize(
    "scenario",
    [
        two_classes(1, algorithm={"kind": "atc-lms", "mu": 2.2}),
        two_classes(1, algorithm={"kind": "consensus-lms", "mu": 1.2}, batch="all"),
        two_classes(algorithm={"kind": "atc-lms", "mu": 3}, batch=8) | {"problem": "least-squares"},
    ],
)
def test_real_divergence_is_still_caught(scenario):
    assert result(failed(simulate, scenario))["status"] == "diverged"


def test_a_value_that_spreads_along_a_line_is_no_divergence():
    line = {"nodes": 60, "links": [[node, node + 1] for node in range(1, 60)]}
    for values in ([1e6] + [0] * 59, [1e6, -1e6] + [0] * 58):
        assert simulate(averaging(values=values) | {"network": line, "rounds": 400}).summary["status"] == "ok"


LABELS = """
class Mine:
    length = 2
    def start(self, sensor):
        self.rng = sensor.rng
    def read(self, round):
        u = self.rng.standard_normal(2)
        return u, {} if u[0] > 0 else -1
"""


def test_a_sensors_labels_are_scored_before_they_are_learned_from():
    run = launch(small(problem="logistic", data=plugin(LABELS.format(1)), rounds=200), verify=True)
    np.testing.assert_allclose(run.arrays["main/loss"][0], np.log(2))
    assert result(run)["curves"]["accuracy"]["mean"] > 0.9
    wrong = failed(simulate, small(problem="logistic", data=plugin(LABELS.format(0))))
    assert "must give -1 or 1 as d" in wrong.summary["error"]


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        (golden(algorithm="rls"), "rls works on the least-squares error of one row, so it cannot take the problem log"),
        (small(problem={"kind": "least-squares", "ridge": 1}, algorithm="nlms"), "cannot take a problem.ridge"),
        (
            two_classes(batch=2, algorithm="sign-error-lms") | {"problem": "least-squares", "algorithm": "rls"},
            "several rows",
        ),
        (small(problem="logistic"), "logistic needs labels"),
        (golden(data={"u": CHOCO["u"], "d": (CHOCO["d"] + 1) / 2}), "-1 or 1, and the data hold 0"),
        (averaging(), "average needs `values`"),
        (averaging(values=[1, 2]), "values has 2 entries for 5 nodes"),
        (averaging(values=[1, 2, 3, 4, [5, 6]]), "give every node as many"),
        (averaging() | {"problem": "logistic"}, "data: missing"),
        (small(algorithm={"kind": "rls", "decay": 1}), "algorithm.decay: unknown key"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(scenario, cause):
    assert cause in refused(scenario)


@pytest.mark.parametrize("changes", [{"algorithm.decay": 0.1}, {"problem.ridge": 0.1}, {"measured": [1]}])
def test_the_closed_form_gives_no_number_for_what_it_does_not_cover(changes):
    entry = result(nodeemu.predict(small(), changes))
    assert entry["msd_db"] is None and next(iter(changes)) in entry["theory_note"]


def test_variants_may_change_the_problem():
    scenario = two_classes(rounds=20) | {"variants": {"a": {}, "b": {"problem": {"kind": "average", "length": 2}}}}
    run = simulate(scenario, out="r")
    assert "a/loss" in run.arrays and "b/loss" not in run.arrays
    assert_same(simulate("r/scenario.json"), run)
