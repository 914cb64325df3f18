"""`tune`: search each variant's settings, and run the tuned scenario on random numbers that the search never saw."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nodeemu.algorithms import traits_of
from nodeemu.codecs import codec_of
from nodeemu.core.errors import InputError
from nodeemu.folders.folder import save_scenario, write_csv
from nodeemu.folders.outcome import Outcome, opening
from nodeemu.jobs.simulate import Job
from nodeemu.jobs.sweep import Study, pilot
from nodeemu.records.journal import Closed
from nodeemu.records.progress import Watch
from nodeemu.results.layers import IP, IP_BROADCAST, simulated_layer
from nodeemu.results.metrics import Metric, has_levels, lead_of, metrics_of, named, planned_lead
from nodeemu.results.summary import Summary, VariantResult, flat
from nodeemu.scenario.changes import Place
from nodeemu.scenario.load import Draft, Scenario, resolve
from nodeemu.scenario.variant import Variant
from nodeemu.theory.scope import no_theory
from nodeemu.tuning.budget import broadcasts
from nodeemu.tuning.points import Evaluator, Goal, SearchInterrupted
from nodeemu.tuning.search import Axis, axes_for, consensus_axis, range_of, step_axis
from nodeemu.tuning.tuner import Tuner

_SEARCH = 0.95  # of the work
_FEWEST_POINTS = 10  # of a search, about
_DEFINING_KEYS = ("problem", "problem.kind", "problem.ridge")
_DEFINED_BY_THEM = ("loss", "test_loss", "msd", "emse")  # the search takes even test_loss on the training rows


def tune(study: Study, budget: float | None, job: Job) -> Outcome:
    if budget is not None and not 0 < budget < math.inf:
        raise InputError("budget is a number of bytes above 0")
    layer = simulated_layer(study.yardstick.layer, IP)
    scenario = study.scenario
    axes = _axes(study)
    for variant, own in zip(scenario.variants, axes, strict=True):
        if budget is not None:
            own.update(consensus_axis(variant) | own)
        if layer == IP_BROADCAST:
            own.update(_to_broadcast(variant, scenario))
    job.require_able(scenario, scenario.plans)
    job.arm()
    job.simulator.prepare([plan for plan in scenario.plans if no_theory(plan)] * _FEWEST_POINTS)
    tuners = []
    try:
        for variant, own in zip(scenario.variants, axes, strict=True):
            goal = Goal(_metric(study, variant, job), layer, study.yardstick.match, budget)
            _require_one_meaning(goal.metric, own)
            tuners.append(Tuner(variant, own, Evaluator(_alone(variant, scenario), goal, job.to_their_end, job.stop)))
    except SearchInterrupted:
        raise KeyboardInterrupt from None
    study.yardstick.require_one_of(tuner.points.goal.metric for tuner in tuners)
    _require_work(study, tuners)

    def part_of_work(start: float, share: float) -> Watch:
        return lambda progress: job.show(replace(progress, fraction=start + share * (progress.fraction or 0)))

    folder = job.new_folder(scenario)
    share = _SEARCH / len(tuners)
    with suppress(SearchInterrupted):
        for number, tuner in enumerate(tuners):
            tuner.run(part_of_work(number * share, share))
    tuned = _with_settings(scenario, tuners)
    unsaved = None if folder is None else _save(folder, tuned, tuners)
    results = [] if job.stop.is_set() else job.results_of(tuned, part_of_work(_SEARCH, 1 - _SEARCH))
    by_name = {tuner.variant.plan.name: tuner for tuner in tuners}
    tunings = {one.tally.plan.name: _account(one, by_name[one.tally.plan.name], study) for one in results}
    interrupted = job.stop.is_set()
    met = any(one["tuning"]["met"] for one in tunings.values())
    unmet = None if met or interrupted else "no setting was found that does what was asked"
    opened = replace(opening(tuned, "simulate"), tunings=tunings)
    return Outcome(opened, results, Closed(interrupted, unmet), folder, unsaved=unsaved).saved()


def _metric(study: Study, variant: Variant, job: Job) -> Metric:
    """Only running shows which curves a plug-in records."""
    asked = study.yardstick
    plan = variant.plan
    if asked.metric is None and (lead := planned_lead(plan)):
        return lead
    if (tally := pilot(plan, job)) is None:
        raise SearchInterrupted
    try:
        if not metrics_of(tally):
            raise InputError("there is nothing to tune by; give the problem a `truth` or a `score`")
        return named(asked.metric or lead_of(tally).name, metrics_of(tally), maximize=asked.maximize)
    except InputError as error:
        raise InputError(f"variant {plan.name}: {error}" if len(study.scenario.variants) > 1 else str(error)) from None


def _require_one_meaning(metric: Metric, axes: dict[str, Axis]) -> None:
    for key in axes:
        if key in _DEFINING_KEYS and metric.name in _DEFINED_BY_THEM:
            raise InputError(
                f"{key} changes what the {metric.label} means in the search, which sees no test rows, so that cannot "
                "choose it; compare its values with sweep, by a score on the test rows"
            )


def _alone(variant: Variant, scenario: Scenario) -> Draft:
    return replace(scenario.draft, document={key: value for key, value in variant.given.items() if key != "variants"})


def _axes(study: Study) -> list[dict[str, Axis]]:
    scenario = study.scenario
    if not study.vary:
        return list(map(step_axis, scenario.variants))
    asked: dict[str, Axis] = {key: range_of(key, given) or study.values_of(key) for key, given in study.vary.items()}
    found = [axes_for(variant, asked) for variant in scenario.variants]
    for key, axis in asked.items():
        if not any(key in own for own in found):
            # This raises a better error if it knows which key was meant.
            resolve(scenario.draft, {key: axis[0] if isinstance(axis, list) else axis.low})
            raise InputError(
                f"{key}: no variant has such a key in its network, problem, data, algorithm or codec to tune"
            )
    return [dict(own.values()) for own in found]


def _to_broadcast(variant: Variant, scenario: Scenario) -> dict[str, Axis]:
    """The key that turns broadcasts on, if they are not. A centralized algorithm has no use for any codec's keys."""
    plan = variant.plan
    if broadcasts(plan) or traits_of(plan.algorithm).centralized:
        return {}
    if codec_of(plan.codec).needs_answers:
        whose = f"variant {plan.name}: " if len(scenario.variants) > 1 else ""
        raise InputError(
            f"{whose}the codec {plan.codec.kind} makes another payload for each link, so it cannot broadcast; "
            "use the codec uniform, or --layer ip"
        )
    return {"codec.broadcast": [True]}


def _require_work(study: Study, tuners: list[Tuner]) -> None:
    if not any(tuner.keys for tuner in tuners):
        label = study.scenario.draft.label
        raise InputError(f"{label}: it has no step `mu` to tune; name a key, as in --vary KEY=LOW:HIGH")

    def overruled(tuner: Tuner) -> list[Place]:
        """The default range lies around the scenario's step, and a budget keeps the range of its quantizer."""
        guides = [] if study.vary else ["algorithm.mu"]
        if "codec.step" in tuner.keys and not any(key.endswith(("codec.step", "codec.bits")) for key in study.vary):
            guides += ["codec.step", "codec.bits"]
        guides += [key for key in ("codec.k", "codec.levels") if key not in study.vary]  # the codec needs one
        return [tuple(key.split(".")) for key in tuner.keys if key not in guides]

    study.require_effect([(tuner.variant, overruled(tuner)) for tuner in tuners])


def _with_settings(scenario: Scenario, tuners: list[Tuner]) -> Scenario:
    if not (variants := scenario.draft.document.get("variants")):
        return resolve(scenario.draft, tuners[0].setting)
    changed = {}
    for (name, own), tuner in zip(variants.items(), tuners, strict=True):
        changed[name] = {key: value for key, value in own.items() if key not in tuner.setting} | tuner.setting
    return resolve(scenario.draft, {"variants": changed})


def _save(folder: Path, tuned: Scenario, tuners: list[Tuner]) -> str | None:
    """The tuned scenario and every point that was tried. Returns what went wrong, if anything did."""
    rows = [row for tuner in tuners for row in _search_rows(tuner)]
    keys = dict.fromkeys(key for tuner in tuners for point in tuner.points.tried.values() for key in point.setting)
    try:
        save_scenario(tuned, folder)
        write_csv(folder / "search.csv", rows, dict.fromkeys(["variant", *keys, *chain.from_iterable(rows)]))
    except OSError as error:
        return f"the tuned scenario could not be saved in {folder}: {error.strerror}"
    return None


def _search_rows(tuner: Tuner) -> Iterator[Summary]:
    goal = tuner.points.goal
    level = "level_db" if goal.metric.in_db else goal.metric.key
    for point in tuner.points.tried.values():
        row = {"variant": tuner.variant.plan.name, **point.setting, "status": point.status, "method": point.method}
        yield row | {level: point.level, f"{goal.layer.name}_per_link_round": point.cost, "error": point.error}


def _account(result: VariantResult, tuner: Tuner, study: Study) -> Summary:
    """What the variant's entry gets from the search."""
    goal = tuner.points.goal
    row = flat(result.entry)
    tuning = tuner.account(result.tally, row.get(goal.metric.key))
    account = {"tuned": tuner.setting, "tuning": tuning} | study.yardstick.stamp()
    if goal.milestone is not None and has_levels(row):
        account["match"] = goal.milestone.account_of(result.tally, result.entry)
    return account
