"""The entry point of `python -m storyctl`, which launchers use."""

from storyctl.cli.main import main

main()
