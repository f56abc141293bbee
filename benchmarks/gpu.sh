#!/usr/bin/env bash
# Runs the GPU tests and benchmarks on random weights, from a bare checkout and with no network.
# The Python on PATH needs storyctl's dependencies and pytest, and is left as it is.
# With STORYCTL_DEVICE=cpu it only rehearses, and the GPU tests skip.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HF_HUB_OFFLINE=1 STORYCTL_CACHE=$scratch/cache STORYCTL_DEVICE=${STORYCTL_DEVICE:-cuda}
export PYTHONPATH=$scratch/site:$root/examples/plugin${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

# Plugins are found through a package's metadata, so a copy is installed out of the way.
mkdir "$scratch/source"
(cd "$root" && cp -r pyproject.toml README.md LICENSE storyctl plugins "$scratch/source")
python3 -m pip install --quiet --no-index --no-deps --no-build-isolation \
    --target "$scratch/site" "$scratch/source" || exit
cd "$root" || exit
python3 -c 'from storyctl.api import best_device; print("Device:", best_device())' || exit

# The limits add up to under ten minutes, and a failure does not keep later parts from running.
failed=0
part() {
    echo "== ${*:2}"
    timeout "$1" python3 "${@:2}" || failed=1
}
part 270 -m pytest --quiet -p no:cacheprovider -m "" -k "cuda or gpu" \
    tests/models tests/search tests/training tests/plugins/objectives tests/plugins/encoders/test_resnets.py
part 50 benchmarks/device_operations.py
part 140 benchmarks/storyteller.py --repeats 2
part 90 benchmarks/extraction.py
exit $failed
