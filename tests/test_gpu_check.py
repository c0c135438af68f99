import sys
from pathlib import Path

import pytest

from benchmarks import gpu_check
from tests.harness import ROOT


def test_without_a_gpu_it_fails_unless_it_is_a_rehearsal():
    with pytest.raises(SystemExit, match=r"torch sees no GPU.*device=cpu` is a rehearsal"):
        gpu_check.main([])
    assert sum(gpu_check.LIMITS.values()) < 8 * 60


@pytest.mark.slow
def test_a_short_rehearsal_passes(start):
    given = f"ARGS=--short --out {Path('check').resolve()}"
    process = start(
        "make", "-C", ROOT, "gpu-check", "device=cpu", f"PYTHON={sys.executable}", given
    )
    assert process.popen.wait(600) == 0, process.output
    report = Path("check/report.md").read_text()
    assert all(f"## {part}: pass" in report for part in gpu_check.LIMITS)
    assert "- torch: " in report and "tensors are equal" in report and "textbook loop" in report


def test_a_part_that_fails_or_hangs_does_not_stop_the_others(monkeypatch):
    def written_so_far(parts):
        return str(Path("check/report.md").read_text().count("FAIL"))

    monkeypatch.setitem(gpu_check.LIMITS, "single", 0.01)
    monkeypatch.setattr(gpu_check.Parts, "tests", lambda parts: parts._run("no_such_module"))
    monkeypatch.setattr(gpu_check.Parts, "verify", written_so_far)
    assert (
        gpu_check.main(["device=cpu", "--out", "check", "--only", "single", "tests", "verify"]) == 1
    )
    report = Path("check/report.md").read_text()
    assert "ran out of time" in report and "ended with status 1" in report
    assert (
        "s)\n\n2\n" in report.partition("## verify: pass")[2] and "Failed: single, tests." in report
    )
