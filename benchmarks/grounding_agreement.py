"""How well `grounding` agrees with the ratings of Flickr8k-Expert (Hodosh et al. 2013).

    python benchmarks/grounding_agreement.py expert-ratings.jsonl [--model HUB_NAME]

Each line has a `photo`, a `caption` and its `ratings`. Kendall's tau-c is over single ratings.
"""

import argparse
from pathlib import Path

from scipy.stats import kendalltau

from storyctl.api import Photo, RewardContext, Story
from storyctl.files.text import read_json_lines
from storyctl.rewards import Examples
from storyctl_plugins.rewards.grounding import Grounding, GroundingOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ratings", type=Path)
    parser.add_argument("--model", default=GroundingOptions().model)
    given = parser.parse_args()
    records = [record for _, record in read_json_lines(given.ratings)]
    photos = (Photo(record["photo"], given.ratings.parent / record["photo"]) for record in records)
    stories = [
        Story(id="", sentences=(record["caption"],), photos=(photo,))
        for record, photo in zip(records, photos, strict=True)
    ]
    reward = Grounding(GroundingOptions(model=given.model))
    reward.prepare(RewardContext(stories=()))
    examples = list(map(Examples(()).for_photos, stories))
    values = reward.values(examples, [story.sentences for story in stories])
    pairs = [
        (value, r) for value, record in zip(values, records, strict=True) for r in record["ratings"]
    ]
    tau = kendalltau(*zip(*pairs, strict=True), variant="c").statistic
    print(f"{reward.signature()['model']}: tau-c {100 * tau:.1f} over {len(pairs):,} ratings")


if __name__ == "__main__":
    main()
