"""A generator: each photo's description behind a linking word. It is a baseline with no model."""

from collections.abc import Sequence
from random import Random

from storyctl.api import Generation, Generator, Options, Request, SearchOptions


class TemplateOptions(Options):
    """The words that may open a later sentence."""

    links: tuple[str, ...] = ("Then", "Later", "After that")


class Template(Generator):
    """A generator that retells the descriptions in order."""

    Options = TemplateOptions
    honours = ("seed",)
    reads_descriptions = True

    def generate(self, requests: Sequence[Request], search: SearchOptions) -> list[Generation]:
        return [self._story(request, Random(f"{search.seed}/{request.id}")) for request in requests]

    def _story(self, request: Request, random: Random) -> Generation:
        sentences = []
        for place in range(request.sentences):
            # A paragraph has one photo for all its sentences.
            text = str(request.photos[min(place, len(request.photos) - 1)].description)
            link = random.choice(self.options.links) if place else "First"
            sentences.append(f"{link}, {text[0].lower()}{text[1:]}")
        return Generation(tuple(sentences))
