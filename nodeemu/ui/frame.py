"""One picture of a run in progress, made to fit the terminal."""

import math

import numpy as np
from rich.filesize import decimal
from rich.text import Text

from nodeemu.core.arrays import Array
from nodeemu.core.errors import percent, plural, some
from nodeemu.core.graphs import Graphs
from nodeemu.core.plan import FOREVER
from nodeemu.core.reports import METRICS
from nodeemu.records.progress import Progress
from nodeemu.records.rows import spans
from nodeemu.records.tally import Tally
from nodeemu.results.accounts import drop_rate
from nodeemu.results.links import real_loss
from nodeemu.results.metrics import Metric, lead_of, metrics_of
from nodeemu.results.statistics import db, disagreement, mean, measured_nodes
from nodeemu.results.timeline import latest_fault
from nodeemu.theory.predict import Prediction
from nodeemu.ui.chart import AXIS_LINES, plotted
from nodeemu.ui.text import JITTER, aligned, drops, level, safe

WIDEST = 130  # columns
_RECENT_LEVELS = 200  # the most rounds over which the levels are means
_FURTHEST_BACK = 2**14  # rounds, in which the latest value of a score is looked for
_MOST_LOOKED_AT = 2**18  # values, in that search
_MOST_OTHERS = 6  # metrics beside the leading one
_BETWEEN_FIGURES = "   "
_RECENT_MESSAGES = 500  # rounds over which a timed run's messages are counted
_CUT_OFF = 20  # chance seldom drops so many messages in a row
_CURVE_POINTS = 384
_TALLEST_CURVE = 24


class Moment:
    """What is shown of a run now."""

    gone = "lost"  # what a node that has left is called
    most_late = JITTER  # the share of late rounds that gets no alert
    follows_theory = True

    def __init__(self, progress: Progress, tally: Tally) -> None:
        self.progress = progress
        self.tally = tally
        self.metric = lead_of(tally)
        self.measured = measured_nodes(tally.plan)
        self.shows_estimates = tally.series.reference != "truth"
        rounds = tally.rounds
        window = max(min(_RECENT_LEVELS, tally.plan.rounds // 20, rounds // 4), 1)
        self.recent = (max(rounds - window, 0), rounds)
        self.levels = self._latest(self.metric)
        self.counts = tally.messages.counts(max(rounds - _RECENT_MESSAGES, 0), rounds)
        self.prediction = progress.theory or Prediction()
        curves = self.prediction.curves
        self.theory = None  # the closed form of the metric, [round, node]
        if curves is not None and self.metric.in_db:
            self.theory = curves[METRICS.index(self.metric.name)]

    def _latest(self, metric: Metric) -> Array:
        """[round, node], of the recent rounds. A node that has no score in those gets its last before them."""
        start, stop = self.recent
        values = self.tally.series.node_curve(metric.name, start, stop)
        if metric.in_db:
            return values
        levels = mean(values, axis=0)
        earliest = max(stop - min(_FURTHEST_BACK, _MOST_LOOKED_AT // len(levels)), 0)
        while np.isnan(levels).any() and start > earliest:
            before = max(2 * start - stop, earliest)
            earlier = mean(self.tally.series.node_curve(metric.name, before, start), axis=0)
            levels = np.where(np.isnan(levels), earlier, levels)
            start = before
        return levels[None]

    def _figure(self, metric: Metric, values: Array) -> str:
        return f"{metric.label} {_level_of(values[:, self.measured], metric)}{metric.unit}"

    def figures(self) -> str:
        """The present levels, beside the theory's, and what becomes of the messages."""
        tally = self.tally
        metrics = metrics_of(tally)
        parts = [self._figure(self.metric, self.levels) + self._expected()] if metrics else []
        others = [metric for metric in metrics if metric != self.metric and not (metric.in_db and self.metric.in_db)]
        parts += [self._figure(metric, self._latest(metric)) for metric in others[:_MOST_OTHERS]]
        if self.shows_estimates and tally.series.history is not None and tally.rounds:
            history = tally.series.history.get(*self.recent)[:, self.measured]
            parts.append(f"disagreement {_in_db(disagreement(history))} dB")
        if self.counts.total("sent"):
            parts.append(self._fates())
        return _BETWEEN_FIGURES.join(parts)

    def _fates(self) -> str:
        return f"drops {drops(**drop_rate(self.tally.plan, self.counts))}"

    def _expected(self) -> str:
        if self.theory is None or not self.tally.rounds or np.isnan(self.theory[-1, 0]):
            return ""
        about = "" if self.prediction.note is None and self.follows_theory else "about "
        recent = self.theory[slice(*self.recent)]
        if len(recent) and not np.isnan(recent).any():
            return f" (theory {about}{_in_db(recent)})"
        return f" (theory {about}{_in_db(self.theory[-1])} at the end)"

    def _names(self, nodes: list[int]) -> str:
        ids = self.tally.plan.ids
        hosts = {node: self.tally.lives.place_of(node).host for node in nodes}
        return some((f"{ids[node]} on {host}" if host else ids[node] for node, host in hosts.items()), 4)

    def alert(self) -> str:
        tally = self.tally
        troubled = {
            "waiting for": self.progress.waiting,
            f"{self.gone}:": list(tally.lives.gone),
            "no word from": self.progress.silent,
        }
        parts = [f"{trouble} node {self._names(nodes)}" for trouble, nodes in troubled.items() if nodes]
        if tally.late_rounds > self.most_late * tally.rounds:
            parts.append(f"cannot keep up with the rate: {plural(tally.late_rounds, 'round')} late")
        return "; ".join(parts or latest_fault(tally, max(tally.rounds - _RECENT_MESSAGES, 0)))

    def remark(self) -> str:
        if (note := self.prediction.note) is None:
            return ""
        return f"no theory: {note}" if self.theory is None else f"theory is {note}"

    def to_each_node(self, key: str) -> Array:
        return np.bincount(self.tally.plan.owner, self.counts[key], len(self.tally.plan.ids)).astype(np.int64)

    def message_columns(self, shown: list[int]) -> dict[str, list[str]]:
        columns = {
            "heard": [f"{count:,}" for count in self.to_each_node("delivered")[shown]],
            "dropped": [f"{count:,}" for count in self.to_each_node("dropped")[shown]],
        }
        if not self.shows_estimates:  # or else the estimates need the room
            payload = np.bincount(self.tally.plan.peer, self.counts["payload"], len(self.tally.plan.ids))
            columns["payload sent"] = [decimal(int(count)) for count in payload[shown]]
        return columns


class _TimedMoment(Moment):
    """Its counts are of the recent rounds only, so they are shown as shares."""

    gone = "away"
    most_late = 0.5  # one pause makes many
    follows_theory = False

    def _fates(self) -> str:
        dropped = drop_rate(self.tally.plan, self.counts)["realised"] or 0
        real = real_loss(self.tally, self.counts)
        late, lost = (percent(real[key] / max(real["messages"], 1)) for key in ("late", "lost"))
        return f"dropped {percent(dropped)}  late {late}  lost {lost}"

    def remark(self) -> str:
        return f"shares of the messages to each node, over the last {self.counts.trial_rounds} rounds"

    def message_columns(self, shown: list[int]) -> dict[str, list[str]]:
        sent = self.to_each_node("sent") - self.to_each_node("absent")
        columns = {}
        for key in ("dropped", "late", "lost"):
            counts = self.to_each_node(key)
            columns[key] = [percent(counts[node] / sent[node]) if sent[node] else "-" for node in shown]
        return columns


def moment_of(progress: Progress, tally: Tally) -> Moment:
    return (_TimedMoment if tally.timed else Moment)(progress, tally)


def _in_db(values: Array) -> str:
    return level(db(float(mean(values))))


def _level_of(values: Array, metric: Metric) -> str:
    """Of their mean."""
    value = float(metric.scaled(mean(values)))
    return level(value if math.isfinite(value) else None, metric)


class Picture:
    """It remembers what earlier moments showed of one tally."""

    def __init__(self, title: str, now: Moment) -> None:
        self._title = title
        self._shows = (now.tally, now.tally.trials, now.metric)
        plan = now.tally.plan
        self._graphs = None if plan.medium.schedule is None else Graphs(plan, range(1))
        self._step = 1
        self._read = 0  # rounds
        # The curve's first value in each stretch of `_step` rounds, and its round, from 0.
        self._rounds = np.zeros(0, np.int64)
        self._curve = np.zeros(0)
        # For each node: how many messages were due and heard when it was last judged, and whether it was cut off.
        self._due, self._heard = np.zeros((2, len(now.tally.plan.ids)), np.int64)
        self._cut_off = np.zeros(len(self._due), bool)

    def is_of(self, now: Moment) -> bool:
        return self._shows == (now.tally, now.tally.trials, now.metric)

    def lines(self, now: Moment, width: int, height: int) -> list[Text]:
        """All but the progress bar, in at most `height` lines."""
        head = [safe(self._heading(now.tally), "bold")]
        for line in _filled(now.figures(), width):
            figures = safe(line, "cyan")
            figures.highlight_regex(r"\(theory.*?\)", "yellow")  # the colours of the two curves
            head.append(figures)
        warning = now.alert() or now.progress.status
        foot = [safe(warning, "bold yellow") if warning else safe(now.remark(), "dim")]
        table = self._table(now, max(height // 2 - len(head) - len(foot), 2), width)
        tall = min(height - len(head) - len(table) - len(foot) - AXIS_LINES, _TALLEST_CURVE)
        plot = self._plot(now, width, tall) if tall >= 3 and width >= 40 else []
        return [*head, *plot, *table, *foot][:height]

    def _heading(self, tally: Tally) -> str:
        plan = tally.plan
        name = "" if plan.name == "main" else f" · {plan.name}"
        sizes = f"{plural(len(plan.ids), 'node')}, {plural(plan.links, 'link')}"
        if self._graphs is not None:
            present = self._graphs.at(max(tally.rounds, 1)).count // 2
            sizes = f"{plural(len(plan.ids), 'node')}, {present:,} of {plural(plan.links, 'link')} now"
        so_far = "" if tally.trials == plan.trials else f"{tally.trials:,} of "
        return f"{self._title}{name} · {plan.algorithm.kind} · {sizes} · {so_far}{plural(plan.trials, 'trial')}"

    def _plot(self, now: Moment, width: int, height: int) -> list[Text]:
        """Only the new rounds are read, so it costs the same however long the run has been."""
        tally = now.tally
        end = tally.plan.rounds if tally.plan.rounds != FOREVER else max(tally.rounds * 5 // 4, 100)
        while end > _CURVE_POINTS * self._step:
            self._step *= 2
        # A launch's scores come a little after their rounds, so those since the last point are read again.
        unread = max(int(self._rounds.max(initial=-1)) + 1, self._read - _FURTHEST_BACK)
        for start, stop in spans(tally.rounds, len(tally.plan.ids), unread):
            values = mean(tally.series.curve(now.metric.name, start, stop), axis=1)
            there = np.flatnonzero(np.isfinite(values))
            rounds = np.append(self._rounds, start + there)
            _, firsts = np.unique(rounds // self._step, return_index=True)
            self._rounds = rounds[firsts]
            self._curve = np.append(self._curve, values[there])[firsts]
        self._read = tally.rounds
        expected = np.zeros(0) if now.theory is None else now.theory[: end : self._step].mean(axis=1)
        known = np.flatnonzero(np.isfinite(expected))
        curves = {"yellow": (known * self._step, expected[known]), "cyan": (self._rounds, self._curve)}
        return plotted(curves, now.metric, end, min(width, WIDEST), height)

    def _table(self, now: Moment, room: int, width: int) -> list[Text]:
        levels = mean(now.levels, axis=0)
        states = self._states(now)
        shown = list(range(len(levels)))
        if len(shown) > room:  # whoever needs attention, then the worst
            worst = np.argsort(-now.metric.sign * levels)[:room].tolist()
            shown = list(dict.fromkeys([*states, *worst]))[: room - 1]
        uncounted = np.where(now.tally.series.measured, "", "not measured").tolist()
        columns = _columns(now, shown, levels, width) | {"": [states.get(node, uncounted[node]) for node in shown]}
        header, *body = aligned(columns, left=("node", "host", "estimate", ""))
        table = [safe(header, "bold")]
        table += [safe(line, "yellow" if node in states else "") for node, line in zip(shown, body, strict=True)]
        if hidden := len(levels) - len(shown):
            rest = f"the worst are shown, {hidden:,} are not"
            counted = levels[now.measured]
            if (known := counted[~np.isnan(counted)]).size:
                best = _level_of(known[np.argmin(now.metric.sign * known)], now.metric)
                rest += f"; all nodes: best {best}, median {_level_of(np.median(known), now.metric)}{now.metric.unit}"
            table.append(safe(rest, "dim"))
        return table

    def _states(self, now: Moment) -> dict[int, str]:
        tally = now.tally
        plan = tally.plan
        assert plan.loss is not None
        due = now.to_each_node("sent") - now.to_each_node("absent")
        heard = now.to_each_node("delivered")
        heard_none = heard == self._heard
        too_few_to_tell = heard_none & (self._due <= due) & (due < self._due + _CUT_OFF)
        self._cut_off = np.where(too_few_to_tell, self._cut_off, heard_none & (due > self._due))
        self._due = np.where(too_few_to_tell, self._due, due)
        self._heard = heard
        unlinked = due.any() & ~np.isin(plan.nodes, plan.owner)
        cut_off = set(np.flatnonzero(self._cut_off | unlinked).tolist())
        cut_off |= {node for node, first, last in plan.loss.outages if first <= tally.lives.done[node] <= last}
        states = dict.fromkeys(now.progress.waiting, "holding up") | dict.fromkeys(now.progress.silent, "silent")
        states |= dict.fromkeys(tally.lives.gone, now.gone)
        return states | dict.fromkeys(sorted(cut_off - set(states)), "cut off")


def _filled(figures: str, width: int) -> list[str]:
    """In as many lines as they need."""
    first, *others = figures.split(_BETWEEN_FIGURES)
    lines = [first]
    for figure in others:
        joined = lines[-1] + _BETWEEN_FIGURES + figure
        if len(joined) <= width:
            lines[-1] = joined
        else:
            lines.append(figure)
    return lines


def _columns(now: Moment, shown: list[int], levels: Array, width: int) -> dict[str, list[str]]:
    tally = now.tally
    places = [tally.lives.place_of(node) for node in shown]
    columns = {"node": [str(tally.plan.ids[node])[:16] for node in shown]}
    if any(place.host for place in places):
        columns["host"] = [str(place.host)[:14] for place in places]
    if tally.lives.places:
        columns["pid"] = [str(place.pid or "-") for place in places]
    columns[f"{now.metric.label}{now.metric.unit}"] = [_level_of(levels[node], now.metric) for node in shown]
    columns |= now.message_columns(shown)
    if now.shows_estimates:
        room = width - max(map(len, aligned(columns))) - len("  not measured")
        columns["estimate"] = [_vector(estimate, room) for estimate in tally.series.estimates[0, shown]]
    return columns


def _vector(estimate: Array, room: int) -> str:
    """As many entries as fit."""
    if np.isnan(estimate).any():
        return "-"
    text = " ".join(f"{entry: #.3g}" for entry in estimate[:WIDEST].tolist())
    return text if len(text) <= room else text[: max(room, 0)].rpartition(" ")[0] + " ..."
