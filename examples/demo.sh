#!/usr/bin/env bash
# Installs storyctl, then goes from photos to a scored story in examples/workspace.
set -euo pipefail
source "$(dirname "$0")/install.sh"
cd "$root/examples/workspace"

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show storyctl extract
show storyctl train --reward reco
show storyctl score preds.json
show storyctl sample data/photos/coffee.jpg data/photos/cat.jpg data/photos/galaxies.jpg

printf '\nTo go on: source %q && cd %q\n' "$venv/bin/activate" "$PWD"
