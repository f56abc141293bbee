from pathlib import Path

import pytest

from storyctl_plugins.generators import captioner
from storyctl_plugins.generators.captioner import sure_part


@pytest.mark.parametrize(
    ("caption", "sure"),
    [
        ("Children carry a banner that says GO TEAM.", "Children carry a banner."),
        ("A runner with the number 412 on her shirt.", "A runner."),
        ("A bus is parked and has 88 on its side.", "A bus is parked."),
        ("People queue at the Grand Hotel Roma.", "People queue."),
        ("A black and white photo of a ferry on a lake.", "a ferry on a lake."),
        ("3 girls decorate a Christmas tree.", "3 girls decorate a Christmas tree."),
        ("Two people watch TV in a room.", "Two people watch TV in a room."),
        ("A sign says Open.", "A sign says Open."),
    ],
)
def test_a_caption_ends_before_the_clause_that_reads_a_sign(caption, sure):
    assert sure_part(caption, caption) == sure


@pytest.mark.parametrize(
    ("second", "sure"),
    [
        (
            "Kids standing on piers, holding kites.",
            "A boy is standing on a pier holding a red kite.",
        ),
        ("A child stands on a pier holding a flag.", "A boy is standing on a pier."),
        ("A girl stands on a beach.", "A boy is standing."),
        ("A man jumps.", "A boy."),
        ("A statue stands on a pier.", "A boy is standing on a pier."),
        ("A lighthouse.", "A boy is standing on a pier holding a red kite."),
    ],
)
def test_a_caption_ends_where_the_second_stops_agreeing(second, sure):
    assert sure_part("A boy is standing on a pier holding a red kite.", second) == sure


def test_the_second_caption_is_the_other_prompts(storyctl, tiny_storyteller, tiny_vlm, monkeypatch):
    monkeypatch.setattr(captioner, "sure_part", lambda first, second: second)
    Path("storyctl.toml").write_text(f'[describer]\nmodel = "{tiny_vlm}"\ndtype = "fp32"\n')

    def described(*flags):
        told = storyctl("sample", "data/red.png", "data/blue.png", "--json", *flags).json
        return told["stories"][0]["descriptions"]

    seconds = described("--set", "describer.cautious=true")
    assert seconds == described("--model", "vist")
    # A model that the user names is taken at its word.
    assert seconds != described()
