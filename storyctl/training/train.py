"""`train`: run the stages, then write the validation split's stories."""

import filecmp
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import set_seed

from storyctl import registry
from storyctl.config import Config
from storyctl.errors import StoryctlError
from storyctl.files.atomic import json_text, lock_folder, write_text
from storyctl.files.outputs import check_outputs
from storyctl.files.text import parse_json, read_text
from storyctl.generation.decoder import RunGenerator
from storyctl.generation.writing import WrittenStories, write_stories
from storyctl.models.batch import Batch
from storyctl.models.checkpoints import load_checkpoint
from storyctl.models.decoder import Decoder
from storyctl.models.learned_reward import LearnedReward
from storyctl.processes import current_group, main_only
from storyctl.records import Story
from storyctl.reporting import note, quietly, warn
from storyctl.rewards.reward import Examples, RewardContext
from storyctl.scoring.metric import collecting_tallies
from storyctl.scoring.scorer import score
from storyctl.storage.predictions import Predictions
from storyctl.storage.run_log import Listener, RunLog, plot_curves
from storyctl.storage.runs import PREDICTIONS_FILE, RUNS_FOLDER, Run, StageRecord, settings_of
from storyctl.training.loop import Assessment, Stage, StageLoop, Values, make_accelerator
from storyctl.training.objective import Means, Objective, ObjectiveContext
from storyctl.training.plan import TrainPlan, plan_training, refuse_other_settings
from storyctl.training.resume import carried_over, is_finished, stages_over
from storyctl.training.rollouts import weighted_sum
from storyctl.training.settings import RlOptions, TrainOptions
from storyctl.training.trackers import require_trackers, tracking
from storyctl.training.validation import signs_of_collapse, text_stats

_STORIES_AT_ONCE = 64

_STORIES_FOR_ENTROPY = 128
_STORIES_FOR_RANDOM_WEIGHTS = 128
_STORIES_TO_LOG = 3

_COPY = Path(PREDICTIONS_FILE)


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
    writer = partial(write_stories, generator, plan.validation, plan.setup.search, bad)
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


def _validation_stories(
    plan: TrainPlan, run: Run, writer: Callable[[], WrittenStories]
) -> Predictions:
    note(f"Writing the validation stories ({plan.setup.search.description}).")
    split = run.manifest.data.validation_split
    origin = {"split": split, "data": run.manifest.data.path}
    return writer().predictions(origin, protocol=plan.protocol)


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


@dataclass(frozen=True, kw_only=True)
class DecoderStage(Stage):
    """A stage that trains a decoder, and writes the validation stories if a metric selects."""

    objective: Objective
    plan: TrainPlan
    writer: Callable[[], WrittenStories]

    def load(self, items: Sequence[Story]) -> Batch:
        decoder = self.objective.decoder
        return self.plan.loader.batch(items, decoder.streams, next(decoder.parameters()).device)

    def assess(self) -> Assessment:
        if self.options.select == "loss":
            return Assessment({})
        return Assessment(self._selecting_metric(self._validation_stories()))

    def _validation_stories(self) -> list[Story]:
        return self.writer().stories

    def _selecting_metric(self, written: list[Story]) -> dict[str, float]:
        plan, name = self.plan, self.options.select
        with quietly():
            scores = score(
                written,
                references=plan.validation,
                protocol=plan.protocol,
                metrics=[name],
                options=plan.setup.metric_options,
            ).scores
        value = scores.get(name, next(iter(scores.values())) if len(scores) == 1 else None)
        if value is None:
            raise StoryctlError(
                f"{name} is not one number on the validation stories.",
                hint="Select by one score, such as bleu-4, or validate on more stories.",
            )
        return {name: value}


@dataclass(frozen=True, kw_only=True)
class RewardStage(DecoderStage):
    """The `rl` stage, which also rewards the validation stories and watches for collapse."""

    options: RlOptions

    def assess(self) -> Assessment:
        written = self._validation_stories()
        own = current_group().share(written)
        texts, examples = [s.sentences for s in own], list(map(self._humans.for_photos, own))
        means = Means()
        fixed = [t for t in self.plan.setup.terms if not isinstance(t.reward, LearnedReward)]
        if fixed and own:
            means.add(weighted_sum(fixed, {t.name: t.values(examples, texts) for t in fixed})[1])
        means.add(text_stats(texts))
        values = means.pooled().values()
        if self.options.select not in ("loss", "reward"):
            values |= self._selecting_metric(written)
        return Assessment(values, [story.text for story in written[:_STORIES_TO_LOG]])

    def signs_of_collapse(self, first: Values, now: Values) -> list[str]:
        if not self.options.guard:
            return []
        human = text_stats([story.sentences for story in self.plan.measurable])["length"]
        return signs_of_collapse(
            first,
            now,
            human_length=human.total / human.size,
            learns_likelihood=self.objective.learns_likelihood,
        )

    @cached_property
    def _humans(self) -> Examples:
        return Examples(self.plan.validation)


def build_stage(
    name: str, plan: TrainPlan, decoder: Decoder[Any], writer: Callable[[], WrittenStories]
) -> Stage:
    """The stage `mle`, or `rl` once the rewards are prepared."""
    choice, first = plan.setup.stages[name], None
    rewards = plan.setup.terms if name == "rl" else ()
    context = ObjectiveContext(decoder=decoder, stories=plan.training, rewards=rewards)
    with registry.plugin_errors("objective", choice.name):
        objective = choice.kind(choice.options, context)
        training, validation = objective.split(plan.training, plan.measurable)
    if name == "rl" and choice.options.select != "loss":
        # The loss and the entropy are only watched here, and some stories are enough for that.
        validation = _at_most(validation, _STORIES_FOR_ENTROPY)
    if name == "mle" and not plan.parent and all(w.requires_grad for w in decoder.parameters()):
        first = _at_most(validation, _STORIES_FOR_RANDOM_WEIGHTS)
    kind: type[DecoderStage] = RewardStage if name == "rl" else DecoderStage
    return kind(
        name=name,
        objective=objective,
        options=choice.options,
        training=training,
        validation=validation,
        first_validation=first,
        plan=plan,
        writer=writer,
    )


def _at_most(stories: Sequence[Story], most: int) -> Sequence[Story]:
    return stories[:: ceil(len(stories) / most)]


def check_rewards(plan: TrainPlan, run: Run) -> None:
    """Fail now on what would otherwise fail after hours of maximum likelihood."""
    for term in plan.setup.terms:
        if isinstance(term.reward, LearnedReward) and plan.store is None:
            raise StoryctlError(
                f"The reward {term.name} reads stored features, and this decoder has none.",
                hint="Choose another reward.",
            )
        term.check(_context(term.name, plan, run))


def prepare_rewards(plan: TrainPlan, run: Run, decoder: Decoder[Any]) -> None:
    """Load or fit each reward, and record in the run what it chose."""
    group = current_group()
    with group.main_first():
        for term in plan.setup.terms:
            term.prepare(_context(term.name, plan, run))
    set_seed(plan.options.seed % 2**32)
    for term in plan.setup.terms:
        if isinstance(term.reward, LearnedReward):
            term.reward.build(decoder, plan.manifest.encoder.offered)
        choices = {key: str(value) for key, value in term.reward.signature().items()}
        group.require_same(choices, f"the reward {term.name}")
        before = run.manifest.rewards.get(term.name, choices)
        if before != choices and run.checkpoint("rl", "last").exists():
            raise StoryctlError(
                f"{run.path} began RL with {term.name} as {_listed(before)}, "
                f"and here it is {_listed(choices)}.",
                hint=f"Install what it used, or name a new --run with --from {run.path}.",
            )
        run.manifest.rewards[term.name] = choices
        if choices:
            note(f"Reward {term.name}: {_listed(choices)}.")
    run.save_manifest()


def _context(reward: str, plan: TrainPlan, run: Run) -> RewardContext:
    return RewardContext(
        stories=plan.training,
        validation=plan.validation,
        folder=run.rewards_folder / reward,
        steps=plan.options.steps,
    )


def _listed(choices: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in choices.items()) or "its defaults"


def publish_predictions(run: Run, text: str) -> Path:
    """Write the run's predictions, and return the shortest path to them."""
    may_copy = _is_replaceable(run, text)
    # The copy goes first: after a crash it would otherwise match no run, and be kept for ever.
    if may_copy:
        write_text(_COPY, text)
    else:
        warn(f"./{_COPY} is not a copy of any run's predictions, so it is left as it is.")
    write_text(run.predictions_file, text)
    return _COPY if may_copy else run.predictions_file


def _is_replaceable(run: Run, text: str) -> bool:
    if _COPY.is_symlink() or not _COPY.is_file():
        return not (_COPY.is_symlink() or _COPY.exists())
    encoded = text.encode(errors="backslashreplace")
    if _COPY.stat().st_size == len(encoded) and _COPY.read_bytes() == encoded:
        return True
    originals = (folder / PREDICTIONS_FILE for folder in _possible_sources(run))
    return any(file.is_file() and filecmp.cmp(file, _COPY, shallow=False) for file in originals)


def _possible_sources(run: Run) -> list[Path]:
    folders = [run.path, *Run.paths_in(RUNS_FOLDER)]
    try:
        named = Path(str(Predictions.read(_COPY).source.get("run")))
    except StoryctlError:
        return []
    return [*folders, named] if Run.exists(named) else folders
