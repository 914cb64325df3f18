"""`simulate`, whose steps the other jobs share: checks, a folder, and workers."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from nodeemu.core.errors import InputError
from nodeemu.core.parts import EXACT
from nodeemu.core.plan import Plan, tail_start
from nodeemu.folders.folder import claim
from nodeemu.folders.outcome import Outcome, opening
from nodeemu.formats import limits
from nodeemu.jobs.forecasts import LONGEST_FORECAST, Forecasts
from nodeemu.records.journal import Began, Closed
from nodeemu.records.progress import Progress, Watch
from nodeemu.records.tally import Tally
from nodeemu.results.statistics import means_from
from nodeemu.results.summary import VariantResult
from nodeemu.scenario.load import Scenario
from nodeemu.simulator import footprint
from nodeemu.simulator.batch import split
from nodeemu.simulator.pools import dask_client
from nodeemu.simulator.probe import plugin_faults
from nodeemu.simulator.study import Simulator
from nodeemu.system.processes import Interrupts, StopFlag, cores
from nodeemu.theory import predict

_MOST_JOBS = 1024
_REPORT_BYTES = 48  # of a node's series in one round, while a batch is under way
_USELESS = 10  # an MSE this many times the power of the measurements is far worse than having no estimate
_LONGER = 200  # rounds; without the codec, a trial is run to twice the round in which it diverged, and this many more


@dataclass
class Job:
    """How some work is done, whatever it is: who watches it, where it is saved, and which processes do it."""

    watch: Watch
    interrupts: Interrupts  # it also closes what the job opens
    out: Path | None
    save: bool = True
    jobs: int | None = None
    scheduler: str | None = None
    stop: StopFlag = field(init=False)  # from `arm` on
    simulator: Simulator = field(init=False)

    def __post_init__(self) -> None:
        if self.out is not None and not self.save:
            raise InputError("out has no effect with save=False, which writes nothing; leave out one of the two")
        if self.jobs is not None and self.scheduler is not None:
            raise InputError("--jobs has no effect with --scheduler, whose workers do the work; leave it out")
        if self.jobs is not None and not 0 < self.jobs <= _MOST_JOBS:
            raise InputError(f"jobs must be from 1 to {_MOST_JOBS}")
        self.simulator = self.interrupts.enter_context(closing(Simulator(self.jobs)))

    def require_able(self, scenario: Scenario, plans: list[Plan]) -> None:
        """Refuse plans of this scenario that cannot be simulated."""
        require_room(scenario, simulation_bytes(plans, self.jobs), "lower rounds, trials or jobs", plans)
        require_isolation(scenario)

    def arm(self) -> None:
        """The checks are over. From now on, Ctrl-C ends the work tidily."""
        if self.scheduler is not None:
            self.simulator.cluster = self.interrupts.enter_context(dask_client(self.scheduler))
        self.stop = self.interrupts.arm()

    def new_folder(self, scenario: Scenario) -> Path | None:
        return claim(self.out, scenario.name, scenario) if self.save else None

    def show(self, progress: Progress) -> None:
        cluster = self.simulator.cluster
        if cluster is not None and not progress.fraction and not cluster.nthreads():
            progress = replace(progress, status="waiting for Dask workers")
        self.watch(progress)

    def run(self, variants: list[Began], watch: Watch) -> Iterator[tuple[int, Tally]]:
        return self.simulator.run(variants, self.stop, watch)

    def to_their_end(self, plans: list[Plan], watch: Watch) -> Iterator[tuple[int, Tally]]:
        """Without those that a stop cut short."""
        for position, tally in self.run([Began(plan) for plan in plans], watch):
            if tally.complete or tally.failure is not None:
                yield position, tally

    def results_of(self, scenario: Scenario, watch: Watch) -> list[VariantResult]:
        forecasts = Forecasts(scenario.plans, self.stop)
        if self.simulator.runs_here(scenario.plans):
            forecasts.let_go_first()
        variants = [Began(variant.plan, positions=variant.positions) for variant in scenario.variants]
        tallies = dict(self.run(variants, forecasts.shown_with(watch)))
        return [result_of(tallies[n], forecasts.of(tallies[n].plan), self.stop) for n in sorted(tallies)]


def simulate(scenario: Scenario, job: Job) -> Outcome:
    job.require_able(scenario, scenario.plans)
    job.arm()
    folder = job.new_folder(scenario)
    results = job.results_of(scenario, job.show)
    return Outcome(opening(scenario, "simulate"), results, Closed(job.stop.is_set()), folder).saved()


def require_isolation(scenario: Scenario) -> None:
    """Refuse a plug-in whose numbers would depend on what else is in its arrays. Its own errors are left to the run."""
    for plan in scenario.plans:
        for fault in plugin_faults(plan):
            if fault.kind == "mixing":
                raise InputError(f"{scenario.draft.label}: {fault.detail}")


def require_room(
    scenario: Scenario, working: float, way_out: str = "lower rounds or trials", plans: list[Plan] | None = None
) -> None:
    """`plans` are those that will run, if they are not the scenario's own."""
    needed = working + sum(map(footprint.result_bytes, plans or scenario.plans))
    limits.require_memory(needed, f"{scenario.draft.label}: this run", way_out)


def simulation_bytes(plans: list[Plan], jobs: int | None) -> float:
    def at_once(plan: Plan) -> float:
        size = len(next(split(plan)))
        workers = min(jobs or cores(), math.ceil(plan.trials / size) * len(plans))
        return workers * (size * footprint.state_bytes(plan) + _REPORT_BYTES * plan.rounds * len(plan.nodes))

    return max(map(at_once, plans))


def simulated(plans: list[Plan], stop: StopFlag, watch: Watch = lambda _: None) -> dict[int, Tally]:
    with closing(Simulator()) as simulator:
        return dict(simulator.run([Began(plan) for plan in plans], stop, watch))


def result_of(tally: Tally, forecast: predict.Prediction, stop: StopFlag) -> VariantResult:
    return VariantResult(tally, forecast, forecast.stable is not False and _codec_to_blame(tally, stop))


def _codec_to_blame(tally: Tally, stop: StopFlag) -> bool:
    """Whether a run that diverged, or did far worse than no estimate at all, is sound with float64 messages."""
    plan = tally.plan
    failure = tally.failure
    if plan.codec.is_exact or plan.power is None or stop.is_set():  # a user's sensors are never run again
        return False

    def useless(one: Tally) -> bool:
        mse = means_from(one.curve("mse"), max(tail_start(one.rounds), 0))[0]
        return mse > _USELESS * (plan.power or 0)

    if failure is not None and failure.kind == "diverged" and failure.round is not None:
        trial = replace(plan, trials=failure.trial or 1, rounds=min(2 * failure.round + _LONGER, plan.rounds))
    elif failure is None and useless(tally):
        trial = replace(plan, trials=1, rounds=min(tally.rounds, LONGEST_FORECAST))
    else:
        return False
    unquantized = simulated([replace(trial, codec=EXACT)], stop).get(0)
    return unquantized is not None and unquantized.complete and not useless(unquantized)
