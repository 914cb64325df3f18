"""A launch's sockets and processes, which last through all of its variants, and the loops that wait on them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import zmq

from nodeemu.core.errors import Failure, InputError, some
from nodeemu.core.plan import Plan
from nodeemu.core.streams import fingerprint
from nodeemu.records.journal import Began, ClockSet, Slept
from nodeemu.records.lives import Place
from nodeemu.records.progress import Progress, Watch
from nodeemu.records.writer import JournalWriter
from nodeemu.runtime.lab.agents import LOOPBACK, Agents, Logs
from nodeemu.runtime.launcher.controls import Controls
from nodeemu.runtime.launcher.custody import Custody
from nodeemu.runtime.launcher.detached import TAKING_OVER, DetachedRun, Standing
from nodeemu.runtime.launcher.lockstep import LockstepRun
from nodeemu.runtime.launcher.membership import Departure, Membership, Patience, Stage
from nodeemu.runtime.launcher.options import KEYS, Options
from nodeemu.runtime.launcher.placement import Placement
from nodeemu.runtime.launcher.timed import TimedRun
from nodeemu.runtime.launcher.variant import MOST_NAMED, TICK, Phase, Receipt, SetupError, VariantRun, ended_early
from nodeemu.runtime.protocol import messages, sockets
from nodeemu.runtime.protocol.frames import data_limit
from nodeemu.runtime.protocol.messages import Hello, Welcome
from nodeemu.runtime.transports.base import Wires
from nodeemu.system import clock
from nodeemu.system.build import build
from nodeemu.system.processes import StopFlag
from nodeemu.system.scheduling import BatchScheduling

_LOGIN_SECONDS = 20  # for ssh and a cold Python, beyond the patience for any other step
_REDIAL_SECONDS = 5  # by when a node that can reach a new coordinator has done so
_JUMP_SECONDS = 1  # between two clocks. A smaller difference is drift, or a process that was held between two looks


Run = TypeVar("Run", bound=VariantRun)


class Coordinator(ExitStack):
    def __init__(
        self,
        plans: list[Plan],
        options: Options,
        placement: Placement,
        folder: Path | None,
        custody: Custody | None = None,
    ) -> None:
        """`custody` is that of a detached run."""
        super().__init__()
        self._custody = custody
        self._ids = plans[0].ids
        self._options = options
        self._placement = placement
        self._bound: set[str] = set()
        # With a rate, waking in time matters more than the cost of a round.
        self._scheduling = self.enter_context(closing(BatchScheduling())) if options.rate is None else None
        context = sockets.Context()
        self.callback(context.term)
        self._authenticator = sockets.Authenticator(context)
        public_keys = [key.public for key in placement.keys.nodes]

        def router(limit: int) -> sockets.Socket:
            allowed = {key: node for node, key in enumerate(public_keys)}
            return sockets.router(self._authenticator, placement.keys.coordinator, allowed, limit)

        expected = Hello(messages.PROTOCOL, build(), fingerprint())
        self._members = Membership(self._ids, expected, options.silence, may_return=options.timed)
        # In a detached run an agent keeps the lease of its nodes, so a coordinator can renew it before it listens.
        own_lease = options.listen is not None if options.detach else options.remote
        lease = options.lease if own_lease else 0
        welcome = Welcome(options.ping_seconds(len(self._ids)), lease, detached=options.detach or None)
        hosts = {node: host for host, nodes in placement.hosts for node in nodes}
        places = {node: Place(None, host.name, host.name if host.tunnel else "") for node, host in hosts.items()}
        socket = router(max(map(messages.control_limit, plans)))
        self._controls = controls = Controls(socket, self._members, welcome, places if options.remote else None)
        self.callback(controls.close)
        self._data = sockets.DataServer(router(max(data_limit(plan, plan.slots) for plan in plans)))
        self._data.socket.rcvtimeo = int(1000 * TICK)
        self.callback(self._data.socket.close, 0)
        tunnelled = frozenset(node for node, host in hosts.items() if host.tunnel)
        self._wires = Wires(controls.tell, controls.traffic, self._data, public_keys, options.curve, tunnelled)
        self._logs = Logs(folder, self._ids)
        home = None if custody is None else custody.folder
        self._agents = Agents(placement.lab, placement.keys, self._logs, options.lease, home)
        if placement.listen is None:
            self._agents.open(placement.hosts or [(None, list(range(len(self._ids))))])
        self.push(self._dismiss)
        self._asleep = clock.asleep()
        self._time_of_day = time.time() - clock.now()

    def _dismiss(self, error: object, *_: object) -> None:
        """If the coordinator of a detached run fails, its nodes wait for the next."""
        if error is None or self._custody is None:
            for node in self._members.present:
                self._controls.tell(node, messages.Bye())
            self._agents.close()

    @property
    def refused(self) -> int:
        """Connections and frames that were turned away."""
        return self._authenticator.refused + self._controls.server.refused + self._data.refused

    def assemble(self, stop: StopFlag, show: Callable[[str], None]) -> None:
        """Bring every node in, unless the user stops it first."""
        if self._placement.listen is None:
            self._start_nodes(stop, show)
        elif not self._bound:
            self._bind(self._placement.listen[0])
        patience = Patience(self._options.patience)
        while not stop.is_set():
            for _ in self._controls.receive(TICK, lambda node, message: None, Receipt()):
                continue  # a node that has not been set up has nothing to say
            self._controls.note_closures(now := clock.now())
            if not (missing := self._members.absent):
                break
            show(self._awaiting(missing) if self._options.remote else "starting")
            if exits := self._agents.take_exits()[:MOST_NAMED]:
                causes = {end.node: self._with_log(end.node, Failure("lost", end.how)) for end in exits}
                raise SetupError(*(ended_early(self._ids[node], cause) for node, cause in causes.items()))
            if self._placement.listen is None and patience.is_out(len(missing), now):
                raise SetupError(*self._blocked_hosts(missing))
        self._members.begun = True

    def _start_nodes(self, stop: StopFlag, show: Callable[[str], None]) -> None:
        placement = self._placement
        if placement.lab is None or self._wires.tunnelled:
            self._bind(LOOPBACK)
        self._agents.tunnels_to = (self._controls.server.port, self._data.port)
        while not self._agents.answered(self._options.patience + _LOGIN_SECONDS, clock.now()):
            time.sleep(TICK / 10)
            if stop.is_set():
                return
            show("reaching the hosts" if placement.lab else "starting")
        if troubles := self._agents.troubles():
            raise SetupError(*troubles)
        self._agents.settle()
        self._bind_for_hosts()
        self._agents.start(range(len(self._ids)), self._controls.server.port)

    def _bind_for_hosts(self) -> None:
        for address in sorted(self._agents.addresses() - self._bound):
            self._bind(address)

    def _bind(self, address: str, ports: Sequence[int] = ()) -> None:
        """The control port and the data port, whose number is also that of the nodes' broadcasts."""
        lab = self._placement.lab
        chosen = self._placement.listen[1] if self._placement.listen else 0
        if lab is not None:
            chosen = lab.port
        ports = ports or (chosen, chosen + 1 if chosen else 0)
        for server, number in zip((self._controls.server, self._data), ports, strict=True):
            try:
                server.bind(address, number)
            except zmq.ZMQError as error:
                cause = zmq.strerror(error.errno or 0)
                if lab and error.errno == zmq.EADDRNOTAVAIL:
                    cause += (
                        ". The hosts see this machine under an address that is not its own, as behind NAT or a jump "
                        f"host; {self._way_in('coordinator')}"
                    )
                raise SetupError(f"cannot listen on {address}:{number or '*'}: {cause}") from None
        self._bound.add(address)
        if self._custody is not None:
            self._custody.note_listening(address, [self._controls.server.port, self._data.port])

    def _blocked_hosts(self, missing: list[int]) -> list[str]:
        port = self._controls.server.port
        way_out = f"open it, or {self._way_in('coordinator', 'port')}"
        hosts = self._agents.hosts_of(missing)
        return [f"{name}: port blocked: its nodes cannot reach {address}:{port}; {way_out}" for name, address in hosts]

    def _way_in(self, *keys: str) -> str:
        """How hosts could reach this machine. It names only the keys that the hosts file does not have yet."""
        given = self._placement.lab.given if self._placement.lab else set()
        tunnel = 'set "tunnel": true in the hosts file, to go through ssh itself'
        missing = " and ".join(f'"{key}"' for key in keys if key not in given)
        return f"{tunnel}; or set {missing} there" if missing else tunnel

    def _awaiting(self, missing: list[int]) -> str:
        text = f"waiting for node {some(self._ids[node] for node in missing)}"
        if (listen := self._placement.listen) is not None:
            text += f" at {listen[0]}:{self._controls.server.port}, with keys from {self._options.keys or KEYS}"
        for node, why in self._members.refusals.items():
            text += f"; node {self._ids[node]} was refused: {why}"
        return text

    def run(self, began: Began, writer: JournalWriter, stop: StopFlag, watch: Watch) -> None:
        """One variant, to its end."""
        members = self._members
        if members.absent and not (self._options.goes_on and members.present):
            causes = {members.describe(node): members[node].cause for node in members.absent}
            raise SetupError(*(f"{name} was lost: {cause.detail}" for name, cause in causes.items() if cause))
        writer.add(replace(began, places=[members[node].place for node in range(len(self._ids))]))
        self._data.renew()
        kind: type[VariantRun] = TimedRun if self._options.timed else LockstepRun
        self._drive(self._variant(DetachedRun if self._options.detach else kind, writer, stop), writer, stop, watch)

    def _variant(self, kind: type[Run], writer: JournalWriter, stop: StopFlag) -> Run:
        own = self._placement.keys.coordinator
        secret = (own.secret or own.public).encode()
        return kind(self._options, self._members, self._wires, writer, stop, self._controls.epoch, secret)

    def keep_nodes_waiting(self) -> None:
        """Call it now and then before `take_over`, since a journal may take longer to read than they would wait."""
        self._agents.keep_in_touch(clock.now())

    def listen_again(self, writer: JournalWriter) -> list[str]:
        """Where the last coordinator did, and by its clock. Returns what stood in the way."""
        assert self._custody is not None
        self._controls.epoch -= writer.clock_jumps
        troubles: list[str] = []
        for address, ports in self._custody.listening():
            try:
                self._bind(address, ports)
            except SetupError as error:
                troubles += error.args
        return troubles

    def take_over(self, standing: Standing, writer: JournalWriter, stop: StopFlag, watch: Watch) -> None:
        """The variant that was running when the last coordinator died, to its end."""
        controls = self._controls
        tally = writer.tallies[-1]
        standing.restore(self._members, tally, began := clock.now())
        # After a reboot only the nodes know the run's clock. Without them the time of day must do, if it can be right.
        reached = (tally.started or 0) + (tally.lives.done.max() - 1) / (tally.rate or 1)
        controls.epoch = max(controls.epoch, float(reached) - began)
        controls.asks_the_time = True
        watch(Progress(TAKING_OVER))
        while controls.asks_the_time and not self._agents.have_no_nodes and clock.now() < began + _REDIAL_SECONDS:
            self._agents.keep_in_touch(clock.now())
            for _ in controls.receive(TICK, lambda node, message: None, Receipt(numbers={})):
                if not controls.asks_the_time:
                    break  # that was a node's first message, and the rest are the variant's
        controls.asks_the_time = False
        variant = self._variant(DetachedRun, writer, stop)
        variant.go_on_from(standing)
        self._drive(variant, writer, stop, watch)

    def _drive(self, variant: VariantRun, writer: JournalWriter, stop: StopFlag, watch: Watch) -> None:
        now = clock.now()
        with closing(variant):
            while (wait := variant.tick(now)) is not None:
                watch(variant.progress())
                if variant.phase == Phase.SET_UP:
                    self._data.answer_greetings()
                if variant.serve():
                    wait = 0
                for event in self._controls.receive(wait, variant.check, variant.receipt()):
                    variant.hear(*event)
                if self._scheduling is not None:
                    self._scheduling.review()
                self._note_clocks(variant, writer, now)
                self._review(clock.now(), silence=variant.phase == Phase.ROUNDS)
                for departure in self._see_off(self._members.take_departures()):
                    variant.departed(departure)
                if not stop.is_set():
                    self._start_again(clock.now())
                now = clock.now()
        watch(variant.progress())

    def _note_clocks(self, variant: VariantRun, writer: JournalWriter, last_look: float) -> None:
        if (slept := clock.asleep() - self._asleep) > _JUMP_SECONDS:
            self._asleep += slept
            writer.add(Slept(variant.round_at(last_look), slept))
        jump = time.time() - clock.now() - self._time_of_day
        self._time_of_day += jump
        # After a reboot, a jump may only bring the time of day back to what the nodes had kept.
        gap = self._time_of_day - self._controls.epoch - writer.clock_jumps
        if min(abs(jump), abs(gap)) > _JUMP_SECONDS:
            writer.add(ClockSet(variant.round_at(clock.now()), gap))

    def _review(self, now: float, *, silence: bool) -> None:
        """Find the nodes that have died or been cut off."""
        self._controls.note_closures(now)
        if self._custody is not None:
            self._agents.keep_in_touch(now)
            self._custody.note_life()
        for end in self._agents.take_exits():
            self._members.exited(end.node, end.pid, end.how, now)
        self._members.review(now, silence=silence)

    def _start_again(self, now: float) -> None:
        if self._placement.listen is not None or not self._options.goes_on:
            return
        if due := self._members.take_restarts(now, self._agents.can_start):
            # An address may be new and of no use, or a name may not resolve just now. Then they are tried again later.
            with suppress(SetupError, InputError):
                self._bind_for_hosts()
                self._agents.start(due, self._controls.server.port)

    def _see_off(self, departures: list[Departure]) -> Iterator[Departure]:
        """End each one's process, and add the end of its log to its cause."""
        if self._placement.listen is None and any(one.cause.kind == "error" for one in departures):
            time.sleep(0.1)  # a log comes by another road than a report
        for departure in departures:
            node = departure.node
            if self._members[node].stage == Stage.AWAITED:  # or a new process has already taken its place
                departure = replace(departure, cause=self._with_log(node, departure.cause))
                self._controls.tell(node, messages.Bye("the run went on, or ended, without this node"))
                if departure.cause.kind == "error":
                    self._logs.write(node, departure.cause.detail + "\n")
                else:
                    self._agents.kill(node)
            yield departure

    def _with_log(self, node: int, cause: Failure) -> Failure:
        """A node that was started by hand keeps its own log."""
        return cause if self._placement.listen else replace(cause, log=self._logs.end_of(node))
