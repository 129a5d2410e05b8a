"""Runs each case of the C unit tests, which are built with ASan and UBSan."""

import subprocess

import pytest
from harness import ROOT

PROGRAM = ROOT / "build/sanitized/unit"


@pytest.mark.parametrize("case", subprocess.check_output([PROGRAM], text=True).split())
def test_unit(case):
    subprocess.run([PROGRAM, case], check=True)
