#!/usr/bin/env bash
# Installs storyctl and runs the quick tests, which need no hub model, Java, browser or real data.
# Arguments go to pytest: `-m slow` runs the other tests, and `-m ""` runs all.
set -euo pipefail
source "$(dirname "$0")/../examples/install.sh"
cd "$root"
# One thread for each worker, or they would fight over the cores.
OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} exec python -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
