"""How like people's captions a describer writes, under each of several prompts.

Give it Flickr8k as JSON Lines, with each photo's five captions as one paragraph.
"""

import argparse
import re
from pathlib import Path

from storyctl.api import Story, score
from storyctl.data.dataset import open_dataset
from storyctl.generation.describer import Describer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paragraphs", type=Path)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--photos", type=int, default=24)
    arguments = parser.parse_args()
    stories = open_dataset(arguments.paragraphs).split("val")[: arguments.photos]
    captions = {story.id: list(story.sentences) for story in stories}
    words = [len(re.findall(r"\w+", text)) for texts in captions.values() for text in texts]
    print(f"People write {sum(words) / len(words):.1f} words.")
    for prompt in arguments.prompts:
        described: list[Story] = Describer({"prompt": prompt}).describe(stories).stories
        texts = {story.id: str(story.photos[0].description) for story in described}
        metrics = ["cider", "meteor", "length"]
        scores = score(texts, references=captions, protocol="coco", metrics=metrics).scores
        print(prompt, ", ".join(f"{name} {value:.1f}" for name, value in scores.items()))


if __name__ == "__main__":
    main()
