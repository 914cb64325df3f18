"""Watching a run: a live picture on a terminal, and plain lines anywhere else."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

from nodeemu.core.errors import some
from nodeemu.core.plan import FOREVER
from nodeemu.records.progress import Progress, Watch
from nodeemu.records.tally import Tally
from nodeemu.ui.chart import plotter
from nodeemu.ui.frame import WIDEST, Picture, moment_of
from nodeemu.ui.text import safe

# Drawing happens in the coordinator, so the nodes wait for it. All times are in seconds.
_SHORTEST_REFRESH = 0.4
_LONGEST_REFRESH = 1.0
_DRAWING_SHARE = 0.02  # of the time, as far as those allow
_LONGEST_SILENCE = 10.0  # between plain lines


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


@dataclass
class _Timer:
    began: float | None = None
    done_before: float = 0.0  # the share that was done by then, if the work began earlier

    def text(self, progress: Progress) -> str:
        now = time.monotonic()
        tally = progress.tally
        done = progress.fraction
        if self.began is None and (tally is not None or done):
            self.began = now
            self.done_before = (done or 0) if progress.attached else 0
        watched = 0 if self.began is None else now - self.began
        spent = tally.seconds if tally is not None and progress.attached else watched
        if done is None or (tally is not None and tally.plan.rounds == FOREVER):
            way_out = "Ctrl-C leaves it running" if progress.attached else "Ctrl-C ends the run"
            return f"round {tally.rounds if tally else 0:,}  {_clock(spent)}" + (
                f"  ({way_out})" if done is None else ""
            )
        left = _clock(spent)
        if self.done_before < done < 1 and watched > 0.1:
            left = f"{_clock(watched * (1 - done) / (done - self.done_before))} left"
        if tally is None or tally.trials != tally.plan.trials:
            return f"{done:4.0%}  {left}"
        return f"round {tally.rounds:,} of {tally.plan.rounds:,}  {done:4.0%}  {left}"


@dataclass
class _Screen:
    live: Live
    title: str
    timer: _Timer = field(default_factory=_Timer)
    picture: Picture | None = None
    last: Progress | None = None
    due: float = 0.0

    def __call__(self, progress: Progress) -> None:
        self.last = progress
        if (now := time.monotonic()) >= self.due:
            before = time.thread_time()
            self.draw(progress)
            pause = (time.thread_time() - before) / _DRAWING_SHARE
            self.due = now + min(max(pause, _SHORTEST_REFRESH), _LONGEST_REFRESH)

    def draw(self, progress: Progress) -> None:
        width, height = self.live.console.size
        if progress.tally is None:
            lines = [safe(self.title, "bold"), *safe(progress.status).wrap(self.live.console, width)]
        else:
            moment = moment_of(progress, progress.tally)
            if self.picture is None or not self.picture.is_of(moment):
                self.picture = Picture(self.title, moment)
            lines = self.picture.lines(moment, width, height - 2)
        figures = self.timer.text(progress)
        length = max(min(width, WIDEST) - len(figures) - 2, 0)
        full = round(length * (progress.fraction or 0))
        lines.append(Text.assemble(("━" * full, "green"), ("─" * (length - full), "dim"), " ", figures))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        self.live.update(Text("\n", no_wrap=True).join(lines), refresh=True)


@dataclass
class _Lines:
    """A line at each tenth of the work, whenever there is news, and after a long silence."""

    console: Console
    timer: _Timer = field(default_factory=_Timer)
    said_at: float = field(default_factory=time.monotonic)
    looked_at: float | None = None  # at the nodes of a launch
    gone: int = 0
    news: str = "starting"
    tenth: int = 0
    has_said_where: bool = False

    def __call__(self, progress: Progress) -> None:
        tally = progress.tally
        where = self.timer.text(progress)
        if tally is not None and tally.lives.places and self.looked_at is None:
            self._introduce(tally)
        news = progress.status or self._alert(progress)
        gist = re.sub(r"[\d.]+%|[\d,]+ rounds? late", "", news)  # such figures change all the time, and are no news
        if news and gist != self.news:
            self.news = gist
            self._say(news)
        tenth = int(10 * (progress.fraction or 0))
        due = tenth > self.tenth or time.monotonic() - self.said_at > _LONGEST_SILENCE
        if tally and tally.rounds and (due or (progress.attached and not self.has_said_where)):
            self.has_said_where = True
            self.tenth = tenth
            name = "" if tally.plan.name == "main" else f"{tally.plan.name}: "
            self._say(f"{name}{where}   {moment_of(progress, tally).figures()}")

    def _say(self, text: str) -> None:
        self.console.print(safe(text))
        self.said_at = time.monotonic()

    def _introduce(self, tally: Tally) -> None:
        self.looked_at = 0.0
        wheres = (f"{place.pid} on {place.host}" if place.host else place.pid for place in tally.lives.places)
        nodes = (f"{name} (pid {where})" for name, where in zip(tally.plan.ids, wheres, strict=True))
        self._say(f"nodes: {some(nodes, 16)}")

    def _alert(self, progress: Progress) -> str:
        """A node can be back within a second, so one that leaves is looked at without waiting."""
        tally = progress.tally
        if tally is None or self.looked_at is None:
            return ""
        if time.monotonic() - self.looked_at <= _LONGEST_REFRESH and len(tally.lives.gone) <= self.gone:
            return ""
        self.looked_at = time.monotonic()
        self.gone = len(tally.lives.gone)
        return moment_of(progress, tally).alert()


@contextmanager
def watching(console: Console, title: str) -> Iterator[Watch]:
    if not console.is_interactive:
        yield _Lines(console)
        return
    plotter()  # now, and not while nodes are waiting
    with Live(console=console, auto_refresh=False, redirect_stdout=not console.stderr) as live:
        screen = _Screen(live, title)
        yield screen
        if screen.last is not None:
            screen.draw(screen.last)
