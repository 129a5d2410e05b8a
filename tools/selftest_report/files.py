"""Reads the files that were collected from a fleet, and names those that it cannot read."""

from __future__ import annotations

import importlib
import io
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from .history import nodes_from
from .logs import documents
from .nodes import Malformed, Node, printable
from .results import nodes_of, unread_node

MOST_MIB = 64  # node 0's report of 1024 nodes with 8 GPUs takes a fifth of this
# By their first bytes. Python has zstd from 3.14 on, and may be built without any of these.
UNPACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", b"\x28\xb5\x2f\xfd": "compression.zstd"}
REFUSED = {
    b"PK\x03\x04": "it is a zip file; unpack it first",
    b"\x04\x22\x4d\x18": "it is compressed with lz4; unpack it first",
    b"LPKSHHRH": "it is a binary journal; read it with journalctl --file",
}
OWN_OUTPUT = ("<!doctype html><html", '{"selftest_report"')
# What logrotate adds to a name: a count of rotations or a date, and the compressor's ending.
ROTATED = re.compile(r"(?:\.(\d{1,3})|-(\d{8,10}))(?:\.(?:gz|bz2|xz|zst))?$")


@dataclass
class Fleet:
    nodes: list[Node] = field(default_factory=list)
    read: int = 0  # results
    superseded: int = 0
    outdated: int = 0
    unread: list[tuple[str, str]] = field(default_factory=list)  # each place, and why
    foreign: int = 0

    def skip(self, place: str, why: object, is_foreign: bool = False) -> None:
        print(printable(f"selftest-report: skipped {place}: {why}"), file=sys.stderr)
        self.foreign += is_foreign
        if not is_foreign:
            self.unread.append((printable(place), printable(str(why))))


def _files(paths: list[str], fleet: Fleet) -> Iterator[str]:
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        for folder, folders, names in os.walk(path, onerror=lambda e: fleet.skip(e.filename, e.strerror)):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for file in (os.path.join(folder, name) for name in sorted(names) if not name.startswith(".")):
                if os.path.isfile(file):
                    yield file
                else:
                    fleet.skip(file, "it is not a plain file")


def _rotations(files: list[str]) -> list[list[str]]:
    """Each log's files, from the newest back. Without the log itself, the digits may be a host's."""
    present = set(files)
    logs: dict[str, list[tuple[bool, int, str]]] = {}
    for file in files:
        found = ROTATED.search(file)
        if found and file[: found.start()] in present:
            age = int(found[1] or 0) - int(found[2] or 0)
            logs.setdefault(file[: found.start()], []).append((True, age, file))
        else:
            logs.setdefault(file, []).append((False, 0, file))
    return [[file for *_, file in sorted(ages)] for ages in logs.values()]


def _unpacked(data: bytes) -> bytes:
    for magic, module in UNPACKERS.items():
        if data.startswith(magic):
            try:
                with importlib.import_module(module).open(io.BytesIO(data)) as file:
                    return bytes(file.read((MOST_MIB << 20) + 1))
            except ImportError:
                raise Malformed(f"this Python lacks {module}; unpack it first") from None
            except Exception as error:  # each module has errors of its own
                raise Malformed(f"it cannot be unpacked: {error}") from None
    for magic, why in REFUSED.items():
        if data.startswith(magic):
            raise Malformed(why)
    return data


def load(path: str) -> tuple[str, os.stat_result]:
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        status = os.fstat(file.fileno())
        data = b"" if status.st_size > MOST_MIB << 20 else file.read(status.st_size or (MOST_MIB << 20) + 1)
    data = _unpacked(data)
    if max(status.st_size, len(data)) > MOST_MIB << 20:
        raise Malformed(f"it is larger than {MOST_MIB} MiB; give only selftest's lines of it")
    data = data.lstrip(b"\0")  # as logrotate's copytruncate leaves them
    return data.decode(json.detect_encoding(data), "replace"), status


def _ending(path: str) -> str:
    """Such as ".json". Digits are dropped, since the file may be named after an address."""
    return os.path.splitext(path)[1].rstrip("0123456789")


class _Reader:
    def __init__(self, since: float, own_files: list[os.stat_result]) -> None:
        self.fleet, self.since, self.own_files = Fleet(), since, own_files
        self.results: list[Node] = []
        self.endings = {".json", ".log", ".gz"}  # of the files that reports are kept in
        self.silent: list[tuple[str, bool]] = []  # the logs without a document, and whether they are empty

    def read_text(self, path: str, text: str, written: float) -> bool:
        """Returns whether anything of selftest's was in it."""
        found = None
        for found in documents(text, written):
            try:
                if found.problem:
                    raise Malformed(found.problem)
                nodes = nodes_of(found.value, found.time)
            except Malformed as error:
                if found.time >= self.since:
                    self.fleet.skip(f"{path}:{found.line}", error)
                    host = found.value.get("host") if isinstance(found.value, dict) else found.host
                    if host and isinstance(host, str):
                        self.results.append(unread_node(host, found.time, f"{path}:{found.line}"))
                continue
            if nodes[0].time < self.since:
                self.fleet.outdated += 1
            else:
                self.fleet.read += 1
                self.results += nodes
        return found is not None

    def read_log(self, files: list[str]) -> None:
        """Copying gives files new times, so a rotated file is taken for no newer than those after it."""
        start, written, silent = len(self.results), float("inf"), []
        for path in files:
            try:
                text, status = load(path)
            except (OSError, Malformed) as error:
                self.fleet.skip(path, error.strerror if isinstance(error, OSError) else error)
                continue
            if text.startswith(OWN_OUTPUT) or any(os.path.samestat(status, own) for own in self.own_files):
                continue
            written = min(written, status.st_mtime)
            later, self.results[start:] = self.results[start:], []
            if self.read_text(path, text, written):
                self.endings.add(_ending(path))
            elif written >= self.since:
                silent.append(not text.strip())
            self.results += later
        if len(silent) == len(files):
            self.silent.append((files[0], all(silent)))

    def judge_silence(self) -> None:
        """A file that is empty, or is named like the reports, should have held one."""
        for path, is_empty in self.silent:
            is_due = is_empty or path == "-" or _ending(path) in self.endings
            self.fleet.skip(path, "it holds no line or report of selftest", is_foreign=not is_due)


def read_fleet(paths: list[str], since: float, host_lists: list[str]) -> Fleet:
    """The lists of hosts and our own output may lie among the reports."""
    own_files = [os.stat(path) for path in host_lists if path != "-"] + [os.fstat(1), os.fstat(2)]
    reader = _Reader(since, [own for own in own_files if stat.S_ISREG(own.st_mode)])
    fleet = reader.fleet
    for files in _rotations(list(_files(paths, fleet))):
        reader.read_log(files)
    reader.judge_silence()
    fleet.nodes = nodes_from(reader.results)
    fleet.superseded = max(fleet.read - sum(not node.hearsay for node in fleet.nodes), 0)
    return fleet
