"""Figures of runs: learning curves, nodes, topology, profiles, and accuracy against bytes sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from nodeemu.core.arrays import Array
from nodeemu.core.errors import InputError
from nodeemu.results.record import Record
from nodeemu.results.statistics import decibels, mean
from nodeemu.results.summary import Entry

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, and two more.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255", "#999933")
MARKERS = "os^Dv<>PX*"


@dataclass
class Series:
    label: str
    record: Record
    entry: Entry
    number: int

    @property
    def colour(self) -> str:
        return COLOURS[self.number % len(COLOURS)]

    def get(self, store: dict[str, Array], name: str) -> Array | None:
        return store.get(f"{self.entry['name']}/{name}")

    def curve(self, store: dict[str, Array], metric: str) -> Array | None:
        values = self.get(store, metric)
        return None if values is None or np.isnan(values).all() else decibels(mean(values, axis=1))


def series_of(runs: Sequence[Record]) -> list[Series]:
    found: list[Series] = []
    for run in runs:
        for entry in run.summary["results"]:
            names = [run.folder.resolve().name if run.folder else run.summary["scenario"]] * (len(runs) > 1)
            names += [entry["name"]] if entry["name"] != "main" else [entry["algorithm"]] * (not names)
            flags = [entry["status"]] * (entry["status"] != "ok") + ["unstable"] * (entry["stable"] is False)
            found.append(Series(": ".join(names) + (f" ({', '.join(flags)})" if flags else ""), run, entry, len(found)))
    if not found:
        raise InputError("this run has no results to draw")
    return found


def axis_label(metric: str, entries: Sequence[Entry]) -> str:
    fit = metric != "mse" and any(entry.get("msd_reference") == "least-squares" for entry in entries)
    return f"{metric.upper()}{' from the least-squares fit' * fit} (dB)"


def legend(figure: Figure, note: str | None = None) -> None:
    """Below the axes, where it hides no data. Labels are kept aside, since matplotlib skips any that start with _."""
    named = {line.get_gid(): line for axes in figure.axes for line in axes.lines if line.get_gid()}
    if not named:
        raise InputError("there is nothing of this kind to draw; try another --metric")
    columns = max(min(int(figure.get_figwidth() * 15) // (max(len(str(label)) for label in named) + 9), len(named)), 1)
    box = figure.legend(
        list(named.values()),
        ["x"] * len(named),
        loc="outside lower center",
        ncols=columns,
        title=note,
        title_fontsize=7,
    )
    for text, label in zip(box.get_texts(), named, strict=True):
        text.set_text(str(label))


def _theory_style(one: Series, many: bool) -> dict[str, Any]:
    exact = one.entry["theory_exact"] is not False
    label = "closed form" if exact else "closed form, approximate"
    return {
        "color": "black",
        "linestyle": "--" if exact else ":",
        "linewidth": 0.7 if many else 1.1,
        "gid": label,
        "zorder": 3,
    }


def _no_theory(series: list[Series]) -> str | None:
    without = [one for one in series if one.entry["theory_msd_db"] is None and one.entry["theory_note"]]
    if not without:
        return None
    return (
        "No closed form"
        + " where none is drawn" * (len(without) < len(series))
        + f": {without[0].entry['theory_note']}"
    )


def curves(figure: Figure, series: list[Series], metric: str) -> None:
    axes = figure.subplots()
    for one in series:
        if (curve := one.curve(one.record.arrays, metric)) is not None:
            predicted = one.record.summary["mode"] == "theory"
            style = _theory_style(one, False)["linestyle"] if predicted else "-"
            width = 1.9 if one.record.theory and one.record.summary["trials"] >= 20 else 1  # to show beside the theory
            label = one.label + ", approximate" * (predicted and style == ":")
            axes.plot(np.arange(1, len(curve) + 1), curve, style, color=one.colour, linewidth=width, gid=label)
    for one in series:
        if one.record.summary["mode"] != "theory" and (curve := one.curve(one.record.theory, metric)) is not None:
            axes.plot(np.arange(1, len(curve) + 1), curve, **_theory_style(one, len(series) > 1))
    axes.set(xlabel="round", ylabel=axis_label(metric, [one.entry for one in series]), xlim=(0, None))
    legend(figure, _no_theory(series))


def _by_node(axes: Axes, ids: list[object]) -> None:
    step = -(-len(ids) // 24)
    long = max(len(str(name)) for name in ids) > 3
    axes.set_xticks(range(0, len(ids), step), [str(name) for name in ids[::step]], rotation=60 * long)
    axes.set_xlabel("node")


def nodes(figure: Figure, series: list[Series], metric: str) -> None:
    axes = figure.subplots()
    for one in series:
        if any(value is not None for value in one.entry[f"node_{metric}_db"] or []):
            label = one.label + " (not levelled off)" * (one.entry.get("converged") is False)
            marker = MARKERS[one.number % len(MARKERS)]
            axes.plot(
                np.array(one.entry[f"node_{metric}_db"], float), marker, color=one.colour, markersize=5, gid=label
            )
    for one in series:
        if one.entry.get(f"theory_node_{metric}_db"):
            axes.plot(one.entry[f"theory_node_{metric}_db"], **_theory_style(one, len(series) > 1))
    _by_node(axes, series[0].record.summary["network"]["ids"])
    axes.set_ylabel(axis_label(metric, [one.entry for one in series]) + ", last quarter")
    legend(figure, _no_theory(series))


def against_bytes(figure: Figure, series: list[Series], metric: str) -> None:
    axes, silent = figure.subplots(), []
    for one in series:
        curve, per_round = one.curve(one.record.arrays, metric), one.entry.get("bytes", {}).get("payload_per_round")
        if curve is not None and per_round:
            axes.plot(per_round * np.arange(1, len(curve) + 1), curve, color=one.colour, linewidth=1, gid=one.label)
        else:
            silent.append(one.label)
    axes.set(xlabel="payload bytes sent by the network in one trial", xscale="log")
    axes.set_ylabel(axis_label(metric, [one.entry for one in series]))
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.xaxis.set_minor_formatter("")
    legend(figure, f"Sent nothing: {', '.join(silent)}" if silent else None)


def _layout(count: int, sender: Array, receiver: Array) -> Array:
    import networkx

    graph = networkx.empty_graph(count)
    graph.add_edges_from(zip(sender.tolist(), receiver.tolist(), strict=True))
    if count > 200:
        layout = networkx.spring_layout(graph, seed=1)
    else:  # pieces that are not connected are kept near, or they would push the rest into a corner
        hops = dict(networkx.shortest_path_length(graph))
        far = max(1, 0.6 * max(max(row.values()) for row in hops.values()))
        layout = networkx.kamada_kawai_layout(graph, {a: {b: hops[a].get(b, far) for b in graph} for a in graph})
    return np.array([layout[node] for node in range(count)])


def topology(figure: Figure, series: list[Series], metric: str) -> None:
    one, axes = series[0], figure.subplots()
    ids, network = one.record.summary["network"]["ids"], one.record.network
    sender, receiver, drop = (network[f"{one.entry['name']}/{key}"] for key in ("sender", "receiver", "drop"))
    places = one.get(network, "positions")
    if places is None:
        places = _layout(len(ids), sender, receiver)
    # Each direction is the half of the link next to its receiver, so that the two may differ in colour.
    halves = np.stack([(places[sender] + places[receiver]) / 2, places[receiver]], axis=1)
    links = LineCollection(list(halves), colors="#888888", linewidths=1)
    if len(set(drop.tolist())) > 1:
        links = LineCollection(list(halves), array=drop, cmap="plasma", linewidths=1.2)
        figure.colorbar(links, ax=axes, label="drop rate towards the nearer node", shrink=0.8)
    axes.add_collection(links)
    short = max(len(str(name)) for name in ids) <= 3
    axes.scatter(
        places[:, 0],
        places[:, 1],
        s=min(2600 / len(ids) ** 0.85, 330 if short else 60),
        color="white",
        edgecolors=COLOURS[0],
        zorder=2,
    )
    for name, place in zip(ids, places.tolist() if len(ids) <= 100 else [], strict=False):
        axes.annotate(
            str(name),
            place,
            (0, 0 if short else 9),
            textcoords="offset points",
            ha="center",
            va="center",
            size=9 if len(ids) < 25 else 6,
        )
    axes.set(aspect="equal")
    axes.margins(0.08)
    axes.set_axis_off()


def profiles(figure: Figure, series: list[Series], metric: str) -> None:
    one = series[0]
    if one.get(one.record.network, "power") is None:
        raise InputError("only Gaussian data have statistical profiles")
    titles = {"power": "regressor power", "correlation": "correlation", "noise_variance": "noise variance"}
    for axes, (key, title) in zip(figure.subplots(3, sharex=True), titles.items(), strict=True):
        values = one.record.network[f"{one.entry['name']}/{key}"]
        axes.bar(range(len(values)), values, 0.6, color=COLOURS[0], zorder=2)
        axes.set_ylabel(title)
    _by_node(axes, one.record.summary["network"]["ids"])
    figure.align_ylabels()
