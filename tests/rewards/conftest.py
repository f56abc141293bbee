import json
from random import Random

import pytest

from pretrained.tiny_models import TOPICS


@pytest.fixture
def topical_stories(tmp_path):
    """Text-only stories, each of which keeps to one topic."""
    random, path = Random(0), tmp_path / "stories.jsonl"
    records = [
        {
            "id": number,
            "album": number % 2,
            "split": "train" if number < 80 else "val",
            "sentences": [f"the {random.choice(TOPICS[number % 2].split())} ." for _ in range(5)],
        }
        for number in range(100)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
