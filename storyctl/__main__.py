"""The entry point of `python -m storyctl`, which launchers use."""

from storyctl.commands.main import main

main()
