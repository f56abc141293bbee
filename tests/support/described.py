"""The toy dataset with descriptions, and generators that need no model."""

import json

from support.toys import write_workspace

GENERATORS = '''
from pathlib import Path
from storyctl.api import Generation, Generator, Options, PluginSpec, hookimpl, open_photo

class Pixel(Generator):
    """Names a photo's first pixel, and leaves a mark for each photo that it reads."""

    def generate(self, requests, search):
        with Path("described.log").open("a") as log:
            log.write("x" * len(requests))
        pixels = [open_photo(request.photos[0].path).getpixel((0, 0)) for request in requests]
        colours = [f"{max(pixel)}-{pixel.index(max(pixel))}" for pixel in pixels]
        return [Generation((f"In this image we can see the colour {c}.",)) for c in colours]

class Echo(Generator):
    reads_descriptions = True

    def generate(self, requests, search):
        return [Generation(tuple(photo.description for photo in r.photos)) for r in requests]

class Short(Generator):
    def generate(self, requests, search):
        return [Generation(("One.",)) for _ in requests]

@hookimpl
def storyctl_generators():
    return [PluginSpec(n.lower(), "", f"{__name__}:{n}") for n in ("Pixel", "Echo", "Short")]
'''


def write_described(folder, *, photos=False):
    write_workspace(folder)
    (folder / "storyctl.toml").unlink()
    change_lines(folder, lambda r: r | {"descriptions": [f"It is {p[:-4]}." for p in r["photos"]]})
    for photo in () if photos else list(folder.glob("data/*.png")):
        photo.unlink()


def change_lines(folder, change):
    file = folder / "data" / "stories.jsonl"
    records = [change(json.loads(line)) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
