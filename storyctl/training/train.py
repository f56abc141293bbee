"""`train`: run the stages, then write the validation split's stories."""

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import set_seed

from storyctl import registry
from storyctl.config import Config
from storyctl.data.run_splits import HELD_OUT_SPLIT, Seen, seen_by
from storyctl.errors import StoryctlError
from storyctl.features.standardiser import Standardiser
from storyctl.files.atomic import check_outputs, json_text, lock_folder, write_text
from storyctl.files.stamps import Stamp, stamp_of
from storyctl.files.text import parse_json, read_text
from storyctl.generation.decoder import RunGenerator
from storyctl.generation.writing import WrittenStories, write_stories
from storyctl.models.batch import Batch
from storyctl.models.checkpoints import load_checkpoint
from storyctl.models.decoder import Decoder
from storyctl.models.learned_reward import LearnedReward
from storyctl.output.plots import plot_curves
from storyctl.processes import current_group, main_only
from storyctl.records import Photo, Story
from storyctl.reporting import collecting_tallies, note, warn
from storyctl.rewards import RewardContext
from storyctl.search.settings import SearchOptions
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import (
    PREDICTIONS_FILE,
    RUNS_FOLDER,
    Listener,
    Run,
    RunLog,
    StageRecord,
    run_behind,
)
from storyctl.training.loop import Stage, StageLoop, make_accelerator
from storyctl.training.objective import Objective, ObjectiveContext
from storyctl.training.plan import TrainPlan
from storyctl.training.resume import (
    carried_over,
    finished_stages,
    is_finished,
    plan_for,
    refuse_other_settings,
    run_for,
)
from storyctl.training.settings import TrainOptions
from storyctl.training.validation import at_most, shuffled_gap, validator
from storyctl.workspace import resolve

_STORIES_AT_ONCE = 64
_STORIES_FOR_ENTROPY = 128
_STORIES_FOR_STATISTICS = 4096
_STORIES_FOR_RANDOM_WEIGHTS = 128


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
    if options.track:
        from storyctl.training.trackers import require_trackers

        require_trackers(options.track)
    if options.run:
        _refuse_foreign_folder(options.run)
    check_outputs(inputs=(), folders=[options.run or resolve(RUNS_FOLDER)])
    plan = plan_for(config)
    run, group = run_for(plan), current_group()
    _refuse_foreign_folder(run.path)
    note(f"Run: {run.path} ({plan.description}, seed {options.seed}).")
    with lock_folder(run.path):
        earlier = Run.open(run.path) if Run.exists(run.path) else None
        group.require_same([run.manifest.system, options.seed, bool(earlier)], "the run")
        if earlier:
            refuse_other_settings(earlier, plan)
        if earlier and is_finished(earlier, run.manifest):
            run, text = earlier, read_text(earlier.predictions_file)
            if not run.seen_file.exists():
                _record_seen(plan, run)
            with _tracking(plan, run):
                pass
        else:
            text = json_text(train(plan, run, earlier).document())
        predictions_file = _publish(run, text) if group.is_main else Path()
        run.manifest.finished = True
        run.save_manifest()
        predictions_file = group.broadcast(predictions_file)
    return Training(
        run=run.path,
        was_finished=run is earlier,
        stages=run.manifest.stages,
        predictions_file=predictions_file,
        predictions=Predictions.parse(parse_json(text, predictions_file), run.predictions_file),
    )


def train(plan: TrainPlan, run: Run, earlier: Run | None) -> Predictions:
    """Run the stages that `earlier` has not finished, and write the validation stories."""
    finished = current_group().broadcast(finished_stages(earlier, run.manifest)) if earlier else 0
    accelerator = make_accelerator(plan.options.precision)
    decoder = _starting_decoder(plan, run, earlier).to(accelerator.device)
    generator = RunGenerator(run, plan.decoder)
    generator.use(decoder, plan.loader)
    _check_before_any_stage(plan, run, decoder)
    if earlier is None:
        _begin(run, plan, decoder)
    else:
        run.manifest = carried_over(earlier.manifest, run.manifest, finished)
    run.save_manifest()
    # Processes must agree on this, and the main one is about to write the file.
    is_recorded = current_group().broadcast(run.seen_file.exists())
    tested = _without_learnt(
        plan, seen_by(run, plan.dataset) if is_recorded else _record_seen(plan, run)
    )
    size = sum(weight.numel() for weight in decoder.parameters() if weight.requires_grad)
    precision = accelerator.mixed_precision.replace("no", "fp32")
    note(f"Model: {size:,} parameters to train, on {accelerator.device.type} in {precision}.")

    records = run.manifest.stages
    for record in records[:finished]:
        note(f"Stage {record.name} is over, after {record.steps:,} steps.")
    if finished:
        load_checkpoint(run.checkpoint(records[finished - 1].name, "best"), decoder)
    with _tracking(plan, run) as listener:
        for number, record in enumerate(records[finished:], start=finished):
            if record.name == "rl":
                _prepare_rewards(plan, run, decoder)
            stage, objective = _build_stage(record.name, plan, decoder)
            # An objective may learn from other stories, as DPO does from pairs about validation.
            if more := [s for s in stage.training if s.split != plan.manifest.data.train_split]:
                current_group().wait()
                (seen := seen_by(run, plan.dataset).after(plan.dataset, more)).save(run)
                tested = _without_learnt(plan, seen)
                note("Validation leaves out the albums that this stage learns from.")
            write = partial(_write, tested, generator)
            stage = replace(stage, validate=validator(tested, objective, write))
            with collecting_tallies():
                records[number] = StageLoop(stage, run, accelerator, plan.options, listener).run()
            if records[number].steps:
                with accelerator.autocast():
                    records[number].shuffled_gap = shuffled_gap(tested, stage, objective)
            accelerator.free_memory()
            run.save_manifest()
            if number + 1 < len(records):
                # The next stage may take days, and these can be scored meanwhile.
                so_far = _validation_stories(tested, generator)
                main_only(so_far.write)(run.stage_predictions_file(record.name))
    if current_group().is_main:
        plot_curves({run.path.name: [RunLog(run.log_file).events()]}, run.curves_file)
    return _validation_stories(tested, generator)


def _build_stage(name: str, plan: TrainPlan, decoder: Decoder[Any]) -> tuple[Stage, Objective]:
    """The stage `mle`, or `rl` once the rewards are prepared, as yet without its validation."""
    choice, first = plan.stages[name], None
    rewards = plan.rewards if name == "rl" else ()
    context = ObjectiveContext(decoder=decoder, stories=plan.training, rewards=rewards)
    with registry.plugin_errors("objective", choice.name):
        objective = choice.cls(choice.options, context)
        training, validation = objective.split(plan.training, plan.validation_with_photos)
    if name == "rl" and choice.options.select != "loss":
        # The loss and the entropy are only watched here, and some stories are enough for that.
        validation = at_most(validation, _STORIES_FOR_ENTROPY)
    if name == "mle" and not plan.parent and all(w.requires_grad for w in decoder.parameters()):
        first = at_most(validation, _STORIES_FOR_RANDOM_WEIGHTS)
    device = next(decoder.parameters()).device
    stage = Stage(
        name=name,
        objective=objective,
        options=choice.options,
        training=training,
        validation=validation,
        first_validation=first,
        load=lambda stories: plan.loader.batch(stories, decoder.streams, device),
    )
    return stage, objective


def _stamp(plan: TrainPlan, photo: Photo) -> Stamp | None:
    """The stamp of the photo's file. A store has most, which saves reading them all again."""
    known, store = None, plan.store
    if store and not store.encoder.reads_descriptions:
        if photo in plan.loader:
            known = plan.loader.stamp(photo)
        elif location := store.locate(photo):
            known = store.stamp_at(location)
    return known or stamp_of(photo.path)


def _record_seen(plan: TrainPlan, run: Run) -> Seen:
    stamp = partial(_stamp, plan)
    seen = plan.seen_by_parent.after(plan.dataset, plan.training, plan.validation, stamp)
    seen.save(run)
    return seen


def _without_learnt(plan: TrainPlan, seen: Seen) -> TrainPlan:
    """The plan with only those validation stories that no stage has trained on."""
    if not (unseen := seen.not_trained_on(plan.validation, partial(_stamp, plan))):
        raise StoryctlError(
            "This run has trained on every validation album.", hint="Validate on further albums."
        )
    return replace(plan, validation=unseen)


def _write(
    plan: TrainPlan, generator: RunGenerator, stories: Sequence[Story], search: SearchOptions
) -> WrittenStories:
    """Have the decoder, as it stands, write about these stories' photos."""
    bad = {photo for story in stories for photo in story.photos if photo not in plan.loader}
    return write_stories(generator, stories, search, bad)


def _validation_stories(plan: TrainPlan, generator: RunGenerator) -> Predictions:
    note(f"Writing the validation stories ({plan.search.description}).")
    data = plan.manifest.data
    origin: dict[str, Any] = {"split": data.validation_split, "data": data.path}
    origin |= {"limit": data.limit} if data.limit else {}
    written = _write(plan, generator, plan.validation, plan.search)
    return written.predictions(origin, protocol=plan.dataset.protocol)


def _tracking(plan: TrainPlan, run: Run) -> AbstractContextManager[Listener | None]:
    if not plan.options.track:
        return nullcontext()
    from storyctl.training.trackers import tracking

    return tracking(plan.options.track, run)


def _refuse_foreign_folder(path: Path) -> None:
    if not path.exists() or Run.exists(path):
        return
    # A run that was killed as it began has only these.
    ours = ("tokenizer", "encoder", "statistics.safetensors")
    if not path.is_dir() or any(f.name[0] != "." and f.name not in ours for f in path.iterdir()):
        raise StoryctlError(
            f"{path} is already there, and it is not a run.", hint="Name a new folder with --run."
        )


@main_only
def _begin(run: Run, plan: TrainPlan, decoder: Decoder[Any]) -> None:
    run.tokenizer_folder.mkdir(exist_ok=True)
    decoder.tokenizer.save(run.tokenizer_folder)
    plan.loader.standardiser.save(run)
    if plan.store:
        plan.store.encoder.share_files(plan.store.path, run.path)


def _starting_decoder(plan: TrainPlan, run: Run, earlier: Run | None) -> Decoder[Any]:
    choice, encoder = plan.decoder, plan.manifest.encoder
    sentences = [sentence for story in plan.training for sentence in story.sentences]
    if source := earlier or plan.parent:
        tokenizer = choice.tokenizer_of(source)
    else:
        tokenizer = choice.cls.fit_tokenizer(choice.options, iter(sentences))
    if earlier is None:
        tokenizer.report_losses(sentences)
    set_seed(plan.options.seed % 2**32)
    decoder = choice.build(tokenizer, encoder, (plan.store or run).path, plan.options.precision)
    if not any(weight.requires_grad for weight in decoder.parameters()):
        raise StoryctlError(
            f"The decoder {choice.name} has no weights to train.", hint="Raise decoder.rank."
        )
    if choice.fusion:
        note(f"Fusion: {choice.fusion.name} over {' and '.join(decoder.streams)}.")
    elif encoder.reads_descriptions and "visual" in decoder.streams:
        note("The descriptions' language features stand in for visual ones.")
    if source:
        plan.loader.standardiser = Standardiser.of_run(source)
    elif plan.manifest.is_standardised:
        some = at_most(plan.training, _STORIES_FOR_STATISTICS)
        plan.loader.standardiser = Standardiser.fit(_batches(plan, some, decoder))
    if plan.parent:
        step = load_checkpoint(plan.parent.best_checkpoint(), decoder).step
        note(f"Warm start: the vocabulary of {plan.parent.path}, and its weights at step {step:,}.")
    else:
        order = np.random.default_rng(plan.options.seed).permutation(len(plan.training))
        decoder.fit_features(_batches(plan, [plan.training[n] for n in order], decoder))
    return decoder


def _batches(plan: TrainPlan, stories: Sequence[Story], decoder: Decoder[Any]) -> Iterator[Batch]:
    for start in range(0, len(stories), _STORIES_AT_ONCE):
        some = stories[start : start + _STORIES_AT_ONCE]
        yield plan.loader.batch(some, decoder.streams, torch.device("cpu"))


def _check_before_any_stage(plan: TrainPlan, run: Run, decoder: Decoder[Any]) -> None:
    """Fail now on what would otherwise fail after hours of maximum likelihood."""
    for choice in plan.stages.values():
        choice.cls.check(choice.options, decoder)
    with current_group().main_first():
        for reward in plan.rewards:
            if isinstance(reward.reward, LearnedReward) and plan.store is None:
                raise StoryctlError(
                    f"The reward {reward.name} reads stored features, and this decoder has none.",
                    hint="Choose another reward.",
                )
            reward.check(_reward_context(reward.name, plan, run))


def _prepare_rewards(plan: TrainPlan, run: Run, decoder: Decoder[Any]) -> None:
    """Load or fit each reward, and record in the run what it chose."""
    group = current_group()
    with group.main_first():
        for reward in plan.rewards:
            reward.prepare(_reward_context(reward.name, plan, run))
    set_seed(plan.options.seed % 2**32)
    for reward in plan.rewards:
        if isinstance(reward.reward, LearnedReward):
            reward.reward.build(decoder, plan.manifest.encoder.offered)
        choices = {key: str(value) for key, value in reward.reward.signature().items()}
        group.require_same(choices, f"the reward {reward.name}")
        before = run.manifest.rewards.get(reward.name, choices)
        if before != choices and run.checkpoint("rl", "last").exists():
            raise StoryctlError(
                f"{run.path} began RL with {reward.name} as {_listed(before)}, "
                f"and here it is {_listed(choices)}.",
                hint=f"Install what it used, or name a new --run with --from {run.path}.",
            )
        run.manifest.rewards[reward.name] = choices
        if choices:
            note(f"Reward {reward.name}: {_listed(choices)}.")
    run.save_manifest()


def _reward_context(reward: str, plan: TrainPlan, run: Run) -> RewardContext:
    return RewardContext(
        stories=plan.training,
        validation=plan.validation,
        folder=run.rewards_folder / reward,
        steps=plan.options.steps,
    )


def _listed(choices: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in choices.items()) or "its defaults"


def _publish(run: Run, text: str) -> Path:
    """Write the run's predictions and the workspace's copy, and return the shorter path."""
    copy = resolve(PREDICTIONS_FILE)
    may_copy = _is_replaceable(copy, run, text) or _set_aside(copy)
    # The copy goes first: after a crash it would otherwise match no run, and be kept for ever.
    if may_copy:
        write_text(copy, text)
    else:
        warn(f"./{copy.name} is not a copy of any run's predictions, so it is left as it is.")
    write_text(run.predictions_file, text)
    return copy if may_copy else run.predictions_file


def _is_replaceable(copy: Path, run: Run, text: str) -> bool:
    if copy.is_symlink() or not copy.is_file():
        return not (copy.is_symlink() or copy.exists())
    encoded = text.encode(errors="backslashreplace")
    if copy.stat().st_size == len(encoded) and copy.read_bytes() == encoded:
        return True
    try:
        named = resolve(str(Predictions.read(copy).source.get("run")))
    except StoryctlError:
        return False
    folders = [run.path, *Run.paths_in(RUNS_FOLDER), *([named] if Run.exists(named) else [])]
    originals = (folder / PREDICTIONS_FILE for folder in folders)
    return any(file.is_file() and filecmp.cmp(file, copy, shallow=False) for file in originals)


def _set_aside(copy: Path) -> bool:
    """Rename the validation stories of a run that is gone, since they may be the only ones left."""
    try:
        source = {} if copy.is_symlink() else Predictions.read(copy).source
    except StoryctlError:
        return False
    if (
        "run" not in source
        or source.get("split") not in ("val", HELD_OUT_SPLIT)
        or run_behind(source)
    ):
        return False
    stem = f"preds-of-{Path(str(source['run'])).name}"
    names = (copy.with_name(f"{stem}-{n}.json" if n > 1 else f"{stem}.json") for n in count(1))
    aside = copy.rename(next(name for name in names if not name.exists()))
    note(f"./{copy.name} was from {source['run']} as it no longer is, so it is now {aside.name}.")
    return True
