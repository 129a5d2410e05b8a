"""The command line."""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import re
import signal
import sys
import time
from collections.abc import Iterable

from . import page, saving, scripts, terminal
from .files import load, read_fleet
from .hosts import read_hosts
from .nodes import Malformed, printable
from .summary import SCRIPT_STATES, Summary

EPILOG = """examples:
  selftest-report --hosts hostfile --html fleet.html reports/
  selftest-report --list failed,lagging --since 12h reports/
  selftest-report --baseline last-week/ today/
  srun --ntasks-per-node=1 selftest --quiet --brief | selftest-report -

The exit code is 0; or 1 if a node failed, is missing or stands out, or a
result cannot be read; or 2 on bad usage or if nothing could be read."""
UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
AMOUNT = r"(\d+(?:\.\d+)?) *(min|[smhdw]|$) *"


def _duration(text: str) -> float:
    typed = text.strip().lower()
    is_duration = re.fullmatch(r"[\d.]+|.*[a-z]", typed) and not re.sub(AMOUNT, "", typed)
    seconds = sum(float(amount) * UNIT_SECONDS[unit] for amount, unit in re.findall(AMOUNT, typed))
    if not is_duration or seconds <= 0:
        raise argparse.ArgumentTypeError(printable(f"'{text}' is not a duration such as 90m, 12h or 7d"))
    return seconds


def _states(text: str) -> list[str]:
    states = text.lower().replace(",", " ").split()
    if not states or not set(states) <= set(SCRIPT_STATES):
        raise argparse.ArgumentTypeError(printable(f"'{text}' is not among {', '.join(SCRIPT_STATES)}"))
    return states


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="selftest-report",
        description="Lists the nodes that failed selftest, the GPUs that lag their model,\n"
        "and odd drivers and firmware.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, add_form = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a report, a log with lines, a folder of them, or - for stdin",
    )
    add("--hosts", metavar="FILE", action="append", default=[], help="the hosts that should have reported")
    add("--since", metavar="DURATION", type=_duration, help="leave out older results, such as 12h or 7d")
    add("--baseline", metavar="PATH", action="append", default=[], help="earlier reports, to compare by UUID")
    add("--by", metavar="LABEL", action="append", default=[], help="also count for each value of this label")
    add("--html", metavar="FILE", help="also write a page that needs no network")
    add_form("--all", action="store_true", help="print every row, and not only one screen")
    add_form("--json", action="store_true", help="print one JSON document, with the state of each node")
    add_form(
        "--list",
        metavar="STATE[,STATE]",
        type=_states,
        action="extend",
        help=f"print only the names of the hosts that are {', '.join(SCRIPT_STATES)}",
    )
    return parser


def _is_other_than_a_page(path: str) -> bool:
    """`--html *.json` would otherwise write over the first report."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return not page.DOCTYPE.encode().startswith(file.read(len(page.DOCTYPE)).lower())


def _expected(paths: list[str]) -> list[str]:
    hosts = []
    for path in paths:
        try:
            hosts += read_hosts(load(path)[0])
        except Malformed as error:
            raise Malformed(f"--hosts {path}: {error}") from None
    return list(dict.fromkeys(hosts))


def _summary(options: argparse.Namespace) -> Summary:
    expected = _expected(options.hosts)
    since = time.time() - (options.since or float("inf"))
    fleet = read_fleet(options.paths, since, options.hosts)
    baseline = read_fleet(options.baseline, float("-inf"), options.hosts) if options.baseline else None
    if not expected and not fleet.read:
        raise Malformed(
            "every result is older than --since" if fleet.outdated else "no line or report could be read"
        )
    if baseline is not None and not any(node.gpus for node in baseline.nodes):
        raise Malformed("--baseline needs reports, since only they list each GPU's UUID")
    labels = sorted({label for node in fleet.nodes for label in node.labels})
    for label in options.by:
        if label not in labels and fleet.nodes:
            known = f"they have {', '.join(labels)}" if labels else "only reports hold what --label gave"
            raise Malformed(f"--by: no result has the label {label}; {known}")
    return Summary(fleet, baseline, expected)


def _lines(summary: Summary, options: argparse.Namespace) -> Iterable[str]:
    if options.json:
        return [scripts.document(summary, options.by)]
    if options.list:
        return scripts.hosts(summary, options.list)
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return terminal.lines(summary, in_colour, options.all, options.by)


def _run(parser: argparse.ArgumentParser) -> int:
    options = parser.parse_intermixed_args()
    paths = [*options.paths, *options.baseline, *options.hosts]
    if paths.count("-") > 1:
        parser.error("standard input can be read only once")
    for path in set(paths) - {"-"}:
        os.stat(path)
    if options.html is not None and _is_other_than_a_page(options.html):
        parser.error(f"--html would overwrite {printable(options.html)}, which is not a page")
    is_page_printed = options.html is not None and saving.is_stdout(options.html)
    if is_page_printed and (options.json or options.list):
        parser.error("--html names standard output, which --json and --list need for themselves")
    summary = _summary(options)
    if options.html is not None and not is_page_printed:
        saving.save(options.html, page.render(summary))
    lines = [page.render(summary)] if is_page_printed else _lines(summary, options)
    encoding = "utf-8" if is_page_printed else None
    # A reader such as head may leave early, and the exit code is still the fleet's.
    with (
        contextlib.suppress(BrokenPipeError),
        open(sys.stdout.fileno(), "w", encoding=encoding, errors="backslashreplace", closefd=False) as out,
    ):
        out.writelines(f"{line}\n" for line in lines)
    return int(summary.stands_out)


def main() -> int:
    gc.disable()  # nothing here forms a cycle, and its passes would grow with the fleet
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(
                ending, lambda number, _: sys.exit(128 + number)
            )  # which removes a draft of the page
    try:
        return _run(_parser())
    except (OSError, Malformed) as error:
        why = f"{error.filename or 'output'}: {error.strerror}" if isinstance(error, OSError) else error
        print(printable(f"selftest-report: {why}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
