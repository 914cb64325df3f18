"""Some rounds as they were run, which is what the stepping stage hands to the measuring stage."""

from collections.abc import Callable

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.turns import Attendance
from nodeemu.sources.base import Readings


class Block:
    def __init__(
        self, first: int, data: Readings, w: Array, unusual: dict[int, Array], unchecked: list[tuple[int, Array]]
    ) -> None:
        """`unusual` has the attendance [node] of each round that has one, by its place here."""
        self.first = first  # how many rounds came before them
        self.rounds = len(w) - 1
        self.data = data
        self.w = w  # [round + 1, M, node, trial]: the estimates before the first round, and after each
        self.unusual = unusual
        self.unchecked = unchecked  # see Messenger.take_unchecked
        # [round, node, trial]: who had a reading; None if all did.
        self.present = None if data.present is None else data.present[: self.rounds]
        self.absent: Array | None = None  # [round, node], if anybody was
        if not unusual:
            return
        self.absent = self._where(lambda attendance: attendance == Attendance.ABSENT)
        late = self._where(lambda attendance: attendance != Attendance.PRESENT)
        if late is not None:
            self.present = ~late[..., None] & (np.ones(w.shape[2:], bool) if self.present is None else self.present)

    def _where(self, holds: Callable[[Array], Array]) -> Array | None:
        places = [place for place in self.unusual if place < self.rounds]
        if not places:
            return None
        mask = np.zeros((self.rounds, self.w.shape[2]), bool)
        mask[places] = holds(np.array([self.unusual[place] for place in places]))
        return mask if mask.any() else None
