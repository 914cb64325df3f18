"""Network files, by format. Text tables, which can mean several things, are in graph_tables."""

import io
import json
from typing import Any

from nodeemu.core.errors import InputError
from nodeemu.scenario import array_files
from nodeemu.scenario.graph import Graph, from_matrix, from_networkx
from nodeemu.scenario.graph_tables import read_graph_table
from nodeemu.scenario.inputs import suffix
from nodeemu.scenario.models import LinkFile
from nodeemu.scenario.problems import some


def read_graph(raw: bytes, spec: LinkFile) -> Graph:
    kind = suffix(spec.file)
    if kind not in (*array_files.SUFFIXES, ".graphml", ".xml", ".gml", ".json"):
        return read_graph_table(raw, spec)
    if spec.radius is not None or spec.min_delivery is not None:
        raise InputError(f"radius and min_delivery apply to text tables, not to a {kind} file")
    if kind in array_files.SUFFIXES:
        return from_matrix(_adjacency(array_files.read_arrays(raw, spec.file), spec.variable))
    try:
        graph = _node_link(raw) if kind == ".json" else _gml(raw) if kind == ".gml" else _graphml(raw)
    except Exception as error:  # networkx lets its parsers' errors through
        form = {".json": "networkx's node-link JSON", ".gml": "GML"}.get(kind, "GraphML")
        raise InputError(f"is not valid {form}: {error}") from None
    return from_networkx(graph)


def _graphml(raw: bytes) -> Any:
    import networkx

    return networkx.read_graphml(io.BytesIO(raw))


def _gml(raw: bytes) -> Any:
    import networkx

    # Collections such as the Topology Zoo repeat links without declaring a multigraph, which networkx would refuse.
    head, bracket, body = raw.decode("utf-8-sig", "replace").partition("[")
    graph = networkx.parse_gml(head + bracket + " multigraph 1 " + body, label=None)
    labels = networkx.get_node_attributes(graph, "label")
    return networkx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _node_link(raw: bytes) -> Any:
    import networkx

    document = json.loads(raw)
    return networkx.node_link_graph(document, edges="links" if "links" in document else "edges")


def _adjacency(arrays: dict[str, Any], name: str | None) -> Any:
    square = [
        key
        for key, value in arrays.items()
        if value.ndim == 2 and value.shape[0] == value.shape[1] > 1 and value.dtype.kind in "biuf"
    ]
    if name is None and len(square) == 1:
        name = square[0]
    if name not in square:
        wanted = 'set "variable" to the adjacency matrix' if square else "it needs an adjacency matrix"
        raise InputError(f"its square matrices are: {some(square) or 'none'}; {wanted}")
    return arrays[str(name)].astype(float)
