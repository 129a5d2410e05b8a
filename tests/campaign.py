"""Single-bit flips in the results of the checks, and the errors of real products, by the rig."""

import collections
import re
import struct
import subprocess

Margins = collections.namedtuple("Margins", "shares wrong strays")


def flips(rig, check, count, **options):
    """Asserts that each is caught as exactly one wrong value, and counts them by what they struck."""
    lines = subprocess.check_output([rig, "flips", str(count), check], text=True, **options).splitlines()
    found = [re.match(r"wrong_result\t(?:multiprocessor \d+, )?([^:]+): 1 wrong ", line) for line in lines]
    assert len(lines) == count and all(found), [
        line for line, match in zip(lines, found, strict=True) if not match
    ]
    return collections.Counter(match[1] for match in found)


def own_flips(rig, count, **options):
    """Asserts that each flip in a product of our own is caught, and counts them by kernel and type."""
    struck = collections.Counter()
    for what, number in flips(rig, "own", count, **options).items():
        struck[what.replace("real-valued ", "")] += number
    return struck


def real_flips(rig, count, **options):
    """Asserts that each is caught. Counts them by type, and again those seen to be in the lowest bit."""
    lines = subprocess.check_output([rig, "flips", str(count), "real"], text=True, **options).splitlines()
    missed = [line for line in lines if not line.startswith("wrong_result\treal-valued ")]
    assert len(lines) == count and not missed, missed
    struck, lowest = collections.Counter(), collections.Counter()
    for line in lines:
        kind = line.split()[2]
        struck[kind] += 1
        if values := re.search(r": 1 wrong element;.* expected (\S+), actual (\S+);", line):
            packed = [struct.pack("<d" if kind == "fp64" else "<f", float(text)) for text in values.groups()]
            if int.from_bytes(packed[0], "little") ^ int.from_bytes(packed[1], "little") == 1:
                lowest[kind] += 1
    return struck, lowest


def margins(lines):
    """What `rig margins` has printed, by type."""
    assert all(len(line.split()) == 6 for line in lines), lines
    return {
        kind: Margins([float(share) for share in shares], int(wrong), int(strays))
        for kind, *shares, wrong, strays in map(str.split, lines)
    }
