"""Single-bit flips in the results of the checks, by the rig."""

import collections
import re
import subprocess


def flips(rig, check, count, **options):
    """Asserts that each is caught as exactly one wrong value, and counts them by what they struck."""
    lines = subprocess.check_output([rig, "flips", str(count), check], text=True, **options).splitlines()
    found = [re.match(r"wrong_result\t(?:multiprocessor \d+, )?([^:]+): 1 wrong ", line) for line in lines]
    assert len(lines) == count and all(found), [
        line for line, match in zip(lines, found, strict=True) if not match
    ]
    return collections.Counter(match[1] for match in found)
