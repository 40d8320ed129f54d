import sys

from tests.helpers import ROOT, spawn


def test_runs_killed_at_random_moments_resume_to_the_same_result():
    done = spawn("--kills", 3, "--out", "kills", command=(sys.executable, ROOT / "benchmarks" / "kill_resume.py"))
    assert "3 of 3 killed runs" in done.stdout
