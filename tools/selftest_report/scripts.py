"""The summary for programs: --json and --list."""

from __future__ import annotations

import json
from collections import Counter, defaultdict

from .summary import RANKS, SCRIPT_STATES, State, Summary

FORMAT = 1


def _counts(counts: Counter[State]) -> dict[str, int]:
    return {
        name: sum(n for state, n in counts.items() if state.for_scripts == name) for name in SCRIPT_STATES
    }


def document(summary: Summary, labels: list[str]) -> str:
    findings: dict[str, list[dict[str, str]]] = defaultdict(list)
    for table in summary.tables:
        kind = table.state.name.lower() if table.state else "note"
        for node, text in table.rows:
            entry = {"kind": kind, "reason": table.reason, "title": table.title, "detail": text}
            findings[node.host].append({**entry, "remedy": table.note})
    nodes = [
        {
            "host": node.host,
            "state": summary.state(node).for_scripts,
            "time": int(node.time) or None,
            "model": node.model,
            "gpus": node.gpus_seen,
            "labels": node.labels,
            "findings": findings.get(node.host, []),
        }
        for node in summary.nodes
    ]
    return json.dumps(
        {
            "selftest_report": FORMAT,
            "exit": int(summary.stands_out),
            "counts": _counts(summary.counts),
            "by": {label: {value: _counts(n) for value, n in summary.by(label).items()} for label in labels},
            "unread": [{"file": place, "why": why} for place, why in summary.fleet.unread],
            "notes": summary.notes,
            "nodes": nodes,
        }
    )


def hosts(summary: Summary, states: list[str]) -> list[str]:
    """A name that several machines share is in the worst of their states."""
    mildest_first = sorted(summary.nodes, key=lambda node: -RANKS[summary.state(node)])
    worst = {node.host: summary.state(node).for_scripts for node in mildest_first}
    return sorted(host for host, state in worst.items() if state in states)
