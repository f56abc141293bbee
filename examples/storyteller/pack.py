"""Packs a trained run as the default storyteller that ships in the package.

    python pack.py runs/storyteller plugins/generators/storyteller_run

The result is an ordinary run with only its best weights, in bfloat16, and no path of this machine.
"""

import argparse
import json
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file

WEIGHTS = Path("checkpoints", "mle-best.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()
    source, target = arguments.run / WEIGHTS, arguments.target / WEIGHTS
    target.parent.mkdir(parents=True, exist_ok=True)
    with safe_open(source, "pt") as file:
        header = file.metadata()
    save_file(
        {name: weight.bfloat16() for name, weight in load_file(source).items()}, target, header
    )
    target.chmod(0o644)
    manifest = json.loads((arguments.run / "run.json").read_text(encoding="utf-8"))
    manifest["data"] |= {"path": Path(manifest["data"]["path"]).name, "from_run": None}
    del manifest["invocation"]
    text = json.dumps(manifest, indent=2) + "\n"
    (arguments.target / "run.json").write_text(text, encoding="utf-8")
    print(f"Packed {target.stat().st_size / 1e6:.1f} MB of weights into {arguments.target}.")


if __name__ == "__main__":
    main()
