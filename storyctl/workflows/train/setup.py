"""What to train and how: the decoder, the stages, the rewards and the search."""

from dataclasses import dataclass, replace
from typing import Any, Self

from storyctl import registry
from storyctl.config import Config
from storyctl.errors import StoryctlError
from storyctl.evaluation.metric_selection import choose_metrics
from storyctl.generation.decoder_loading import DecoderChoice, stored_options
from storyctl.nn.learned_reward import LearnedReward
from storyctl.reporting import note
from storyctl.rewards.mix import WeightedReward, choose_rewards
from storyctl.search.settings import SELECTION_KEYS, SearchOptions, search_options
from storyctl.storage.runs import Run
from storyctl.training.settings import MleOptions, RlOptions, StageOptions, TrainOptions

DEFAULT_DECODER = "manager-worker"
_FOR_GRPO = {"rl": {"baseline": "mean", "mle_weight": 0, "rl_weight": 1, "normalise": "tokens"}}
_FEW_STORIES = 1000
_RL_EPOCHS_ON_FEW_STORIES = 3
_RATE_ON_FEW_STORIES = 2e-3


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """`stages` holds the options of those that will run, in order."""

    decoder: DecoderChoice
    stages: dict[str, StageOptions]
    terms: list[WeightedReward]
    search: SearchOptions
    metric_options: dict[str, Any]

    @property
    def name(self) -> str:
        rewards = [text.partition("=")[0] for text in self._typed_rewards]
        fusion = [self.decoder.fusion.name] if self.decoder.fusion else []
        grpo = ["grpo"] if getattr(self.stages.get("rl"), "objective", "") == "grpo" else []
        parts = dict.fromkeys([self.decoder.name, *fusion, *grpo, *rewards])
        return "-".join(parts).replace(",", "-")

    @property
    def description(self) -> str:
        mix = " + ".join(t.name if t.weight == 1 else f"{t.weight:g} {t.name}" for t in self.terms)
        stages = " then ".join(self.stages) + (f" on {mix}" if mix else "")
        fusion = f" with {self.decoder.fusion.name}" if self.decoder.fusion else ""
        return f"decoder {self.decoder.name}{fusion}, {stages}"

    @property
    def _typed_rewards(self) -> tuple[str, ...]:
        rl = self.stages.get("rl")
        return rl.rewards if isinstance(rl, RlOptions) else ()

    def fitted_to(self, stories: int, steps: int | None, *, is_warm: bool) -> Self:
        """Change the defaults that do not suit a few stories."""
        if stories >= _FEW_STORIES:
            return self
        stages = dict(self.stages)
        mle, rl = stages.get("mle"), stages.get("rl")
        # At the paper's rate, validation stops improving before more than word counts are learnt.
        if mle and not is_warm and "rate" not in mle.model_fields_set:
            stages["mle"] = mle.model_copy(update={"rate": _RATE_ON_FEW_STORIES})
            note(f"These are few stories: mle.rate is {_RATE_ON_FEW_STORIES}. Expect poor text.")
        # RL finds nothing more after some epochs, and its steps are dear.
        if rl and steps is None and not {"epochs", "steps"} & rl.model_fields_set:
            stages["rl"] = rl.model_copy(update={"epochs": _RL_EPOCHS_ON_FEW_STORIES})
        return replace(self, stages=stages)

    def limits(self, steps: int | None) -> dict[str, int | None]:
        """Raising these continues a run."""
        return {"steps": steps} | {
            f"{name}.{key}": getattr(options, key)
            for name, options in self.stages.items()
            for key in ("epochs", "steps")
        }

    def settings(self, steps: int | None) -> dict[str, Any]:
        """All else that decides the weights."""
        settings: dict[str, Any] = {
            "decoder": {"name": self.decoder.name, **self.decoder.options.model_dump(mode="json")},
            "stages": " then ".join(self.stages),
        }
        if self.decoder.fusion:
            settings["fusion"] = self.decoder.fusion.settings
        for name, options in self.stages.items():
            settings[name] = options.model_dump(mode="json", exclude={"epochs", "steps"})
            if options.anneal or options.warm_up:
                settings[name]["limits"] = [options.epochs, options.steps, steps]
        for term in self.terms:
            own = term.reward.options.model_dump(mode="json") | {"weight": term.weight}
            settings.setdefault("reward", {})[term.name] = own
        # Search shapes the weights only where what it writes selects them.
        if "rl" in self.stages or any(stage.select != "loss" for stage in self.stages.values()):
            settings["search"] = self.search.model_dump(mode="json")
        return settings


def choose_setup(given: Config, options: TrainOptions, parent: Run | None) -> TrainingSetup:
    decoder = _choose_decoder(given, parent)
    defaults = {name: dict(values) for name, values in decoder.kind.defaults.items()}
    inherited = parent.manifest.search if parent else defaults.get("search")
    is_grpo = given.section("rl").get("objective") == "grpo"
    config = given.over(_FOR_GRPO if is_grpo else {}).over(defaults)
    searching = {k: v for k, v in given.section("search").items() if k not in SELECTION_KEYS}
    typed = [name for name in config.options("rl", RlOptions).rewards if name != "none"]
    _check_reward_settings(given)
    terms = choose_rewards(typed, config.section("reward"))
    for term in terms:
        config = config.over(term.reward.defaults)
    stages: dict[str, StageOptions] = {
        "mle": config.options("mle", MleOptions),
        "rl": config.options("rl", RlOptions),
    }
    names = options.stages or _usual_stages(terms, parent)
    if "rl" in names and not terms:
        raise StoryctlError("The rl stage has no reward.", hint="Add --reward NAME.")
    setup = TrainingSetup(
        decoder=decoder,
        stages={name: stage for name, stage in stages.items() if name in names},
        terms=terms if "rl" in names else [],
        search=search_options(searching, inherited),
        metric_options=config.section("metric"),
    )
    _check_selection(setup)
    return setup


def _usual_stages(terms: list[WeightedReward], parent: Run | None) -> tuple[str, ...]:
    if not terms:
        return ("mle",)
    if parent is None:
        return ("mle", "rl")
    note("A warm start with a reward goes straight to RL. --set train.stages=mle,rl does both.")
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
        if (name, stage.select) == ("rl", "reward"):
            if any(isinstance(term.reward, LearnedReward) for term in setup.terms):
                raise StoryctlError(
                    "A learned reward changes as it goes, so it cannot select the weights.",
                    hint="Select by a metric, as in --set rl.select=meteor.",
                )
        elif stage.select != "loss":
            choose_metrics([stage.select], {}, defaults=())


def _choose_decoder(config: Config, parent: Run | None) -> DecoderChoice:
    given = config.section("decoder")
    name = str(given.pop("name", parent.manifest.decoder if parent else DEFAULT_DECODER))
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
