"""How true a describer's captions are to people's, under each prompt, plain and cautious.

Give it Flickr8k as JSON Lines, with each photo's five captions as one paragraph.
"""

import argparse
import re
from itertools import product
from pathlib import Path

from storyctl.api import Story, score
from storyctl.data.dataset import open_dataset
from storyctl.generation.describer import Describer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paragraphs", type=Path)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--photos", type=int, default=50)
    arguments = parser.parse_args()
    stories = open_dataset(arguments.paragraphs).split("val")[: arguments.photos]
    captions = {story.id: list(story.sentences) for story in stories}
    words = [len(re.findall(r"\w+", text)) for texts in captions.values() for text in texts]
    print(f"People write {sum(words) / len(words):.1f} words.")
    for prompt, cautious in product(arguments.prompts, (False, True)):
        describer = Describer({"prompt": prompt, "cautious": cautious})
        described: list[Story] = describer.describe(stories).stories
        texts = {story.id: str(story.photos[0].description) for story in described}
        metrics = ["faithfulness", "cider", "length"]
        scores = score(texts, references=captions, protocol="coco", metrics=metrics).scores
        figures = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
        print(prompt, "Cautious:" if cautious else "Plain:", figures)


if __name__ == "__main__":
    main()
