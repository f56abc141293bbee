"""METEOR 1.5 (Denkowski and Lavie 2014), equal to the Java program's but without Java."""

from storyctl.scoring.meteor.layout import MAX_WORDS
from storyctl.scoring.meteor.metric import Meteor
from storyctl.scoring.meteor.settings import DEFAULT, HTER, MeteorSettings

__all__ = ["DEFAULT", "HTER", "MAX_WORDS", "Meteor", "MeteorSettings", "meteor_scorer"]


def meteor_scorer(*, hter: bool) -> Meteor:
    """A METEOR scorer with VIST's settings (the HTER task), or else with COCO's."""
    return Meteor(HTER if hter else DEFAULT)
