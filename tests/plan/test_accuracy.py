"""The built-in efficiencies, against H100 cells that they were not fitted to."""

import subprocess
import sys
from pathlib import Path


def test_held_out_cells_meet_the_targets_for_time_and_memory(build_dir):
    script = Path(__file__).parents[2] / "benchmarks" / "plan_accuracy.py"
    process = subprocess.run(
        [sys.executable, script, build_dir / "millrace"], capture_output=True, text=True, check=False
    )
    assert process.returncode == 0 and "24 held-out cells" in process.stdout, process.stdout + process.stderr
