import pytest

from storyctl_plugins.generators.chat.answers import is_refusal, one_for_each

STORY = ["We came at 3.30 sharp.", "It rained.", "We left."]


@pytest.mark.parametrize(
    "layout",
    [
        "1. {}\n2. {}\n3. {}",
        "1) {} 2) {} 3) {}",
        "Sure! Here is the story:\n\n**1.** {}\n\n**2.** {}\n\n**3.** {}\n\nI hope you like it!",
        "# A wet day\n**Photo 1:** {}\n**Photo 2:** {}\n**Photo 3:** {}",
        "<think>1. Look.\n2. Write.</think>\n1. {}\n2. {}\n3. {}",
        "- {}\n- {}\n- {}",
        "1. **Photo 1:** {}\n2. **Photo 2:** {}\n3. **Photo 3:** {}",
        "### Image 1\n{}\n\n### Image 2\n{}\n\n### Image 3\n{}",
        "{} {} {}",
    ],
)
def test_an_albums_answer_is_cut_at_its_photos(layout):
    assert one_for_each(layout.format(*STORY), 3) == STORY


@pytest.mark.parametrize(
    "answer", ["1. A.\n2. B.", "1. A.\n2. B.\n4. C.", "One. Two.", "1.\n2. B.\n3. C."]
)
def test_any_other_cut_is_not_guessed(answer):
    assert one_for_each(answer, 3) is None


def test_a_story_may_open_like_a_refusal():
    assert is_refusal("I’m sorry, but I can’t describe these photos.")
    assert not is_refusal("I can't believe how big the cake was!")
    assert not is_refusal("I can't help smiling when I think of that day.")
    assert not is_refusal("I can't describe how happy we were.")
