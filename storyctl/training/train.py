"""`train`: run the stages, then write the validation split's stories."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import set_seed

from storyctl.config import Config
from storyctl.errors import StoryctlError
from storyctl.files.atomic import json_text, lock_folder
from storyctl.files.outputs import check_outputs
from storyctl.files.text import parse_json, read_text
from storyctl.generation.decoder_generator import RunGenerator
from storyctl.generation.story_generator import StoryGenerator
from storyctl.models.batch import Batch
from storyctl.models.checkpoints import load_checkpoint
from storyctl.models.decoder import Decoder
from storyctl.processes import current_group, main_only
from storyctl.reporting import note
from storyctl.scoring.metric import collecting_tallies
from storyctl.storage.predictions import Predictions
from storyctl.storage.run_log import Listener, RunLog
from storyctl.storage.run_summary import settings_of
from storyctl.storage.runs import RUNS_FOLDER, Run, StageRecord
from storyctl.training.curves import plot_curves
from storyctl.training.loop import StageLoop
from storyctl.training.optimizer_step import make_accelerator
from storyctl.training.plan import TrainPlan, plan_training, refuse_other_settings
from storyctl.training.resuming import carried_over, is_finished, stages_over
from storyctl.training.rewards import check_rewards, prepare_rewards
from storyctl.training.settings import TrainOptions
from storyctl.training.stages import build_stage
from storyctl.training.trackers import require_trackers, tracking
from storyctl.training.workspace_predictions import publish_predictions

_STORIES_AT_ONCE = 64


@dataclass(frozen=True, kw_only=True)
class Training:
    """The result of `train`: the run's folder, how each stage went, and the validation stories."""

    run: Path
    was_finished: bool
    stages: list[StageRecord]
    predictions_file: Path
    predictions: Predictions


def run_training(config: Config) -> Training:
    """Begin the run that these settings describe, resume it, or find it finished."""
    options = config.options("train", TrainOptions)
    require_trackers(options.track)
    if options.run:
        _refuse_foreign_folder(options.run)
    check_outputs(inputs=(), folders=[options.run or RUNS_FOLDER])
    plan = plan_training(config)
    _refuse_foreign_folder(plan.path)
    note(f"Run: {plan.path} ({plan.setup.description}, seed {plan.options.seed}).")
    group = current_group()
    with lock_folder(plan.path):
        earlier = Run.open(plan.path) if Run.exists(plan.path) else None
        group.require_same([plan.manifest.system, plan.options.seed, bool(earlier)], "the run")
        if earlier:
            refuse_other_settings(earlier, plan)
        if earlier and is_finished(earlier, plan.manifest):
            run, was_finished = earlier, True
            text = read_text(run.predictions_file)
            with _tracking(plan, run):
                pass
        else:
            run, was_finished = Run(plan.path, plan.manifest), False
            text = json_text(_train(plan, run, earlier).document())
        predictions_file = publish_predictions(run, text) if group.is_main else Path()
        run.manifest.finished = True
        run.save_manifest()
        predictions_file = group.broadcast(predictions_file)
    return Training(
        run=run.path,
        was_finished=was_finished,
        stages=run.manifest.stages,
        predictions_file=predictions_file,
        predictions=Predictions.parse(parse_json(text, predictions_file), run.predictions_file),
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


def _tracking(plan: TrainPlan, run: Run) -> AbstractContextManager[Listener]:
    return tracking(plan.options.track, run, settings_of(run))


def _train(plan: TrainPlan, run: Run, earlier: Run | None) -> Predictions:
    over = current_group().broadcast(stages_over(earlier, plan.manifest)) if earlier else 0
    accelerator = make_accelerator(plan.options.precision)
    decoder = _starting_decoder(plan, earlier).to(accelerator.device)
    generator = RunGenerator(run, plan.setup.decoder)
    generator.use(decoder, plan.loader)
    bad = {photo for story in plan.validation for photo in story.photos if photo not in plan.loader}
    writer = StoryGenerator(generator, plan.setup.search, bad)
    for stage in plan.setup.stages.values():
        stage.kind.check(stage.options, decoder)
    with current_group().main_first():
        check_rewards(plan, run)
    if earlier is None:
        _begin(run, plan, decoder)
    else:
        run.manifest = carried_over(earlier.manifest, plan.manifest, over)
    run.save_manifest()
    size = sum(weight.numel() for weight in decoder.parameters() if weight.requires_grad)
    precision = accelerator.mixed_precision.replace("no", "fp32")
    note(f"Model: {size:,} parameters to train, on {accelerator.device.type} in {precision}.")

    stages = run.manifest.stages
    for record in stages[:over]:
        note(f"Stage {record.name} is over, after {record.steps:,} steps.")
    if over:
        load_checkpoint(run.checkpoint(stages[over - 1].name, "best"), decoder)
    with _tracking(plan, run) as listener:
        for number, record in enumerate(stages[over:], start=over):
            if record.name == "rl":
                prepare_rewards(plan, run, decoder)
            built = build_stage(record.name, plan, decoder, writer)
            with collecting_tallies():
                stages[number] = StageLoop(built, run, accelerator, plan.options, listener).run()
            accelerator.free_memory()
            run.save_manifest()
            if number + 1 < len(stages):
                # The next stage may take days, and these can be scored meanwhile.
                so_far = _validation_stories(plan, run, writer)
                main_only(so_far.write)(run.stage_predictions_file(record.name))
    if current_group().is_main:
        plot_curves(RunLog(run.log_file).events(), run.curves_file)
    return _validation_stories(plan, run, writer)


def _validation_stories(plan: TrainPlan, run: Run, writer: StoryGenerator) -> Predictions:
    note(f"Writing the validation stories ({plan.setup.search.description}).")
    split = run.manifest.data.validation_split
    generated = writer.generate(plan.validation)
    origin = {"split": split, "data": run.manifest.data.path}
    return writer.predictions(plan.validation, generated, origin, protocol=plan.protocol)


@main_only
def _begin(run: Run, plan: TrainPlan, decoder: Decoder[Any]) -> None:
    run.tokenizer_folder.mkdir(exist_ok=True)
    decoder.tokenizer.save(run.tokenizer_folder)
    if plan.store:
        plan.store.encoder.share_files(plan.store.path, run.path)


def _starting_decoder(plan: TrainPlan, earlier: Run | None) -> Decoder[Any]:
    choice = plan.setup.decoder
    sentences = [sentence for story in plan.training for sentence in story.sentences]
    if source := earlier or plan.parent:
        tokenizer = choice.tokenizer_of(source)
    else:
        tokenizer = choice.kind.fit_tokenizer(choice.options, iter(sentences))
    if earlier is None:
        tokenizer.report_losses(sentences)
    set_seed(plan.options.seed % 2**32)
    source_folder, precision = (plan.store or plan).path, plan.options.precision
    decoder = choice.build(tokenizer, plan.manifest.encoder, source_folder, precision)
    if not any(weight.requires_grad for weight in decoder.parameters()):
        raise StoryctlError(
            f"The decoder {choice.name} has no weights to train.", hint="Raise decoder.rank."
        )
    if choice.fusion:
        note(f"Fusion: {choice.fusion.name} over {' and '.join(decoder.streams)}.")
    elif plan.manifest.encoder.reads_descriptions and "visual" in decoder.streams:
        note("The descriptions' language features stand in for visual ones.")
    if plan.parent:
        weights = plan.parent.best_checkpoint()
        step = load_checkpoint(weights, decoder).step
        note(f"Warm start: the vocabulary of {plan.parent.path}, and its weights at step {step:,}.")
    else:
        decoder.fit_features(_shuffled_batches(plan, decoder))
    return decoder


def _shuffled_batches(plan: TrainPlan, decoder: Decoder[Any]) -> Iterator[Batch]:
    order = np.random.default_rng(plan.options.seed).permutation(len(plan.training))
    for start in range(0, len(order), _STORIES_AT_ONCE):
        stories = [plan.training[index] for index in order[start : start + _STORIES_AT_ONCE]]
        yield plan.loader.batch(stories, decoder.streams, torch.device("cpu"))
