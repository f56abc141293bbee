# Sourced by the other scripts: puts an up-to-date storyctl on PATH, in .venv beside the code.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${STORYCTL_VENV:-$root/.venv}

if ! cmp -s "$root/pyproject.toml" "$venv/installed-from.toml"; then
    echo "Installing storyctl into $venv. PyTorch makes this take some minutes." >&2
    "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --editable "${root}[dev]"
    cp "$root/pyproject.toml" "$venv/installed-from.toml"
fi
export PATH="$venv/bin:$PATH"
