"""Each guard, the edit that switches it off, and the test that must notice. Run by `scripts/guards`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.project import CHECKOUT

# name | file | text | replacement | test
GUARDS = [
    tuple(field.strip() for field in row.split(" | "))
    for row in (CHECKOUT / "tests/guards.txt").read_text().replace("\n    ", " ").splitlines()
    if row and not row.startswith("#")
]


def status_without(file, text, replacement, test):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        copy = Path(scratch, "copy")
        shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*"))
        path = copy / "gatekeeper" / file
        path.write_text(path.read_text().replace(text, replacement))
        areas = [
            str(p.relative_to(copy)) for p in copy.glob("tests/**/*.py") if f"def {test}(" in p.read_text()
        ]
        pytest = [sys.executable, "-m", "pytest", "-qx", "--tb=line", *(f"{area}::{test}" for area in areas)]
        return subprocess.run(pytest, cwd=copy, capture_output=True, text=True)


def main(word=""):
    unnoticed = 0
    for name, *edit in GUARDS:
        if word in name:
            done = status_without(*edit)
            failure = next((row for row in done.stdout.splitlines() if row.startswith(("E ", "/"))), "")
            print(
                f"{'noticed' if done.returncode == 1 else 'UNNOTICED':<10}{name:<34}{failure[-110:]}",
                flush=True,
            )
            unnoticed += done.returncode != 1
    return unnoticed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
