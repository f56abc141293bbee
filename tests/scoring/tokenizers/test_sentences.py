import pytest
from hypothesis import given
from hypothesis import strategies as st

from storyctl.text.sentences import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        [],
        ["We ate.", "Was it good?", "Yes!", "No stop here"],
        ["we ate .", "was it good ? !", "[male] said so ."],
        ["Mr. Lee paid 3.50 at 5 p.m. on St. Mark's Place.", "So did I.", "We left."],
        ["we waited ... and waited .", "It came... at last."],
        ['She said, "Go."', '"Why?"', "(We went.)", "Fine."],
        ["she said `` go . ''", "`` why ? ''", "we went ."],
        ['It reads " stop . "', '" Go " is next .'],
    ],
)
def test_sentences_come_apart_where_they_were_joined(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@given(st.text("aI.!?\"') \n\u2028"))
def test_no_word_is_lost_and_no_sentence_is_empty(text):
    sentences = split_sentences(text)
    assert " ".join(sentences) == " ".join(text.split())
    assert all(sentences)
