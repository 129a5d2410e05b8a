"""Finds selftest's documents in a text, also where a log collector has wrapped them in JSON of its own."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

MARK = re.compile(r'"selftest"\s*:\s*\d')
# A document begins with the mark, after any text of a log, or at the margin if its keys were sorted.
START = re.compile(r'[{\[](?:\s*"selftest"\s*:\s*\d|(?<![^\n].))')
# A document within a JSON string, up to the end of that string.
QUOTED = re.compile(r'\{(?:\s|\\+[nrt])*\\+"selftest\\+"[^"\\\n]*(?:\\.[^"\\\n]*)*')
# What is left of a document that has lost its beginning, or was turned into another notation.
REMAINS = re.compile(
    r"""elapsed_ms\W+\d+\W+budget_ms|'selftest': 1, 'status'|selftest(?:""?|\\"|\\u0022|&#?\w+;):\s*\d"""
)
WITHHELD = re.compile(r'"MESSAGE"\s*:\s*(?:null|\[)')
OF_SELFTEST = re.compile(r'"SYSLOG_IDENTIFIER"\s*:\s*"selftest"')
JOURNAL_TIME = re.compile(r'"__REALTIME_TIMESTAMP"\s*:\s*"(\d{7,17})"')
ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:[.,]\d+)?(Z|[+-]\d\d:?\d\d)")
HOST = re.compile(r'"host"\s*:\s*"([\w.-]+)"')
MOST_WRAPPERS = 4
NEAR = 1000  # characters between a document and its time stamp


class Found(NamedTuple):
    line: int
    time: float  # the log's stamp, or else the file's
    value: object = None
    problem: str = ""  # why there is no value
    host: str = ""  # whose document it was, if that much is left of it


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """The bounds of each possible document. Cutting first keeps a broken one from hiding the next."""
    start = 0
    is_one = text.rfind('"selftest"') == 1 and text.find("\n") in (-1, len(text) - 1)  # saves a slow search
    for end in [*(() if is_one else (found.start() for found in START.finditer(text))), len(text)]:
        yield start, end
        start = end


def _stamp(text: str, start: int, end: int, otherwise: float) -> float:
    """The time that the log gives on the same line, before or after the document."""
    before = text[max(start - NEAR, 0) : start].rpartition("\n")[2]
    if found := ISO_TIME.search(f"{before} " + text[end : end + NEAR].partition("\n")[0]):
        with contextlib.suppress(ValueError):
            return datetime.strptime(" ".join(found.groups()), "%Y-%m-%d %H:%M:%S %z").timestamp()
    return otherwise


def _wrapped(text: str, line: int, time: float, depth: int) -> Iterator[Found]:
    """What a text holds that has no document in the open."""
    if "selftest" in text:
        journal = JOURNAL_TIME.search(text)
        time = int(journal[1]) / 1e6 if journal else time
        if WITHHELD.search(text) and OF_SELFTEST.search(text):
            yield Found(line, time, problem="its message is not there as text; give journalctl --all")
    rest = 0
    for quoted in QUOTED.finditer(text) if depth < MOST_WRAPPERS else ():
        yield from _remains(text[rest : quoted.start()], line, time)
        line, rest = line + text.count("\n", rest, quoted.start()), quoted.end()
        try:
            inner = json.loads(f'"{quoted[0]}"', strict=False)
        except ValueError:
            yield Found(line, time, problem="it is cut short, or is not JSON")
            continue
        for found in documents(inner, _stamp(text, *quoted.span(), time), depth + 1):
            yield found._replace(line=line)
    yield from _remains(text[rest:], line, time)


def _remains(text: str, line: int, time: float) -> Iterator[Found]:
    if found := REMAINS.search(text):
        line += text.count("\n", 0, found.start())
        yield Found(line, time, problem="it has lost its beginning, or is no longer JSON")


def documents(text: str, written: float, depth: int = 0) -> Iterator[Found]:
    line = 1
    for start, end in _pieces(text):
        piece, used = text[start:end], 0
        if MARK.search(piece):
            try:
                value, used = json.JSONDecoder().raw_decode(piece, len(piece) - len(piece.lstrip()))
            except (ValueError, RecursionError):
                host, time = HOST.search(piece), _stamp(text, start, end, written)
                yield Found(line, time, None, "it is cut short, or is not JSON", host[1] if host else "")
                used = len(piece)
            else:
                time = _stamp(text, start, start + used, written)
                yield from (Found(line, time, one) for one in (value if isinstance(value, list) else [value]))
        if len(piece) > used + 1:
            yield from _wrapped(piece[used:], line + piece.count("\n", 0, used), written, depth)
        line += piece.count("\n")
