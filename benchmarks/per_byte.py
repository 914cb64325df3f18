"""Accuracy against payload bytes and against TCP bytes, at M = 5, 20 and 60: the figure and table of docs/per-byte.md.

python benchmarks/per_byte.py FIGURE.png
"""

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import nodeemu
from nodeemu.results.summary import flat
from nodeemu.ui.figures import STYLE
from nodeemu.ui.run_figures import legend
from nodeemu.ui.sweep_figures import Point, tradeoff

SCENARIO = Path(__file__).resolve().parents[1] / "topologies" / "per-byte.json"
CASES = {5: (2, 1500, 1.0), 20: (5, 1500, 0.5), 60: (5, 3000, 0.5)}  # by M: D, rounds, and the quantizer's range
LAUNCHED_ROUNDS = 500


def variants(rank: int, reach: float) -> dict[str, dict]:
    def uniform(bits: int) -> dict:
        return {"kind": "uniform", "bits": bits, "step": 2 * reach / 2**bits, "overflow": "clip"}

    def delta(bits: int) -> dict:
        return {"kind": "delta", "bits": bits}

    nlms, partial = {"kind": "nlms", "mu": 0.65}, {"kind": "partial-nlms", "mu": 0.65, "rank": rank}
    families = {
        "NLMS, paper 1's quantizer": (nlms, uniform, (6, 8, 12)),
        "DRJIO, paper 1's quantizer": ({"kind": "drjio", "rank": rank}, uniform, (8, 12)),
        "partial diffusion, paper 1's quantizer": (partial, uniform, (6, 8, 12)),
        "NLMS, delta": (nlms, delta, (1, 2, 4)),
        "partial diffusion, delta": (partial, delta, (2, 4)),
    }
    return {
        f"{family}: {bits}": {"algorithm": algorithm, "codec": codec(bits)}
        for family, (algorithm, codec, widths) in families.items()
        for bits in widths
    }


def main(target: str) -> None:
    matplotlib.rcParams.update(STYLE)
    figure = Figure(figsize=(10.5, 6.6), layout="constrained")
    for column, (length, (rank, rounds, reach)) in zip(
        figure.subplots(2, 3, sharey=True).T, CASES.items(), strict=True
    ):
        scenario = nodeemu.load(SCENARIO, {"data.length": length, "variants": variants(rank, reach)})
        simulated = nodeemu.simulate(scenario, rounds=rounds, save=False)
        launched = nodeemu.launch(scenario, rounds=LAUNCHED_ROUNDS, trials=1, transport="direct", save=False)
        points: dict[str, list[Point]] = {"payload": [], "tcp": []}
        for entry, measured in zip(simulated.summary["results"], launched.summary["results"], strict=True):
            (family, bits), sent = entry["name"].split(": "), measured["bytes"]
            totals = {"payload": sent["payload"], "tcp": sent["tcp"] - sent["handshake"], "ip": sent["ip_derived"]}
            for layer, own in points.items():
                own.append(Point(family, bits, totals[layer] / LAUNCHED_ROUNDS, flat(entry)))
            each = "  ".join(f"{layer} {total / measured['messages']['sent']:6.1f}" for layer, total in totals.items())
            level = f"{entry['msd_db']:6.1f} dB after {entry['rounds_to_converge']} rounds"
            print(f"M = {length:<3}{entry['name']:<44}{each}  {level}, {entry['clipped_values']} clipped")
        for axes, (layer, own) in zip(column, points.items(), strict=True):
            tradeoff(axes, own, "msd", layer)
        column[0].set_title(f"M = {length}, D = {rank}")
    legend(figure, "Numbers are bits for each real value")
    figure.savefig(target)


if __name__ == "__main__":
    main(sys.argv[1])
