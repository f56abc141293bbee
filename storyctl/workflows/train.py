"""`train`: run the stages, then write the validation split's stories."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate.utils import set_seed

from storyctl.config import Config
from storyctl.errors import StoryctlError
from storyctl.files.atomic import json_text, sole_writer
from storyctl.files.text import read_text
from storyctl.nn.decoder import Decoder
from storyctl.reporting import note, quietly
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import Run, StageRecord
from storyctl.training.checkpoints import load_checkpoint
from storyctl.training.loop import Stage, StageLoop
from storyctl.training.objective import MaximumLikelihood
from storyctl.training.stepper import make_accelerator
from storyctl.workflows.narration import Narrator
from storyctl.workflows.train_plan import TrainPlan, plan_training, refuse_other_settings
from storyctl.workflows.workspace_predictions import publish_predictions


@dataclass(frozen=True, kw_only=True)
class Training:
    run: Path
    was_finished: bool
    stages: list[StageRecord]
    predictions_file: Path
    predictions: Predictions


def train(config: Config) -> Training:
    """Begin the run that these settings describe, resume it, or find it finished."""
    plan = plan_training(config)
    _refuse_foreign_folder(plan.path)
    note(f"Run: {plan.path} (decoder {plan.decoder.name}, seed {plan.options.seed}).")
    with sole_writer(plan.path):
        earlier = Run.open(plan.path) if Run.exists(plan.path) else None
        if earlier:
            refuse_other_settings(earlier, plan.manifest)
        if earlier and _is_finished(earlier, plan):
            run, was_finished = earlier, True
            text = read_text(run.predictions_file)
        else:
            run, was_finished = Run(plan.path, plan.manifest), False
            text = json_text(_train(plan, run, earlier).document())
        predictions_file = publish_predictions(run, text)
        run.manifest.finished = True
        run.save_manifest()
    return Training(
        run=run.path,
        was_finished=was_finished,
        stages=run.manifest.stages,
        predictions_file=predictions_file,
        predictions=Predictions.read(run.predictions_file),
    )


def _refuse_foreign_folder(path: Path) -> None:
    if not path.exists() or Run.exists(path):
        return
    # A run that was killed as it began has only these.
    ours = ("tokenizer", "encoder")
    if not path.is_dir() or any(f.name[0] != "." and f.name not in ours for f in path.iterdir()):
        raise StoryctlError(
            f"{path} is already there, and it is not a run.", hint="Name a new folder with --run."
        )


def _is_finished(run: Run, plan: TrainPlan) -> bool:
    """Other limits may let a run go on, and another search writes other stories."""
    old, new = run.manifest, plan.manifest
    is_same = (old.limits, old.search) == (new.limits, new.search)
    return old.finished and is_same and run.predictions_file.is_file()


def _train(plan: TrainPlan, run: Run, earlier: Run | None) -> Predictions:
    accelerator = make_accelerator(plan.options.precision)
    decoder = _starting_decoder(plan, earlier)
    if earlier is None:
        run.tokenizer_folder.mkdir(exist_ok=True)
        decoder.tokenizer.save(run.tokenizer_folder)
        plan.store.encoder.share_files(plan.store.path, run.path)
    run.save_manifest()
    size = sum(weight.numel() for weight in decoder.parameters())
    precision = accelerator.mixed_precision.replace("no", "fp32")
    note(f"Model: {size:,} parameters, on {accelerator.device.type} in {precision}.")

    narrator = Narrator(run=run, decoder=decoder, feed=plan.feed, options=plan.search)
    stage = Stage(
        name="mle",
        objective=MaximumLikelihood(decoder),
        options=plan.mle,
        training=plan.training,
        validation=plan.measurable,
        metric=_validation_metric(plan.mle.select, narrator, plan),
    )
    run.manifest.stages = [StageLoop(stage, run, plan.feed, accelerator, plan.options).run()]
    note(f"Writing the validation stories ({plan.search.description}).")
    split = run.manifest.data.validation_split
    return narrator.predictions(plan.validation, split=split, protocol=plan.protocol)


def _starting_decoder(plan: TrainPlan, earlier: Run | None) -> Decoder[Any]:
    choice = plan.decoder
    if source := earlier or plan.parent:
        tokenizer = choice.tokenizer_of(source)
    else:
        sentences = (sentence for story in plan.training for sentence in story.sentences)
        tokenizer = choice.kind.fit_tokenizer(choice.options, sentences)
    set_seed(plan.options.seed % 2**32)
    decoder = choice.build(tokenizer, plan.store.encoder)
    if plan.parent:
        weights = plan.parent.best_checkpoint()
        step = load_checkpoint(weights, decoder).step
        note(f"Warm start: the vocabulary of {plan.parent.path}, and its weights at step {step:,}.")
    return decoder


def _validation_metric(
    name: str, narrator: Narrator, plan: TrainPlan
) -> Callable[[], float] | None:
    if name == "loss":
        return None
    from storyctl.workflows.score import score

    def measure() -> float:
        stories = narrator.write(plan.validation).stories
        with quietly():
            result = score(
                stories, references=plan.validation, protocol=plan.protocol, metrics=[name]
            )
        if (value := result.scores.get(name)) is None:
            raise StoryctlError(
                f"{name} is undefined on the validation stories.",
                hint="Select by another metric, or validate on more stories.",
            )
        return value

    return measure
