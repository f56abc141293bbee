"""METEOR against the Java program. Set STORYCTL_FULL_PARITY=1 to compare every text."""

import json
import os
import random
import subprocess

import numpy as np
import pytest

from storyctl.scoring.java import METEOR_JAR, packaged
from storyctl.scoring.meteor import DEFAULT, HTER, Meteor
from storyctl.scoring.meteor.layout import COUNTS

FULL = bool(os.environ.get("STORYCTL_FULL_PARITY"))
FLAGS = {DEFAULT: ["-norm"], HTER: ["-t", "hter"]}

# Rich in stems, synonyms, irregular forms and paraphrases. "an" and "c0" share a Java hash code.
_PHRASES = (
    "the|a|an|c0|of|to|in|it|is|was|were|be|we|We|The|and|,|.|!|'s|n't|dog|dogs|car|cars|auto|"
    "automobile|run|runs|running|ran|child|children|kids|good|better|best|well|big|bigger|large|"
    "men|man|women|axes|bases|boxes|glass|glasses|evening|even|university|universe|skies|sky|"
    "a lot of|many|lots of|a large number of|in order to|so as to|as well as|at the end of the|"
    "at the end|finally|because of|due to|as a result of|took place|happened|was held|café|cafés"
)
PHRASES = _PHRASES.split("|")
CHARACTERS = [
    *"aAsSbz019 ...,,,''--`‘’“”\"–—/(&;éÉßİñЖжΣ中\xa0\u2009\u3000\u200b\x01😀",
    *["Mr", "No", "pp", "vs", "u.s", "e.g", "it", "the", " ", " ", " ", ". ", ", ", "&amp;"],
]


class Jar:
    def __init__(self, settings):
        jar = packaged(METEOR_JAR)
        self.settings = settings
        java = ["java", "-Xmx2G", "-XX:+UseSerialGC", "-Duser.language=en", "-Duser.country=US"]
        self.process = subprocess.Popen(
            [*java, "-jar", jar.name, "-", "-", "-stdio", "-l", "en", *FLAGS[settings]],
            cwd=jar.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def ask(self, fields, answers=1):
        print(" ||| ".join(fields), file=self.process.stdin, flush=True)
        return [self.process.stdout.readline().strip() for _ in range(answers)]

    def assert_agrees(self, items):
        """Returns how many words each kind of match covered."""
        print(f"{len(items)} items")
        counts = [self.ask(["SCORE", *references, text])[0] for text, references in items]
        *scores, corpus = map(float, self.ask(["EVAL", *counts], len(items) + 1))
        meteor = Meteor(self.settings)
        rows = meteor.statistics(*zip(*items, strict=True))
        wrong = np.abs(meteor.score(rows) - scores) > 1e-12
        assert [items[number] for number in np.flatnonzero(wrong)] == []
        assert meteor.score(rows.sum(0)) == pytest.approx(corpus, abs=1e-12)
        assert corpus > 0
        return rows.sum(0).view(COUNTS)[0]["matched"].sum(axis=(0, 1))


@pytest.fixture(scope="module", params=[DEFAULT, HTER], ids=lambda settings: settings.name)
def jar(request, real_java):
    judge = Jar(request.param)
    with judge.process:
        yield judge
        judge.process.kill()


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def arel(folder, run):
    references = read(folder / "vist-text/test_reference.json")
    stories = read(folder / f"vist-text/predictions/{run}.json")
    return [(story, references[album]) for album, (story,) in stories.items()]


def stanford(folder):
    references = {}
    for entry in read(folder / "stanford/para_captions_test.json")["annotations"]:
        references.setdefault(entry["image_id"], []).append(entry["caption"])
    predictions = read(folder / "stanford/predictions.json")
    return [(entry["caption"], references[entry["image_id"]]) for entry in predictions]


def llava(folder):
    sentences = {}
    for (entry,) in read(folder / "vist-text/test.story-in-sequence.json")["annotations"]:
        sentences.setdefault(entry["story_id"], []).append(entry["original_text"])
    stories = read(folder / "vist-text/predictions/llava.by-story-id.json")
    return [(stories[story], [" ".join(own)]) for story, own in sentences.items()]


REAL = {
    "arel": lambda folder: arel(folder, "arel"),
    "arel-xe": lambda folder: arel(folder, "arel-xe"),
    "stanford": stanford,
    "llava": llava,
}


def one_line(text):
    return " ".join(text.splitlines())


@pytest.mark.parametrize("name", REAL)
def test_real_texts_score_as_in_java(jar, real_data, name):
    items = REAL[name](real_data)
    chosen = items if FULL else random.Random(0).sample(items, 40)
    jar.assert_agrees([(one_line(text), [*map(one_line, own)]) for text, own in chosen])


@pytest.mark.parametrize("run", ["arel", "arel-xe"])
def test_arel_gets_its_published_score(real_data, run):
    published = read(real_data / f"vist-text/predictions/{run}.published-scores.json")["METEOR"]
    meteor = Meteor(HTER)
    rows = meteor.statistics(*zip(*arel(real_data, run), strict=True))
    assert meteor.score(rows.sum(0)) == pytest.approx(published, abs=1e-12)


def test_generated_stories_score_as_in_java(jar):
    generator = random.Random(1)

    def item():
        # Few distinct phrases make many ties, and a beam that overflows.
        phrases = generator.sample(PHRASES, generator.choice([2, 6, 20, len(PHRASES)]))
        longest = generator.choice([2, 8, 30, 70])
        text, *references = (
            " ".join(generator.choices(phrases, k=generator.randint(0, longest)))
            for _ in range(generator.randint(2, 4))
        )
        return text, references

    by_kind = jar.assert_agrees([item() for _ in range(10_000 if FULL else 400)])
    assert by_kind.min() > 0


def test_generated_punctuation_is_split_as_in_java(jar):
    generator = random.Random(2)

    def item():
        pieces = generator.choices(CHARACTERS, k=generator.randint(1, 14))
        # The reference is longer, or any split at all would match itself perfectly.
        return "".join(pieces), [f"{''.join(pieces)} {generator.choice(['X', 'x', '1'])} the"]

    jar.assert_agrees([item() for _ in range(200_000 if FULL else 3_000)])


def test_long_and_repetitive_texts_score_as_in_java(jar):
    generator = random.Random(3)
    story, other = (" ".join(generator.choices(PHRASES, k=250)) for _ in range(2))
    jar.assert_agrees(
        [(story, [other]), (story, [story]), ("of the " * 70, ["the " * 90 + "of the"])]
    )
