"""The summary as text: one screen, or with --all a line for every node, so that it can be searched."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .nodes import Node
from .summary import State, Summary, Table, counted, in_words

COLOURS = {State.FAIL: "1;31", State.PASS: "32", None: "1"}
OF_THE_REST = "1;33"
SCREEN_LINES = 60
WIDEST_HOST = 40
WIDEST_LIST = 100
MOST_MODELS = 4
LEAST_TABLE_LINES = 3  # a gap, the title, and one row
LEAST_ALIKE = 4
FOLDED = (State.WARN, State.PEER)
NUMBER = re.compile(r"\d[\da-fx.,]*")

Row = tuple[list[Node], str]


def _some(names: list[str]) -> str:
    """As many as fit a line."""
    shown, width = 0, 0
    while shown < len(names) and (width := width + len(names[shown]) + 1) <= WIDEST_LIST:
        shown += 1
    return " ".join(names[: max(shown, 1)]) + " ..." * (max(shown, 1) < len(names))


def _rows(table: Table, is_folded: bool) -> list[Row]:
    """Warnings that differ only in their numbers become one row."""
    alike: dict[str, list[Row]] = defaultdict(list)
    for node, text in table.rows:
        alike[NUMBER.sub("", text.partition("; also gpu")[0]) if is_folded else ""].append(([node], text))
    rows: list[Row] = []
    for group in sorted(alike.values(), key=len, reverse=True):
        is_one = is_folded and len(group) >= LEAST_ALIKE
        rows += [([nodes[0] for nodes, _ in group], group[0][1])] if is_one else group
    return rows


def _row_lines(rows: list[Row], room: int) -> Iterator[str]:
    shown = rows if len(rows) <= room else rows[: room - 1]
    names = [nodes[0].host + f" and {len(nodes) - 1:,} like it" * (len(nodes) > 1) for nodes, _ in shown]
    width = min(max(map(len, names), default=0), WIDEST_HOST)
    for name, (nodes, text) in zip(names, shown):
        labels = nodes[0].label_text() if len(nodes) == 1 else ""
        yield f"  {name:{width}}  {text}{labels and f'  [{labels}]'}".rstrip()
    if rest := [node.host for nodes, _ in rows[len(shown) :] for node in nodes]:
        yield f"  {f'and {len(rest):,} more: ' if shown else ''}{_some(rest)}"


def _shares(wanted: list[int], room: int) -> list[int]:
    """Deals the lines out one at a time, so that a long list does not crowd out the others."""
    shares = [0] * len(wanted)
    while room > 0 and shares != wanted:
        for at in [at for at, share in enumerate(shares) if share < wanted[at]][:room]:
            shares[at] += 1
            room -= 1
    return shares


def lines(summary: Summary, in_colour: bool, in_full: bool, labels: list[str]) -> Iterator[str]:
    def painted(text: str, state: State | None) -> str:
        return f"\033[{COLOURS.get(state, OF_THE_REST)}m{text}\033[0m" if in_colour else text

    counts = [painted(f"{summary.counts[s]:,} {s.value}", s) for s in State if summary.counts[s]]
    versions = [f"  {model}: {text}" for model, text in summary.versions()]
    if not in_full and len(versions) > MOST_MODELS:
        versions[MOST_MODELS - 1 :] = [f"  and {len(versions) - MOST_MODELS + 1} more models"]
    yield f"{summary.size()}: {', '.join(counts) or 'nothing but drills'}"
    yield from versions
    # Four lines are kept: the first, the gap before the notes, and two notes on what did not fit.
    room = SCREEN_LINES - 4 - len(versions) - len(summary.notes)
    tables = summary.tables if in_full else summary.tables[: room // LEAST_TABLE_LINES]
    rows = [_rows(table, not in_full and table.state in FOLDED) for table in tables]
    wanted = list(map(len, rows))
    shares = wanted if in_full else _shares(wanted, room - (LEAST_TABLE_LINES - 1) * len(tables))
    for table, of_table, share in zip(tables, rows, shares):
        yield ""
        yield (
            painted(table.title, table.state) + f" ({len(table.rows):,})" + (table.note and f": {table.note}")
        )
        yield from _row_lines(of_table, share)
    notes = list(summary.notes)
    if others := summary.tables[len(tables) :]:
        names = _some([f"{table.reason or table.title} ({len(table.rows):,})" for table in others])
        notes.insert(0, f"{counted(len(others), 'more list')}: {names}")
    if shares != [len(table.rows) for table in summary.tables]:
        notes.append("--all shows every row.")
    yield from ["", *notes] if notes else []
    for label in labels:
        values = summary.by(label)
        width = min(max(map(len, values), default=0), WIDEST_HOST)
        yield from ("", painted(f"By {label}", None) + f" ({len(values):,})")
        yield from (f"  {value:{width}}  {in_words(counts)}" for value, counts in values.items())
