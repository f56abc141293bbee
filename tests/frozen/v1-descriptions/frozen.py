from storyctl.api import Generation, Generator, PluginSpec, hookimpl


class Mute(Generator):
    def generate(self, requests, search):
        raise AssertionError("the cache has these descriptions")


class Echo(Generator):
    reads_descriptions = True

    def generate(self, requests, search):
        return [Generation(tuple(photo.description for photo in r.photos)) for r in requests]


@hookimpl
def storyctl_generators():
    return [PluginSpec("mute", "", "frozen:Mute"), PluginSpec("echo", "", "frozen:Echo")]
