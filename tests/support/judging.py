"""Small human stories, and rewards prepared on them."""

from storyctl.api import Photo, RewardContext, Story
from storyctl.rewards import Examples, choose_rewards


def story(name, *sentences, photos=None, album=None):
    ids = photos or [f"{name}-{place}" for place in range(len(sentences))]
    return Story(id=name, sentences=sentences, photos=tuple(map(Photo, ids)), album=album)


def prepared(name, humans, **options):
    [term] = choose_rewards([name], {name: options})
    term.prepare(RewardContext(stories=humans))
    return term


def judge(name, humans, *sentences, **options):
    """The reward of each sentence, written in place of the first human story."""
    example = Examples(humans).of(humans[0])
    return prepared(name, humans, **options).values([example], [sentences]).tolist()
