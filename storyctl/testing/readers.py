"""The contract check of readers."""

from pathlib import Path
from tempfile import TemporaryDirectory

from storyctl.data.dataset import Reader
from storyctl.records import Story


def check_reader(kind: type[Reader], dataset: Path) -> None:
    """Test `kind` on a dataset in its format."""
    with TemporaryDirectory() as empty:
        if not kind.detect(dataset) or kind.detect(Path(empty)):
            raise AssertionError("detect must recognise the dataset, and not an empty folder")
    stories = list(kind().read(dataset))
    if not stories or not all(isinstance(story, Story) for story in stories):
        raise AssertionError("read must give Story records")
    if len({story.id for story in stories}) < len(stories):
        raise AssertionError("two stories share an id")
    if any(len(s.photos) > 1 and len(s.sentences) not in (0, len(s.photos)) for s in stories):
        raise AssertionError("a story must have one sentence for each photo")
    if list(kind().read(dataset)) != stories:
        raise AssertionError("reading again gives other stories")
