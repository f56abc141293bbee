"""The built-in plugins, installed as `storyctl_plugins`."""
