#!/usr/bin/env bash
# Installs storyctl and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/../examples/install.sh"
cd "$root"
# One thread for each worker, or they would fight over the cores.
OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} exec python -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
