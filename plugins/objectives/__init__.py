"""The built-in training objectives."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_objectives() -> list[PluginSpec]:
    return [
        PluginSpec(
            "mle",
            "Maximum likelihood of the human sentences",
            f"{__name__}.mle:MaximumLikelihood",
            default_for=("mle",),
        ),
        PluginSpec(
            "reinforce",
            "Likelihood plus the policy gradient, as in ReCo-RL, SCST and AREL",
            f"{__name__}.reinforce:Reinforce",
            default_for=("rl",),
        ),
        PluginSpec(
            "grpo",
            "Group-relative policy optimisation (Shao et al. 2024)",
            f"{__name__}.grpo:Grpo",
        ),
        PluginSpec(
            "dpo",
            "Direct preference optimisation (Rafailov et al. 2023)",
            f"{__name__}.dpo:Dpo",
        ),
    ]
