#!/usr/bin/env bash
# Runs all the tests on the oldest release of each dependency that pyproject.toml allows.
# PYTHON names the interpreter. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${STORYCTL_VENV:-$(mktemp -d)}
"${PYTHON:-python3}" -m venv "$venv"
sed -nE 's/.*"([a-z0-9-]+)>=([0-9a-z.]+)".*/\1==\2/p' pyproject.toml > "$venv/floors.txt"
"$venv/bin/python" -m pip install --quiet --constraint "$venv/floors.txt" --editable ".[dev]"
cp pyproject.toml "$venv/installed-from.toml"
STORYCTL_VENV=$venv bash tests/run.sh -m "" "$@"
