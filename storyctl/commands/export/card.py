"""The model card of an export, in the form that the Hugging Face hub shows."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from storyctl.storage.runs import Run, StageRecord

if TYPE_CHECKING:
    from storyctl.models.decoder import Exported

_CARD = """\
---
{metadata}
---

# {name}

This folder holds {kind}. It was trained with storyctl {version}, as the decoder `{decoder}`, to
write about photos.

## Use

```sh
storyctl sample PHOTO_OR_FOLDER... --run PATH_OF_THIS_FOLDER
```
{usage}
## Training

The data was `{data}`, and the seed {seed}. `run.json` has every setting.

| Stage | Objective | Steps | Kept step | Validation |
|---|---|--:|--:|---|
{stages}

## Limits

The figures above are from the validation split, and are no test scores. The model writes what its
training text makes likely, so it can state things that a photo does not show. The terms of the
training data and of any base model apply to it.
"""
_USAGE = """
It also loads without storyctl, with this folder as `path`. storyctl's search adds rules against
repeats and broken sentences, so its text can differ.

```python
{}
```
"""


def model_card(run: Run, name: str, exported: "Exported | None") -> str:
    manifest = run.manifest
    metadata = {
        "tags": ["storyctl", "visual-storytelling"],
        **(exported.metadata if exported else {}),
    }
    return _CARD.format(
        # JSON's values are YAML's too, so a model's name stays text.
        metadata="\n".join(f"{key}: {json.dumps(value)}" for key, value in metadata.items()),
        name=name,
        kind=exported.kind if exported else "a run's best weights",
        version=manifest.storyctl,
        decoder=manifest.decoder,
        usage=_USAGE.format(exported.usage.strip()) if exported else "",
        data=Path(manifest.data.path).name,
        seed=manifest.seed,
        stages="\n".join(
            _row(run, stage) for stage in manifest.stages if stage.best_step is not None
        ),
    )


def _row(run: Run, stage: StageRecord) -> str:
    settings = run.manifest.settings
    objective = settings.get(stage.name, {}).get("objective") or "the default"
    if stage.name == "rl" and (rewards := ", ".join(run.manifest.rewards)):
        objective += f", with {rewards}"
    value = "" if stage.best_value is None else f"{stage.measure} {stage.best_value:.4g}"
    return f"| {stage.name} | {objective} | {stage.steps:,} | {stage.best_step:,} | {value} |"
