"""What to train and how: the decoder, each stage's objective, the rewards and the search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from storyctl import registry
from storyctl.config import Config, Source
from storyctl.errors import StoryctlError, name_some
from storyctl.models.learned_reward import LearnedReward
from storyctl.models.loading import DecoderChoice, stored_options
from storyctl.options import Options, parse_options
from storyctl.reporting import note, warn
from storyctl.rewards.mix import WeightedReward, choose_rewards
from storyctl.scoring.measurement import choose_metrics
from storyctl.search.settings import SELECTION_KEYS, SearchOptions, search_options
from storyctl.storage.runs import Run
from storyctl.training.objective import Objective
from storyctl.training.settings import STAGE_OPTIONS, StageOptions, TrainOptions

_FEW_STORIES = 1000
_RL_EPOCHS_ON_FEW_STORIES = 3
_RATE_ON_FEW_STORIES = 2e-3


@dataclass(frozen=True, kw_only=True)
class ObjectiveChoice:
    """A stage's objective with its options, checked but not yet built."""

    name: str
    kind: type[Objective]
    options: StageOptions

    @property
    def is_usual(self) -> bool:
        return self.name == registry.default_name("objective", self.kind.stage)

    @property
    def typed_rewards(self) -> Sequence[str]:
        return getattr(self.options, "rewards", ())

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=changes))


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """The plugins and settings of one run. `stages` holds those that will run, in order."""

    decoder: DecoderChoice
    stages: dict[str, ObjectiveChoice]
    terms: list[WeightedReward]
    search: SearchOptions
    metric_options: dict[str, Any]

    @property
    def name(self) -> str:
        stages = self.stages.values()
        fusion = [self.decoder.fusion.name] if self.decoder.fusion else []
        objectives = [stage.name for stage in stages if not stage.is_usual]
        rewards = [text.partition("=")[0] for stage in stages for text in stage.typed_rewards]
        parts = dict.fromkeys([self.decoder.name, *fusion, *objectives, *rewards])
        return "-".join(parts).replace(",", "-")

    @property
    def description(self) -> str:
        mix = " + ".join(t.name if t.weight == 1 else f"{t.weight:g} {t.name}" for t in self.terms)
        names = (name if stage.is_usual else stage.name for name, stage in self.stages.items())
        stages = " then ".join(names) + (f" on {mix}" if mix else "")
        fusion = f" with {self.decoder.fusion.name}" if self.decoder.fusion else ""
        return f"decoder {self.decoder.name}{fusion}, {stages}"

    def fitted_to(self, stories: int, steps: int | None, *, is_warm: bool) -> Self:
        """Change the defaults that do not suit a few stories."""
        if stories >= _FEW_STORIES:
            return self
        stages = dict(self.stages)
        mle, rl = stages.get("mle"), stages.get("rl")
        # At the paper's rate, validation stops improving before more than word counts are learnt.
        if mle and not is_warm and "rate" not in mle.options.model_fields_set:
            stages["mle"] = mle.with_options(rate=_RATE_ON_FEW_STORIES)
            note(f"These are few stories: mle.rate is {_RATE_ON_FEW_STORIES}. Expect poor text.")
        # RL finds nothing more after some epochs, and its steps are dear.
        if rl and steps is None and not {"epochs", "steps"} & rl.options.model_fields_set:
            stages["rl"] = rl.with_options(epochs=_RL_EPOCHS_ON_FEW_STORIES)
        return replace(self, stages=stages)

    def limits(self, steps: int | None) -> dict[str, int | None]:
        """The settings that may be raised to continue a run."""
        return {"steps": steps} | {
            f"{name}.{key}": getattr(stage.options, key)
            for name, stage in self.stages.items()
            for key in ("epochs", "steps")
        }

    def settings(self, steps: int | None, *, only_changed: bool = False) -> dict[str, Any]:
        """All else that decides the weights. A run's identity is their hash, so keep their form."""

        def dump(options: Options, *left_out: str) -> dict[str, Any]:
            return options.model_dump(
                mode="json", exclude={*left_out}, exclude_defaults=only_changed
            )

        settings: dict[str, Any] = {
            "decoder": {"name": self.decoder.name, **dump(self.decoder.options)},
            "stages": " then ".join(self.stages),
        }
        if fusion := self.decoder.fusion:
            settings["fusion"] = {"name": fusion.name, **dump(fusion.options)}
        for name, stage in self.stages.items():
            options = stage.options
            settings[name] = dump(options, "epochs", "steps")
            # `mle.objective` is an added option, which stays out of the hash at its default.
            if not stage.is_usual or (name == "rl" and not only_changed):
                settings[name]["objective"] = stage.name
            if options.anneal or options.warm_up:
                settings[name]["limits"] = [options.epochs, options.steps, steps]
        for term in self.terms:
            own = dump(term.reward.options) | {"weight": term.weight}
            settings.setdefault("reward", {})[term.name] = own
        # Search shapes the weights only where what it writes selects them.
        if "rl" in self.stages or any(s.options.select != "loss" for s in self.stages.values()):
            settings["search"] = dump(self.search)
        return settings


def choose_setup(config: Config, options: TrainOptions, parent: Run | None) -> TrainingSetup:
    decoder = _choose_decoder(config, parent)
    if options.objective:
        stage = _objective_class(options.objective).stage
        config = config.overlaid({stage: {"objective": options.objective}})
    defaults = [decoder.kind.defaults]
    typed = _choose_objective("rl", config, defaults).typed_rewards
    settings = config.over(decoder.kind.defaults)
    _check_reward_settings(config)
    terms = choose_rewards([name for name in typed if name != "none"], settings.section("reward"))
    defaults += [term.reward.defaults for term in terms]
    stages = {name: _choose_objective(name, config, defaults) for name in STAGE_OPTIONS}
    can_run_rl = bool(terms) or not stages["rl"].kind.needs_rewards(stages["rl"].options)
    names = options.stages or (_stages_with_rl(parent) if can_run_rl else ("mle",))
    if "rl" in names and not can_run_rl:
        raise StoryctlError("The rl stage has no reward.", hint="Add --reward NAME.")
    for name in stages.keys() - names:
        remedy = "Add --set train.stages=mle,rl" if can_run_rl else "Add --reward NAME"
        _tell_of_unused(name, stages[name], config, remedy)
    inherited = parent.manifest.search if parent else decoder.kind.defaults.get("search")
    searching = {k: v for k, v in config.section("search").items() if k not in SELECTION_KEYS}
    setup = TrainingSetup(
        decoder=decoder,
        stages={name: stage for name, stage in stages.items() if name in names},
        terms=terms if "rl" in names else [],
        search=search_options(searching, inherited),
        metric_options=settings.section("metric"),
    )
    _check_selection(setup)
    return setup


def decoder_name(config: Config, parent: Run | None = None) -> str:
    usual = parent.manifest.decoder if parent else registry.default_name("decoder", "train")
    return str(config.section("decoder").get("name", usual))


def _objective_class(name: str) -> type[Objective]:
    return registry.load_subclass("objective", name, Objective)


def _choose_objective(
    stage: str, config: Config, defaults: Sequence[Mapping[str, Mapping[str, Any]]]
) -> ObjectiveChoice:
    """`defaults` are those of other plugins, strongest first."""
    given, inherited = config.section(stage), Config()
    for weaker in defaults:
        inherited = inherited.over(weaker)
    usual = inherited.section(stage).get("objective") or registry.default_name("objective", stage)
    kind = _objective_class(name := str(given.pop("objective", usual)))
    if kind.stage != stage or not issubclass(kind.Options, STAGE_OPTIONS[stage]):
        raise StoryctlError(
            f"The objective {name} does not fit the {stage} stage.",
            hint=f"Choose it with --objective {name}. Its author must build its options on "
            f"{STAGE_OPTIONS[kind.stage].__name__}.",
        )
    # Other plugins' defaults may be for options that only the usual objective has.
    known = {k: v for k, v in inherited.section(stage).items() if k in kind.Options.model_fields}
    options = parse_options(kind.Options, known | dict(kind.defaults) | given, section=stage)
    return ObjectiveChoice(name=name, kind=kind, options=options)


def _tell_of_unused(stage: str, choice: ObjectiveChoice, config: Config, remedy: str) -> None:
    """A file's other settings are passed over, since it serves runs with and without the stage."""
    reason = f"since no {stage} stage runs. {remedy}."
    keys = (key for key in config.dotted() if key.startswith(f"{stage}."))
    if config.source_of(f"{stage}.objective") in (Source.FILE, Source.COMMAND_LINE):
        warn(f"The objective {choice.name} is unused, {reason}")
    elif typed := [key for key in keys if config.source_of(key) is Source.COMMAND_LINE]:
        note(f"Nothing uses {name_some(typed)}, {reason}")


def _stages_with_rl(parent: Run | None) -> tuple[str, ...]:
    if parent is None:
        return ("mle", "rl")
    note("A warm start goes straight to RL. --set train.stages=mle,rl does both.")
    return ("rl",)


def _check_reward_settings(config: Config) -> None:
    installed = [entry.name for entry in registry.available("reward")]
    for name, values in config.section("reward").items():
        if name not in installed or not isinstance(values, dict):
            raise StoryctlError(
                f"The setting reward.{name} is not a reward's option.",
                hint=f"Write reward.NAME.KEY=VALUE, where NAME is one of: {', '.join(installed)}.",
            )


def _check_selection(setup: TrainingSetup) -> None:
    for name, stage in setup.stages.items():
        if (name, stage.options.select) == ("rl", "reward"):
            if any(isinstance(term.reward, LearnedReward) for term in setup.terms):
                raise StoryctlError(
                    "A learned reward changes as it goes, so it cannot select the weights.",
                    hint="Select by a metric, as in --set rl.select=meteor.",
                )
        elif stage.options.select != "loss":
            choose_metrics([stage.options.select], {}, defaults=())


def _choose_decoder(config: Config, parent: Run | None) -> DecoderChoice:
    name, given = decoder_name(config, parent), config.section("decoder")
    given.pop("name", None)
    fusion = config.section("fusion")
    if parent is None:
        return DecoderChoice(name, given, fusion)
    if name != parent.manifest.decoder:
        raise StoryctlError(
            f"{parent.path} trained the decoder {parent.manifest.decoder}, not {name}.",
            hint="Leave out --decoder, or --from.",
        )
    trained = parent.manifest.fusion.get("name", "none")
    if fusion.get("name", trained) != trained:
        raise StoryctlError(
            f"{parent.path} trained the fusion {trained}, not {fusion['name']}.",
            hint="Leave out --fusion, or --from.",
        )
    options = stored_options(parent) | given
    return DecoderChoice(name, options, parent.manifest.fusion | fusion)
