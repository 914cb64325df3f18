"""The closed forms beside runs. A thread works them out meanwhile, so that the user does not wait at the end."""

import threading
from dataclasses import replace
from importlib import import_module

from nodeemu.core.plan import FOREVER, Plan
from nodeemu.records.progress import Progress, Watch
from nodeemu.system.processes import StopFlag
from nodeemu.theory import predict

LONGEST_FORECAST = 100_000  # rounds
_HEAD_START = 0.5  # seconds
_AHEAD = 32  # plans, whose curves are held at once


def _prepare_intervals(plans: list[Plan]) -> None:
    if plans and plans[0].trials > 1:
        import_module("scipy.special")


class Forecasts:
    """Of a scenario's variants. The display shows them too."""

    def __init__(self, plans: list[Plan], stop: StopFlag) -> None:
        self._found: dict[str, predict.Prediction] = {}
        self._stop = stop
        self._thread = threading.Thread(target=self._work, args=(plans,), daemon=True)
        self._thread.start()

    def _work(self, plans: list[Plan]) -> None:
        _prepare_intervals(plans)
        for plan in plans:
            if not self._stop.is_set():
                rounds = LONGEST_FORECAST if plan.rounds == FOREVER else plan.rounds
                self._found[plan.name] = predict.beside_a_run(replace(plan, rounds=rounds))

    def let_go_first(self) -> None:
        """If it is quick. Two threads of small NumPy calls take longer side by side than one after the other."""
        self._thread.join(_HEAD_START)

    def shown_with(self, watch: Watch) -> Watch:
        def show(progress: Progress) -> None:
            tally = progress.tally
            watch(progress if tally is None else replace(progress, theory=self._found.get(tally.plan.name)))

        return show

    def of(self, plan: Plan) -> predict.Prediction:
        while self._thread.is_alive() and not self._stop.is_set():
            self._thread.join(0.1)
        return self._found.get(plan.name, predict.Prediction("the run ended before it was ready"))


class ForecastsAhead:
    """Of a sweep's points, which are too many to hold. Each is taken once, and about in order."""

    def __init__(self, plans: list[Plan]) -> None:
        from concurrent.futures import Future, ThreadPoolExecutor  # no single run should wait for it

        self._plans = plans
        self._forecast = predict.remembering()
        self._asked: dict[int, Future[predict.Prediction]] = {}
        self._furthest = 0
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(_prepare_intervals, plans)
        self._ask_up_to(_AHEAD)

    def _ask_up_to(self, stop: int) -> None:
        while self._furthest < min(stop, len(self._plans)):
            self._asked[self._furthest] = self._thread.submit(self._forecast, self._plans[self._furthest])
            self._furthest += 1

    def take(self, position: int) -> predict.Prediction:
        self._ask_up_to(position + _AHEAD)
        return self._asked.pop(position).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
