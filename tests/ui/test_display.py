"""The display, as a terminal emulator shows it."""

import fcntl
import io
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pyte
import pytest
from helpers import EIGHT, ENV, NODEEMU, ROOT, result, simulate, small
from rich.console import Console

import nodeemu
from nodeemu.jobs.check import check
from nodeemu.jobs.simulate import simulated
from nodeemu.records.journal import Journal
from nodeemu.records.progress import Progress
from nodeemu.results.caveats import caveats_of
from nodeemu.system.processes import StopFlag
from nodeemu.ui.live import watching
from nodeemu.ui.other_reports import check_report
from nodeemu.ui.report import run_report

TIMED = ROOT / "tests/stored/0.2.0-timed"


def screens(output, columns, rows):
    """What the terminal shows each time that a frame is complete, and at the end."""
    screen, shown = pyte.Screen(columns, rows), []
    stream = pyte.ByteStream(screen)
    for piece in re.split(rb"(?=\r\x1b\[2K)|(?=\x1b\[\?25h)", output):
        stream.feed(piece)
        shown.append("\n".join(line.rstrip() for line in screen.display))
    return shown


def shown(*moments, columns=80, rows=24, terminal=True):
    """The last frame or, off a terminal, all lines."""
    file = io.StringIO()
    console = Console(file=file, width=columns, height=rows, force_terminal=terminal, _environ={"TERM": "xterm"})
    with watching(console, "title") as watch:
        for progress in moments:
            watch(progress)
    text = file.getvalue()
    return screens(text.replace("\n", "\r\n").encode(), columns, rows)[-2] if terminal else text


def finished(scenario):
    return Progress(fraction=1, tally=simulated(nodeemu.load(scenario).plans, StopFlag())[0])


def on_a_terminal(*command):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    env = {key: value for key, value in ENV.items() if key not in ("COLUMNS", "LINES")}
    env |= {"TERM": "xterm", "PYTHONUTF8": "1"}
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    output = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            output += chunk
    os.close(ours)
    assert process.wait() == 0, output
    return screens(output, 80, 24)


@pytest.mark.slow
def test_a_launch_of_eight_nodes_fits_a_real_terminal_of_80_by_24():
    *_, frame, closing = on_a_terminal(*NODEEMU, "launch", EIGHT, "--rounds", "400")
    assert frame.startswith("launch 8node") and "…" not in frame
    assert re.search(r"MSD -3\d.\d\d dB \(theory -37.8\d\) +drops \d\d.\d% \(requested 30.0%\)", frame)
    assert len(re.findall(r"(?m)^\d +\d+ +-3\d.\d\d +[\d,]+ +[\d,]+ +[\d.]+ kB$", frame)) == 8
    assert len(re.findall("[\u2801-\u28ff]", frame)) > 60  # the curve
    assert "round 400 of 400  100%" in frame
    assert "8node: done" in closing and "saved in" in closing


TELLS_OF_NUMBA = """
import atexit, sys
from nodeemu.cli import main

atexit.register(lambda: print("loaded:", [name for name in ("uniplot", "numba", "llvmlite") if name in sys.modules]))
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["launch", "simulate"])
def test_drawing_a_curve_loads_no_compiler(command):
    *_, closing = on_a_terminal(sys.executable, "-c", TELLS_OF_NUMBA, command, EIGHT, "--rounds", "50")
    assert "loaded: ['uniplot']" in closing


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import numba"])
def test_and_leaves_it_to_a_large_job(first):
    code = f"{first}\nfrom nodeemu.ui.chart import plotter\nplotter()\nimport numba\nprint(numba.njit(lambda: 7)())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "7\n"


def test_two_hundred_nodes_show_those_that_need_attention():
    names = ["[red]", *range(2, 201)]
    network = {"nodes": names, "links": {"kind": "ring"}, "outages": [{"node": "[red]", "from": 20, "until": 60}]}
    frame = shown(finished(small(network=network)))
    assert "200 nodes" in frame and "100%" in frame
    assert re.search(r"(?m)^\[red\] .* cut off$", frame)
    assert re.search(r"193 are not; all nodes: best -\d", frame)


@pytest.mark.parametrize(("drop", "cut_off"), [(0.5, 0), (1, 4)])
def test_a_node_that_hears_nothing_is_cut_off(drop, cut_off):
    assert shown(finished(small(network__drop=drop))).count("cut off") == cut_off


@pytest.mark.parametrize(("columns", "rows"), [(30, 8), (200, 60)])
def test_other_sizes(columns, rows):
    frame = shown(finished(small()), columns=columns, rows=rows)
    assert frame.startswith("title") and "round 60 of 60" in frame


def test_the_counts_are_totals_over_the_trials():
    scenario = small(trials=3, network__drop=0)
    assert re.search(rf"(?m)^4 +\S+ +{60 * 3} +0 +7.6 kB$", shown(finished(scenario)))  # 180 messages of 42 bytes
    assert "totals over the 3 trials" in "\n".join(run_report(simulate(scenario).summary))


def test_a_timed_run_shows_shares_and_estimates_and_who_is_silent():
    frame = shown(Progress(tally=Journal.read(TIMED).tallies[0], silent=[0]))
    assert "lost 0.0%" in frame, "all that its release called lost had gone to a node that was away"
    assert re.search(r"node +pid +MSE dB +dropped +late +lost +estimate", frame)
    assert re.search(r"(?m)^1 .* silent$", frame) and "no word from node 1" in frame


def test_off_a_terminal_it_is_plain_lines_that_give_news_once():
    tally = Journal.read(TIMED).tallies[0]
    text = shown(
        *[Progress("waiting")] * 2, *[Progress(fraction=1, tally=tally, silent=[0])] * 2, columns=200, terminal=False
    )
    assert "\x1b" not in text and "\r" not in text
    assert [line.split()[0] for line in text.splitlines()] == ["waiting", "nodes:", "no", "round"]


def test_the_terminal_gives_every_caveat_that_a_table_has():
    scenario = small(data__sampling=0.5, codec={"kind": "uniform", "bits": 3, "step": 0.01, "overflow": "clip"})
    for run in (simulate(scenario), nodeemu.load(TIMED)):
        closing = "\n".join(run_report(run.summary))
        said = caveats_of(result(run)).values()
        assert len(said) >= 2 and all(text in closing for text in said)


def test_a_small_drop_rate_is_not_shown_as_none():
    assert "(requested 0.040%)" in "\n".join(run_report(simulate(small(network__drop=0.0004)).summary))
    assert "down 99.960% of the time" in "\n".join(check_report(check(nodeemu.load(small(network__drop=0.9996)))))


def test_a_table_that_is_wider_than_the_terminal_goes_on_below(monkeypatch):
    summary = simulate(ROOT / "topologies/classify.json", rounds=20).summary

    def cells(lines):
        rows = [line.split() for line in lines if line.startswith("  alone  ")]
        return [cell for row in rows for cell in row[1:]], len(rows)

    whole, parts = cells(run_report(summary))
    assert parts == 1
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    narrow = run_report(summary)
    assert cells(narrow) == (whole, 2)
    assert max(len(line) for line in narrow if line.startswith(("  alone  ", "  variant  "))) <= 80
