"""The demo, run as a user runs it."""

import re
import subprocess
import sys

from tests.support.sample_data import REPOSITORY_ROOT


def test_demo_reduces_the_loss_and_reports_a_rate():
    command = [sys.executable, "-m", "examples.demo"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", result.stdout)]
    assert losses[-1] < losses[0] / 2
    assert re.search(r"service: [\d,]+ tiles per second", result.stdout)
