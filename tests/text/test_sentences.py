import pytest
from hypothesis import given, strategies as st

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
        ["We left at 6 p.m.", "Ann stayed until 9 a.m. Monday.", "Dr. Who came."],
        [
            "We had jam, tea, etc. at home.",
            "We met on Feb. 9 at No. 10.",
            "It cost 2 lbs. of rice.",
        ],
        ["She flew to the U.K.", "We saw the U.S. Navy on Oak St.", "It was John F. Kennedy."],
        ['"Look!" he said.', '"Where?" she asked.', "Nobody knew."],
        ['It reads " stop . "', '" Go " is next .'],
    ],
)
def test_sentences_come_apart_where_they_were_joined(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_the_datasets_that_runs_are_known_by_keep_their_sentences():
    text = '"Look!" he said at 6 p.m. We left.'
    assert split_sentences(text, look_ahead=False) == ['"Look!"', "he said at 6 p.m. We left."]


@given(st.text("aI.!?\"') \n\u2028"))
def test_no_word_is_lost_and_no_sentence_is_empty(text):
    sentences = split_sentences(text)
    assert " ".join(sentences) == " ".join(text.split())
    assert all(sentences)
