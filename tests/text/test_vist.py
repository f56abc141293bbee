import json
import re

import pytest
from hypothesis import given, strategies as st

from storyctl.text.vist import vist_tokens

PROSE_AND_TOKENS = [
    ("We had a great time.", "we had a great time ."),
    ("It's late, and we didn't eat!", "it 's late , and we did n't eat !"),
    ("[male]'s dog met [female].", "[male] 's dog met [female] ."),
    ('She said, "Go home." We went.', "she said , `` go home . '' we went ."),
    ("She said “don’t”—twice…", "she said `` do n't '' -- twice ..."),
    ("Mr. Lee paid $1,200.50 at 9:30.", "mr. lee paid $ 1,200.50 at 9:30 ."),
    ("We live on Main St.", "we live on main st ."),
    ("I cannot go; I'm gonna stay.", "i can not go ; i 'm gon na stay ."),
    ("The boys' toys (all new) were Ann's.", "the boys ' toys ( all new ) were ann 's ."),
    ("we ate. we left.", "we ate . we left ."),
    ("we didn't eat. we left !", "we did n't eat . we left !"),
    ("A well-known CAFÉ?!", "a well-known café ? !"),
    ("a <unk> ran.", "a <unk> ran ."),
    ("", ""),
]


@pytest.mark.parametrize(("prose", "tokens"), PROSE_AND_TOKENS)
def test_prose_is_brought_to_vist_form_and_then_stays(prose, tokens):
    assert vist_tokens(prose) == tokens.split()
    assert vist_tokens(tokens) == tokens.split()


@pytest.mark.parametrize(
    "text", ["it was ok. we left .", "so much fun..", "we left.they stayed .", "a cafÃƒÆ’Ã‚Â© ."]
)
def test_the_quirks_of_vist_references_are_unchanged(text):
    assert vist_tokens(text) == text.split()


@given(st.text("\t\n\r\x0b\x85\xa0\u2003\u2028\u3000 ", min_size=1))
def test_any_white_space_is_a_plain_space(space):
    text = space.join(["", "We", "said", '"hi."', ""])
    assert vist_tokens(text) == ["we", "said", "``", "hi", ".", "''"]


@given(st.text("ab.,'!-[]()$1 "))
def test_only_spaces_are_added(text):
    assert "".join(vist_tokens(text)) == text.replace(" ", "")


def annotations(real_data):
    content = json.loads((real_data / "vist-text/test.story-in-sequence.json").read_bytes())
    return [annotation for (annotation,) in content["annotations"]]


def test_real_tokenised_text_is_unchanged(real_data):
    folder = real_data / "vist-text"
    texts = [annotation["text"] for annotation in annotations(real_data)]
    for line in (folder / "train-stories.jsonl").read_bytes().splitlines():
        sentences = json.loads(line)["sentences"]
        texts += [*sentences, " ".join(sentences)]
    for name in ("test_reference", "predictions/arel", "predictions/arel-xe"):
        for stories in json.loads((folder / f"{name}.json").read_bytes()).values():
            texts += stories
    assert [text for text in texts if vist_tokens(text) != text.split()] == []


def test_real_prose_gets_the_datasets_own_tokens(real_data):
    # Where the dataset replaced a name, no tokeniser could agree with it.
    pairs = [
        (annotation["original_text"], annotation["text"])
        for annotation in annotations(real_data)
        if not re.search(r"\[|location|organization", annotation["text"])
    ]
    agreeing = sum(vist_tokens(prose) == tokens.split() for prose, tokens in pairs)
    print(f"{agreeing} of {len(pairs)} agree")
    assert agreeing / len(pairs) >= 0.999
