"""The summary as one HTML page. It has no script, and loads nothing."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from html import escape
from itertools import groupby
from pathlib import Path

from . import charts, matrix
from .history import natural
from .nodes import CURVES, Gpu, Kind, Node, Pairs
from .summary import State, Summary, Table, counted, in_words

DOCTYPE = "<!doctype html>"
HEAD = """<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
OPEN_ROWS = 25
MOST_CURVES = 16
MOST_ACROSS, MOST_WITHIN = 12, 6  # matrices


def _period(nodes: list[Node]) -> str:
    times = [min(node.time, 2**33) for node in nodes if not node.hearsay]
    if not times:
        return ""
    first, last = (time.strftime("%Y-%m-%d %H:%M", time.gmtime(max(t, 0))) for t in (min(times), max(times)))
    return f"Tested by selftest, {first if first == last else f'{first} to {last}'} UTC. "


class Filter:
    """A menu of the labels' values. It works by style rules alone: each value is a class of what has it."""

    def __init__(self, summary: Summary) -> None:
        self.counts: dict[tuple[str, str], Counter[State]] = defaultdict(Counter)
        for node in summary.nodes:
            for pair in node.labels.items():
                self.counts[pair][summary.state(node)] += 1
        pairs = sorted(self.counts, key=lambda pair: (pair[0], natural(pair[1])))
        self.names = {pair: f"l{number}" for number, pair in enumerate(pairs)}

    def classes(self, *nodes: Node) -> str:
        pairs = dict.fromkeys(pair for node in nodes for pair in node.labels.items())
        return "".join(f" {self.names[pair]}" for pair in pairs if pair in self.names)

    def style(self) -> str:
        return "".join(f"body:has(#{name}:checked) .{name}{{display:revert}}" for name in self.names.values())

    def menu(self) -> Iterator[str]:
        if self.names:
            yield '<p class="filter"><label>Show <select><option>all nodes'
            yield from (f'<option id="{name}">{escape("=".join(pair))}' for pair, name in self.names.items())
            yield "</select></label> "
            yield from (
                f'<b class="{name}">{in_words(self.counts[pair])}</b>' for pair, name in self.names.items()
            )


def _glance(summary: Summary, labels: Filter) -> Iterator[str]:
    yield '<ul class="tiles">'
    for state in State:
        if summary.counts[state] or state in (State.FAIL, State.LAG, State.PASS):
            yield f'<li class="{state.name.lower()}"><b>{summary.counts[state]:,}</b>{state.value}'
    yield "</ul>"
    yield from labels.menu()
    yield f'<div class="nodes{" many" * (len(summary.nodes) > 2000)}">'
    for node in summary.nodes:
        state, host = summary.state(node), escape(node.host)
        link = "" if state is State.PASS else f' href="#n-{host}"'
        classes = state.name.lower() + labels.classes(node)
        yield f'<a class="{classes}" title="{host}: {state.value}"{link}></a>'
    yield '</div><dl class="versions">'
    yield from (f"<dt>{escape(model)}<dd>{escape(text)}" for model, text in summary.versions())
    yield "</dl>"


def _table(table: Table, labels: Filter, anchored: set[str]) -> Iterator[str]:
    kind = table.state.name.lower() if table.state else "plain"
    yield f'<details class="list {kind}{labels.classes(*(node for node, _ in table.rows))}"'
    yield f"{' open' * (len(table.rows) <= OPEN_ROWS)}><summary><b>{escape(table.title)}</b>"
    yield f" ({len(table.rows):,}) <span>{escape(table.note)}</span></summary><table>"
    for node, text in table.rows:
        anchor = "" if node.host in anchored else f' id="n-{escape(node.host)}"'
        anchored.add(node.host)
        yield f'<tr class="{labels.classes(node)}"{anchor}><th>{escape(node.host)}'
        yield f"<td>{escape(text)} <span>{escape(node.label_text())}</span>"
    yield "</table></details>"


def _evenness(pairs: Pairs) -> float:
    return min(filter(None, pairs.gbps)) / max(pairs.gbps)


def _matrices(summary: Summary, labels: Filter) -> Iterator[str]:
    nodes = [node for node in summary.nodes if node.kind is Kind.FULL]
    across = [(node, links) for node in nodes for links in node.matrices]
    within = [(node, node.pairs) for node in nodes if node.pairs]
    across.sort(key=lambda found: matrix.worst_share(found[1]))
    within.sort(key=lambda found: _evenness(found[1]))
    drawn = across[:MOST_ACROSS] + [(node, pairs.as_links()) for node, pairs in within[:MOST_WITHIN]]
    if not drawn:
        return
    yield "<h2>Links</h2><p>Each cell is a pair that was tested, in GB/s; point at one for its names."
    yield f" Orange is over {1 - matrix.LAG_SHARE:.0%} behind the best, red failed, and blank was not tested."
    if len(across) + len(within) > len(drawn):
        yield f" These are the most uneven of {len(across) + len(within):,}."
    yield '<div class="charts wide">'
    yield from (matrix.figure(node.host, links, labels.classes(node)) for node, links in drawn)
    yield "</div>"


def _distributions(summary: Summary) -> Iterator[str]:
    for model, groups in groupby(summary.distributions, lambda group: group.model):
        yield f"<h2>Speeds of {escape(model)}</h2><p>Bars count the GPUs, on a square-root scale."
        yield ' Dots are those past the limit; point at one for its name.<div class="charts">'
        ordered = sorted(groups, key=lambda group: not group.lags)
        yield from (charts.histogram(group) for group in ordered if group.rule)
        yield '</div><details class="plain"><summary>Other figures, which are not judged</summary>'
        yield '<div class="charts">'
        yield from (charts.histogram(group) for group in ordered if not group.rule)
        yield "</div></details>"


def _burns(summary: Summary) -> Iterator[str]:
    by_model: dict[str, list[tuple[Node, Gpu]]] = defaultdict(list)
    for node in summary.nodes:
        for gpu in node.gpus:
            if gpu.curves and node.kind is Kind.FULL:
                by_model[gpu.model].append((node, gpu))
    lagging = {id(lag.gpu) for lag in summary.lags if lag.metric == "burn_tflops"}
    for model, burners in sorted(by_model.items()):
        odd = [(node, gpu) for node, gpu in burners if id(gpu) in lagging or gpu.index in node.blamed]
        odd.sort(key=lambda burner: burner[1].metrics.get("burn_tflops", 0))
        yield f"<h2>Burn of {escape(model)}</h2><p>The median of {counted(len(burners), 'GPU')}, and the band"
        yield " that holds nine in ten."
        if odd:
            names = ", ".join(f"{node.host} gpu {gpu.index}" for node, gpu in odd[:MOST_CURVES])
            yield f" Thin lines are the slowest of those that lagged in it or failed: {escape(names)}."
        yield '<div class="charts">'
        yield from (charts.curves(metric, burners, odd[:MOST_CURVES]) for metric in CURVES)
        yield "</div>"


def render(summary: Summary) -> str:
    labels = Filter(summary)
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8") + labels.style()
    parts = [DOCTYPE, HEAD, f"<title>selftest: {summary.size()}</title><style>{style}</style>"]
    parts += [f"<h1>{summary.size()}</h1><p>{_period(summary.fleet.nodes)}"]
    parts += [escape(" ".join(summary.notes)), *_glance(summary, labels)]
    anchored: set[str] = set()
    for table in summary.tables:
        parts += _table(table, labels, anchored)
    parts += [*_matrices(summary, labels), *_distributions(summary), *_burns(summary)]
    return "".join(parts) + "\n"
