"""Networks in text tables: edge lists, adjacency matrices, positions and measured link tables."""

from collections import Counter, defaultdict
from itertools import takewhile

import numpy as np

from nodeemu.core.errors import InputError
from nodeemu.scenario.cells import is_missing, is_number, numbers
from nodeemu.scenario.graph import Graph, from_matrix, from_pairs, within
from nodeemu.scenario.ids import Index, as_id, in_order, match_key
from nodeemu.scenario.models import LinkFile
from nodeemu.scenario.problems import some
from nodeemu.scenario.tables import Row, Table, plain_name

SENDER = ("source", "src", "sender", "from", "tx", "node1", "nodea", "fromnode", "sourceid", "fromnodeid", "id1")
RECEIVER = (
    "target",
    "dst",
    "dest",
    "destination",
    "receiver",
    "to",
    "rx",
    "node2",
    "nodeb",
    "tonode",
    "targetid",
    "tonodeid",
    "id2",
)
DELIVERY = ("delivery", "deliveryratio", "pdr", "prr", "probability", "quality", "ratio")
NODE = ("id", "node", "nodeid", "mote", "moteid", "name", "sensor")


def read_graph_table(raw: bytes, spec: LinkFile) -> Graph:
    table = Table(raw)
    if spec.radius is not None and spec.min_delivery is not None:
        raise InputError("give radius for positions or min_delivery for a link table, not both")
    if spec.radius is not None:
        return _positions(table, spec, spec.radius)
    if spec.min_delivery is not None:
        return _link_table(table, spec, spec.min_delivery)
    rows = [(line, _trimmed(cells)) for line, cells in table.rows()]
    if not rows:
        raise InputError("has no links")
    if spec.format != "edges" and (graph := _matrix(rows, spec)) is not None:
        return graph
    return _edges(table, rows, spec)


def named_columns(table: Table, *roles: tuple[str, ...]) -> list[int | str] | None:
    """The names that one row gives to all these roles."""
    for _, cells in table.head:
        present = {plain_name(cell) for cell in cells}
        names: list[int | str] = [next((name for name in role if name in present), "") for role in roles]
        if all(names):
            return names
    return None


def _trimmed(cells: list[str]) -> list[str]:
    """Without a comment or empty cells at the end."""
    kept = list(takewhile(lambda cell: not cell.startswith("#"), (cell.strip() for cell in cells)))
    if kept:
        kept[-1] = kept[-1].partition(" #")[0].strip()
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _positions(table: Table, spec: LinkFile, radius: float) -> Graph:
    axes = named_columns(table, ("x",), ("y",), ("z",)) or named_columns(table, ("x",), ("y",))
    width = len(_trimmed(table.head[-1][1]))
    if axes is None and (width not in (2, 3, 4) or named_columns(table, ("lat", "latitude"))):
        raise InputError("positions are rows of id, x, y and perhaps z, in the radius's unit; name the columns so")
    named = width > len(axes or "xy")
    axes = axes or list(range(1 + named, width + 1))
    wanted = [*(named_columns(table, NODE) or [1]), *axes] if named else axes
    body = table.columns(wanted, wanted[named:])
    points = numbers(body.cells[named:], body.lines, spec.decimal).T
    if not (np.abs(points) < 1e100).all():
        raise InputError(f"line {body.lines[(np.abs(points) < 1e100).all(axis=1).argmin()]} lacks a coordinate")
    ids = [as_id(name) for name in (body.cells[0] if named else range(1, len(points) + 1))]
    points, ids = points[Index(ids).places(in_order(ids))], in_order(ids)
    return Graph(ids, within(points, radius), named, positions=points[:, :2], notes=body.notes)


def _link_table(table: Table, spec: LinkFile, least: float) -> Graph:
    if names := named_columns(table, SENDER, RECEIVER, DELIVERY):
        body = table.columns(names, names[2:])
        lines, (senders, receivers, cells), notes = body.lines, body.cells, body.notes
    else:
        rows, notes = _body([(line, _trimmed(cells)) for line, cells in table.rows()], spec)
        if any(len(cells) not in (2, 3) for _, cells in rows):
            raise InputError("a link table has three columns, or a header that names sender, receiver and delivery")
        lines = [line for line, _ in rows]
        senders, receivers, cells = ([[*row, ""][place] for _, row in rows] for place in range(3))
    ratios = numbers([cells], lines, spec.decimal, percent=True)[0]
    if (wrong := (ratios < 0) | (ratios > 1 + 1e-9)).any():
        row = int(wrong.argmax())
        raise InputError(f"line {lines[row]}: a delivery ratio is from 0 to 1 (or has a % sign), not {cells[row]}")
    valued = [row for row, ratio in enumerate(ratios.tolist()) if ratio == ratio]
    if len(valued) < len(lines):
        notes.append(f"line {some(np.array(lines)[np.isnan(ratios)])} has no delivery ratio and was passed over")
    graph = from_pairs([(senders[row], receivers[row]) for row in valued])
    seen = defaultdict(list)
    for (sender, receiver), ratio in zip(graph.links.tolist(), ratios[valued].tolist(), strict=True):
        seen[sender, receiver].append(min(ratio, 1.0))
    mean = {pair: float(np.mean(sorted(values))) for pair, values in seen.items()}
    good = {pair for pair, ratio in mean.items() if ratio >= least - 1e-12 and ratio > 0 and pair[0] != pair[1]}
    links = sorted(pair for pair in good if pair[::-1] in good)
    drops = {pair: 1 - mean[pair] for pair in links if spec.rates}
    return Graph(graph.ids, np.array(links, np.int64).reshape(-1, 2), drops=drops, measured=spec.rates, notes=notes)


def _matrix(rows: list[Row], spec: LinkFile) -> Graph | None:
    """The graph, if the last rows are a square of numbers that cannot as well be an edge list."""
    width = len(rows[-1][1])
    for labelled in (False, True):
        size = width - labelled
        body, above = rows[-size:], [cells for _, cells in rows[:-size]]
        if not 1 < size == len(body) or any(
            len(cells) != width or not all(map(is_number, cells[labelled:])) for _, cells in body
        ):
            continue
        labels = above.pop()[-size:] if above and len(above[-1]) in (size, size + 1) else None
        if labelled and list(map(match_key, labels or [])) != [match_key(cells[0]) for _, cells in body]:
            continue
        numbered = not labelled and labels is not None and all(map(is_number, labels))
        if numbered and (size < 4 or labels != in_order(labels or [])):  # one more row of data, not a header
            continue
        if any(cells and all(map(is_number, cells)) and len(cells) > 1 for cells in above):
            continue
        matrix = numbers([cells[labelled:] for _, cells in body], [line for line, _ in body], spec.decimal)
        could_be_edges = size < 4 and not labelled and matrix[:, :2].max() > 1 and not (matrix[:, :2] % 1).any()
        if spec.format is None and could_be_edges:
            if size == 3 and (matrix == matrix.T).all():
                raise InputError('could be a matrix or an edge list; set "format" to "matrix" or "edges"')
            return None
        graph = from_matrix(matrix)
        if labels is not None and len(labels) == size:
            graph.ids, graph.named = [as_id(label) for label in labels], True
        return graph
    if spec.format == "matrix":
        raise InputError("is not a square matrix of numbers")
    return None


def _body(rows: list[Row], spec: LinkFile) -> tuple[list[Row], list[str]]:
    """The rows of links, without the title and header above them."""
    rows = [row for row in rows if row[1]]
    if not rows:
        raise InputError("has no links")
    later = [cell for _, cells in rows[len(rows) // 2 :] for cell in cells[:2]]
    start = int(bool(spec.header))
    if spec.header is None and 2 * sum(map(is_number, later)) > len(later):
        start = next(n for n, (_, cells) in enumerate(rows) if is_number(cells[0]) or n == len(rows) - 1)
    elif spec.header is None:
        width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        start = next(n for n, (_, cells) in enumerate(rows) if len(cells) == width)
        first = rows[start][1]
        others = {match_key(cell) for _, cells in rows[start + 1 :] for cell in cells[:2]}
        if width > 2 and not is_number(first[2]) and is_number(rows[-1][1][-1]):
            start += 1
        elif start or (others and not others & set(map(match_key, first[:2]))):
            raise InputError(
                f"line {rows[0][0]} could be a link or a heading; "
                'set "header" to true or false, or start a remark with #'
            )
    notes = [f"the links were taken to start on line {rows[start][0]}"] if 0 < start < len(rows) else []
    return rows[start:], notes


def _edges(table: Table, rows: list[Row], spec: LinkFile) -> Graph:
    if spec.format is None and named_columns(table, SENDER, RECEIVER, DELIVERY):
        raise InputError("is a link table; give min_delivery, the ratio that both directions of a link must reach")
    if spec.format is None and named_columns(table, ("x",), ("y",)) and len(rows[-1][1]) > 2:
        raise InputError("holds positions; give radius, the distance within which nodes are linked")
    count = None
    if spec.header is not False and (names := named_columns(table, SENDER, RECEIVER)):
        body = table.columns(names, [])
        rows = [(line, _trimmed(cells)) for line, *cells in zip(body.lines, *body.cells, strict=True)]
        notes = body.notes
    else:
        rows, notes = _body(rows, spec)
        if rows and len(rows[0][1]) == 1 and rows[0][1][0].isdecimal():
            count, rows = int(rows[0][1][0][:9]), rows[1:]
        notes += _extra_columns(rows, spec)
    numeric = 2 * sum(is_number(cells[0]) for _, cells in rows if cells) > len(rows)
    for line, cells in rows:
        if len(cells) < 2 or any(not cell or (numeric and is_missing(cell)) for cell in cells[:2]):
            raise InputError(f"line {line} must hold the two ends of a link")
        if numeric and not any(map(is_number, cells[:2])):
            raise InputError(f"line {line}, {' '.join(cells)[:40]!r}, is not a link between numbered nodes; remove it")
    graph = from_pairs([(cells[0], cells[1]) for _, cells in rows])
    if count is not None and count != len(graph.ids):
        raise InputError(
            f"starts with a count of {count} nodes, but its links name {len(graph.ids)}; "
            "remove the count and list network.nodes"
        )
    graph.notes = notes
    return graph


def _extra_columns(rows: list[Row], spec: LinkFile) -> list[str]:
    """Numbers after the two ends are weights only if they cannot be ratios, coordinates or further neighbours."""
    wide = [cells for _, cells in rows if len(cells) > 2 and is_number(cells[2])]
    if not wide:
        return []
    if spec.format is None:
        edges = 'if each row is one link, set "format": "edges"'
        third = numbers([[cells[2] for cells in wide]], [line for line, _ in rows][: len(wide)], spec.decimal)[0]
        firsts, seconds = ({match_key(cells[place]) for cells in wide} for place in (0, 1))
        if third.min() >= 0 and third.max() <= 1 and third.min() < 1 and max(map(len, wide)) == 3:
            raise InputError(f"its third column looks like delivery ratios: give min_delivery; or, {edges}")
        if len(wide) < len(rows) or max(map(len, wide)) > 3:
            raise InputError(f"is neither a square matrix nor two ends a row; {edges}")
        if len(firsts) == len(wide) and len(seconds - firsts) > 1:
            raise InputError(f"looks like positions: give radius; or, {edges}")
    return ["only the first two columns are used; weights come from network.weights"]
