"""Visual storytelling toolkit. Python users and plugin authors import `storyctl.api`."""

__version__ = "0.3.0"
