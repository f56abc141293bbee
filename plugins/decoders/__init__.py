"""The built-in decoders."""

from storyctl.api import PluginSpec, hookimpl


@hookimpl
def storyctl_decoders() -> list[PluginSpec]:
    return [
        PluginSpec(
            "manager-worker",
            "One LSTM sets a goal for each photo, and another writes it (Hu et al. 2020)",
            f"{__name__}.manager_worker:ManagerWorker",
        ),
    ]
