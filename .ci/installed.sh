#!/usr/bin/env bash
# Installs storyctl away from the checkout, from a built wheel and from a git URL. Each copy runs
# the main job and the default storyteller, and trains the example plugin. Dependencies are
# borrowed from the Python on PATH.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# What the checkout holds now, committed or not.
mkdir source
git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -cT - | tar -x -C source
git -C source init --quiet
git -C source add --all
git -C source -c user.name=ci -c user.email=ci@example.invalid commit --quiet --message source
python -m pip wheel --quiet --no-deps --wheel-dir wheels ./source
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
borrowed=$(python -c 'import sys; print(*sys.path, sep="\n")' | grep -e '-packages$')

check() (
    python -m venv --without-pip "$1"
    python -m pip --python "$1/bin/python" install --quiet --no-deps "$2" ./source/examples/plugin
    # A path in a .pth file brings its packages, but not its editable installs.
    echo "$borrowed" > "$("$1/bin/python" -c "$packages")/borrowed.pth"
    export PATH="$PWD/$1/bin:$PATH"
    cp -r source/examples/workspace "$1-workspace"
    cd "$1-workspace"
    python -c 'import storyctl_plugins as p, sys; assert p.__file__.startswith(sys.prefix)'

    storyctl extract
    storyctl train --decoder manager-worker --reward reco --steps 2
    storyctl score preds.json
    storyctl sample data/photos/cat.jpg data/photos/coffee.jpg --html story.html
    storyctl sample data/photos/cat.jpg data/photos/coffee.jpg --model default

    rm storyctl.toml
    python -m pytest --quiet -p no:cacheprovider -c /dev/null ../source/examples/plugin
    storyctl extract --encoder palette
    storyctl train --decoder gru --fusion dot --reward variety --steps 3
    echo "The copy from $1 works."
)

check wheel wheels/storyctl-*.whl
check git "git+file://$scratch/source"
