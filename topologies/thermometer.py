import math
from dataclasses import dataclass

from nodeemu import Sensor


@dataclass
class Thermometer:
    """Predicts each reading from the two before it. The readings are synthetic: replace `measure` with a real one."""

    noise: float = 0.1
    length = 2

    def start(self, sensor: Sensor) -> None:
        # This runs on the node, so open the device, and import its library, here.
        self.rng, self.phase = sensor.rng, sensor.index
        self.recent: list[float] = []

    def measure(self, round: int) -> float:
        return math.sin(round / 2 + self.phase) + self.noise * self.rng.standard_normal()

    def read(self, round: int) -> tuple[list[float], float] | None:
        u, d = self.recent, self.measure(round)
        self.recent = [d, *u][: self.length]
        return (u, d) if len(u) == self.length else None
