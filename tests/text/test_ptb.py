import json
import random
import zipfile

import pytest

from storyctl.scoring.java import SPICE_JAR, packaged
from storyctl.scoring.reference import java_ptb
from storyctl.text.ptb import LONGEST_TOKEN, ptb_tokens

needs_java = pytest.mark.usefixtures("real_java")

TEXTS_AND_TOKENS = {
    "": "",
    'A dog, "Rex", didn\'t run...': "a dog rex did n't run",
    "I cannot see the boys' ball’s colour!": "i can not see the boys ball 's colour",
    "A sign (red) for [male]": "a sign -lrb- red -rrb- for -lsb- male -rsb-",
    "Mr. Lee's U.S. flag on Main St.": "mr. lee 's u.s. flag on main st.",
    "Bus No. 5 says no.": "bus no. 5 says no",
    "Plan B. The end of plan C.": "plan b the end of plan c.",
    "$1,200.50, 5% or £3 at 3:30pm": "$ 1,200.50 5 % or # 3 at 3:30 pm",
    "A 1 1/2 inch nail": "a 1\xa01/2 inch nail",
    "black/white t-shirts -- AT&T &amp; o'clock": "black/white t-shirts at&t & o'clock",
    "It ends.Then?! :)": "it ends.then ?! :-rrb-",
    "See www.example.com/about, <unk>": "see www.example.com/about <unk>",
    "A\u2028CAFÉ\t😀\nhere": "a café here",
}


@pytest.mark.parametrize(("text", "tokens"), TEXTS_AND_TOKENS.items())
def test_known_tokens(text, tokens):
    assert " ".join(ptb_tokens(text)) == tokens


@needs_java
def test_the_known_tokens_are_javas():
    assert java_ptb(list(TEXTS_AND_TOKENS), timeout=120) == list(TEXTS_AND_TOKENS.values())


def test_an_overlong_word_is_cut_and_not_lost():
    assert ptb_tokens("a" * (LONGEST_TOKEN + 5)) == ["a" * LONGEST_TOKEN, "a" * 5]


@needs_java
@pytest.mark.parametrize(
    ("text", "ours", "javas"),
    [("দিন", "দ ন", "দিন"), ("١٢٫٥", "١٢ ٥", "١٢٫٥"), ("a ԩ", "a ԩ", "a")],
    ids=["bengali-vowel", "arabic-decimal", "recent-letter"],
)
def test_the_documented_differences(text, ours, javas):
    assert " ".join(ptb_tokens(text)) == ours
    assert java_ptb([text], timeout=120) == [javas]


def disagreements(texts):
    expected = java_ptb(texts, timeout=300)
    found = [
        (text, tokens)
        for text, tokens in zip(texts, expected, strict=True)
        if " ".join(ptb_tokens(text)) != tokens
    ]
    print(f"{len(texts) - len(found)} of {len(texts)} agree")
    return found


@needs_java
def test_generated_jumbles_of_words_and_punctuation_agree_with_java():
    words = "dog The a A I B s t d o l y n No St etc U.S. cannot gonna is ll com jpg café 1 90 555"
    pieces = [*words.split(), *"...,,''\"--/()[]!?:;&$#@*%_+=<>`’“”—…°½", *" " * 12, "n't", "'s"]
    generator = random.Random(0)
    texts = ["".join(generator.choices(pieces, k=generator.randint(2, 14))) for _ in range(10_000)]
    assert len(disagreements(texts)) <= len(texts) / 1000


def captions(content):
    return [annotation["caption"] for annotation in json.loads(content)["annotations"]]


@needs_java
def test_coco_captions_agree_with_java():
    with zipfile.ZipFile(packaged(SPICE_JAR)) as jar:
        texts = captions(jar.read("coco/annotations/captions_val2014.json"))[:40_000]
    assert disagreements(texts) == []


def stories(content):
    return [" ".join(json.loads(line)["sentences"]) for line in content.splitlines()]


REAL_TEXTS = {
    "vist-text/val-stories.jsonl": stories,
    "stanford/para_captions_val.json": captions,
    "stanford/para_captions_test.json": captions,
    "flickr8k/paragraphs.jsonl": lambda content: [
        sentence for line in content.splitlines() for sentence in json.loads(line)["sentences"]
    ],
    "vist-text/test.story-in-sequence.json": lambda content: [
        annotation["original_text"] for (annotation,) in json.loads(content)["annotations"]
    ],
    "vist-text/predictions/llava.by-story-id.json": lambda content: [*json.loads(content).values()],
}


@needs_java
@pytest.mark.parametrize("name", REAL_TEXTS)
def test_real_texts_agree_with_java(real_data, name):
    assert disagreements(REAL_TEXTS[name]((real_data / name).read_bytes())) == []
