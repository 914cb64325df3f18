"""choco, actc, push-sum and gradient-tracking, and the two rules for weights under loss."""

import compressed_loops as loops
import numpy as np
import pytest
from helpers import ACCUMULATING, ROOT, assert_same, launch, plugin, refused, result, simulate, small

import nodeemu

LINKS = [[1, 2], [2, 3], [3, 4], [1, 3], [4, 5]]
ROUNDS = 40
CHOCO, ACTC, TRACKING, PUSH = ACCUMULATING
TOP = {"kind": "top-k", "k": 2, "bits": 64}
BOTH_WAYS = pytest.mark.parametrize("runner", [simulate, pytest.param(launch, marks=pytest.mark.slow)])


def adjacency(links, directed=False):
    linked = np.zeros((5, 5), bool)
    for a, b in links:
        linked[b - 1, a - 1] = True
    return linked if directed else linked | linked.T


def on_a_trace(algorithm, codec=None, is_complex=False, **network):
    u, d = loops.readings(ROUNDS, 5, 6, is_complex)
    up = np.random.default_rng(2).random((ROUNDS, 5, 5)) > 0.2
    up[:4] = True  # so that all copies are still right when the first message is lost
    network = {"links": LINKS, "trace": up, **network}
    scenario = {"history": True, "network": network, "data": {"u": u, "d": d}, "algorithm": algorithm}
    return scenario | {"codec": codec or {"kind": "none"}}, u, d, up


def history(run):
    return run["main"].arrays["history"]


@BOTH_WAYS
def test_choco_gives_its_authors_estimates(runner):
    golden = np.load(ROOT / "tests/golden/choco.npz")
    scenario = {
        "network": {"nodes": 5, "links": {"kind": "ring"}},
        "problem": {"kind": "logistic", "ridge": 0.01},
        "data": {"u": golden["u"], "d": golden["d"]},
        "algorithm": {"kind": "choco", "mu": 0.05, "gamma": 0.2},
        "codec": {"kind": "top-k", "k": 3, "bits": 64},
    }
    np.testing.assert_allclose(runner(scenario)["main"].estimates[0], golden["choco"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("repair", [False, True])
@pytest.mark.parametrize("algorithm", ACCUMULATING, ids=lambda one: one["kind"])
def test_each_is_a_plain_loop_on_a_trace_of_losses(algorithm, repair, is_complex):
    case = algorithm | {"repair": repair}
    directed = algorithm is PUSH
    links = [*LINKS, [5, 1]] if directed else LINKS
    codec = TOP if algorithm in (CHOCO, ACTC) else None
    scenario, u, d, up = on_a_trace(case, codec, is_complex, links=links, directed=directed)
    linked = adjacency(links, directed)
    weights = loops.rule_weights("metropolis", linked)
    if algorithm is PUSH:
        expected = loops.push_sum(case, u, d, up, [linked] * ROUNDS)
    elif algorithm is TRACKING:
        expected = loops.gradient_tracking(case, u, d, up, [weights] * ROUNDS)
    else:
        expected = loops.with_copies(case, u, d, up, weights, loops.sparse(2, u.dtype), loops.top(2))
    np.testing.assert_allclose(history(simulate(scenario)), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("codec", "code"), [({"kind": "sign"}, loops.sign), (TOP | {"bits": 16}, loops.sparse(2, np.float16))]
)
def test_the_sender_adds_just_what_its_neighbours_decode(codec, code):
    case = ACTC | {"repair": False}
    scenario, u, d, up = on_a_trace(case, codec)
    expected = loops.with_copies(case, u, d, up, loops.rule_weights("metropolis", adjacency(LINKS)), code)
    np.testing.assert_allclose(history(simulate(scenario)), expected, atol=1e-9)


@pytest.mark.parametrize("network", [{}, {"every": 3}, {"send_probability": 0.6}, {"delay": 2}], ids=str)
@pytest.mark.parametrize("algorithm", ACCUMULATING, ids=lambda one: one["kind"])
def test_repair_changes_only_rounding_where_nothing_is_lost(algorithm, network):
    codec = TOP if algorithm in (CHOCO, ACTC) else {"kind": "none"}
    scenario = small(network={"links": LINKS, **network}, algorithm=algorithm, codec=codec, trials=2)
    if algorithm is TRACKING and network.keys() & {"send_probability", "delay"}:
        assert '"repair"' in refused(scenario), "its sum is then not kept as published"
        return
    np.testing.assert_allclose(
        simulate(scenario, {"algorithm.repair": True})["main"].msd, simulate(scenario)["main"].msd
    )


@pytest.mark.slow
def test_one_lost_message_in_a_hundred_ruins_choco_and_with_repair_twenty_do_not():
    scenario = {
        "rounds": 12000,
        "network": {"nodes": 9, "links": {"kind": "ring"}, "both_ways": False},
        "data": {"kind": "gaussian", "length": 40, "noise_variance": 0.01},
        "algorithm": {"kind": "choco", "mu": 0.003, "gamma": 0.1},
        "codec": {"kind": "top-k", "k": 2},
        "variants": {
            "perfect": {},
            "published": {"network.drop": 0.01, "algorithm.repair": False},
            "repaired": {"network.drop": 0.2, "algorithm.repair": True},
        },
    }
    perfect, published, repaired = (entry["msd_db"] for entry in simulate(scenario).summary["results"])
    assert published > perfect + 15 and repaired < perfect + 2.5


@pytest.mark.parametrize("network", [{"drop": 0.2}, {"send_probability": 0.5, "delay": 2, "every": 2, "drop": 0.2}])
def test_push_sum_with_repair_finds_the_exact_mean_on_lossy_one_way_links(network):
    values = [3.0, -1.0, 8.0, 0.5, 20.0]
    network = {"links": [*LINKS, [5, 1]], "directed": True, **network}
    scenario = {"rounds": 1500, "network": network, "problem": {"kind": "average", "values": values}}
    repaired = simulate(scenario | {"algorithm": {"kind": "push-sum", "repair": True}})
    np.testing.assert_allclose(repaired["main"].estimates, np.mean(values), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("network", [{}, {"drop": 0.2, "both_ways": False, "send_probability": 0.8}], ids=str)
def test_tracking_reaches_scikit_learns_solution_on_sorted_classes_and_diffusion_does_not(network):
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 4))
    y = (X @ [1, -2, 0.5, 0] + rng.normal(size=120) > 0).astype(int)
    fit = LogisticRegression(C=1 / (0.1 * 120), fit_intercept=False, tol=1e-13, solver="newton-cholesky").fit(X, y)
    scenario = {
        "rounds": 1500,
        "network": {"nodes": 6, "links": {"kind": "ring"}, **network},
        "problem": {"kind": "logistic", "ridge": 0.1},
        "data": {"X": X, "y": y, "split": "sorted", "batch": "all"},
    }

    def error(**algorithm):
        return np.abs(simulate(scenario | {"algorithm": algorithm})["main"].estimates - fit.coef_).max()

    assert error(kind="gradient-tracking", mu=0.2, repair=bool(network)) < 1e-6
    if not network:
        bias = error(kind="atc-lms", mu=0.1)
        assert bias > 0.01 and error(kind="atc-lms", mu=0.05) == pytest.approx(bias / 2, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["relay", "direct"])
def test_they_run_as_processes(transport):
    variants = {
        "choco": {"algorithm": CHOCO | {"repair": True}, "codec": {"kind": "random-k", "k": 2}},
        "actc": {"algorithm": ACTC | {"repair": False}, "codec": {"kind": "qsgd", "levels": 4}},
        "tracking": {"algorithm": TRACKING | {"repair": True}, "codec": {"kind": "sign"}},
        "push": {"algorithm": PUSH | {"repair": True}, "network.send_probability": 0.7},
    }
    scenario = small(rounds=25, trials=3, variants=variants, network__both_ways=False)
    real, simulated = launch(scenario, transport=transport), simulate(scenario)
    assert_same(real, simulated)
    for ours, theirs in zip(real.summary["results"], simulated.summary["results"], strict=True):
        assert ours["bytes"]["on_air"] == theirs["bytes"]["on_air"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, ['"repair" to true', "these links lose messages"]),
        ({"network.drop": 0, "network.outages": [{"node": 1, "from": 2, "until": 3}]}, ["lose messages"]),
        ({"network.drop": 0, "network.noise_variance": 0.01}, ["add noise"]),
        ({"codec": {"kind": "sign"}}, ["top-k", "delta", "to false"]),
        ({"codec": {"kind": "qsgd", "levels": 2}, "algorithm.repair": True}, ["qsgd cannot", "delta"]),
        ({"codec": {"kind": "delta"}, "algorithm.repair": False}, ["broadcasts", "atc-lms"]),
        ({"network.schedule": {"kind": "pairs"}, "algorithm.repair": True}, ["fixed graph"]),
        ({"network.schedule": {"kind": "pairs"}, "network.drop": 0}, ["link is away", "fixed graph"]),
        ({"network.outages": [{"node": 1, "from": 2, "until": 3, "crash": True}], "algorithm.repair": True}, ["crash"]),
        ({"network.lost_weight": "heard", "algorithm.repair": True}, ["lost_weight"]),
        ({"codec.k": 6, "algorithm.repair": True}, ["at most M"]),
    ],
)
def test_what_cannot_work_is_refused_with_the_way_out(changes, words):
    message = refused(small(algorithm=CHOCO, codec=TOP), changes)
    assert all(word in message for word in words), message


def test_a_timed_launch_must_say_whether_to_repair_and_cannot_go_on_without_a_node():
    scenario = small(algorithm=PUSH, network__drop=0)
    with pytest.raises(nodeemu.InputError, match=r"timed rounds can lose messages.*\"repair\" to true"):
        launch(scenario, transport="udp", rate=20)
    with pytest.raises(nodeemu.InputError, match="cannot go on without a node"):
        launch(scenario, {"algorithm.repair": True}, transport="udp", rate=20, on_node_loss="continue")


@pytest.mark.parametrize("lost_weight", ["self", "heard"])
def test_relative_variance_and_the_weight_of_a_lost_message_are_a_plain_loop(lost_weight, tmp_path):
    variances = np.array([0.01, 0.04, 0.002, 0.1, 0.02])
    network = {"links": LINKS, "drop": 0.3, "weights": "relative-variance", "lost_weight": lost_weight}
    run = simulate(small(network=network, data__noise_variance=variances, history=True), out="r")
    run.export("in.npz", inputs=True)
    given = np.load("in.npz")
    weights = [loops.rule_weights("relative-variance", adjacency(LINKS), variances)] * 60
    expected = loops.atc(0.05, given["u"], given["d"], given["up"], weights, lost_weight)
    np.testing.assert_allclose(history(run), expected, atol=1e-9)
    assert (result(run)["theory_msd_db"] is None) == (lost_weight == "heard")


BY_SLOTS = """
class Mine:
    def start(self, node):
        self.w = node.zeros(node.length)

    def step(self, u, d, net):
        x = self.w + 0.05 * (d - dot(u, self.w)) * u
        self.w = x + sum(one.weight * np.where(one.entries, one.value - x, 0) for one in net.exchange(x))
        return self.w
"""


@pytest.mark.parametrize("changes", [{"network.lost_weight": "heard"}, {"codec": TOP}], ids=str)
def test_exchange_gives_what_combine_mixes(changes):
    scenario = small(trials=2)
    own = simulate(scenario, changes | {"algorithm": plugin(BY_SLOTS)})
    np.testing.assert_allclose(own["main"].msd, simulate(scenario, changes)["main"].msd)


def test_combine_mixes_only_the_entries_that_came():
    values = [[1.0, 5.0, -2.0], [-7.0, 3.0, 3.0]]
    scenario = {"rounds": 1, "network": {"links": [[1, 2]]}, "problem": {"kind": "average", "values": values}}
    run = simulate(scenario | {"algorithm": {"kind": "gossip"}, "codec": TOP})
    assert run["main"].estimates[0].tolist() == [[-3, 4, -2], [-7, 4, 0.5]], "in a tie, the earlier is sent"


PUBLISHING = """
class Mine:
    def start(self, node):
        self.w, self.gap = node.zeros(node.length), 0

    def step(self, u, d, net):
        self.w = self.w + 0.03 * (d - dot(u, self.w)) * u + 0.3 * self.gap
        p, self.gap = net.publish(self.w)
        return self.w
"""
BROADCASTING = """
class Mine:
    def start(self, node):
        self.w, self.p, self.gap = node.zeros(node.length), node.zeros(node.length), 0
        self.copies = node.zeros(node.slots, node.length)

    def step(self, u, d, net):
        self.w = self.w + 0.03 * (d - dot(u, self.w)) * u + 0.3 * self.gap
        self.p, heard = net.broadcast(self.w, since=self.p)
        for copy, one in zip(self.copies, heard):
            np.copyto(copy, one.value, where=one.entries)
        self.gap = sum(one.weight * (copy - self.p) for copy, one in zip(self.copies, heard))
        return self.w
"""


@pytest.mark.parametrize(("code", "repair"), [(PUBLISHING, False), (BROADCASTING, True)], ids=["publish", "broadcast"])
def test_choco_is_a_few_lines_in_a_plug_in(code, repair):
    """A node that crashes gets a new object of the plug-in's, and so forgets its copies too."""
    outages = [{"node": 2, "from": 9, "until": 12, "crash": not repair}]
    scenario = small(codec=TOP, trials=2, network__outages=outages, network__send_probability=0.8, network__delay=1)
    own = simulate(scenario | {"algorithm": plugin(code)})
    np.testing.assert_allclose(
        own["main"].msd, simulate(scenario | {"algorithm": CHOCO | {"repair": repair}})["main"].msd
    )
