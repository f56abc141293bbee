#!/usr/bin/env bash
# Installs storyctl and runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/../examples/install.sh"
cd "$root"
exec python -m pytest "$@"
