import pytest

from storyctl.api import StoryctlError
from storyctl_plugins.rewards.word_vectors import read_word_vectors

GLOVE = "dog 1 2\n. . . 9 9\ncat 3 -4e-1\n"


@pytest.mark.parametrize(
    "content",
    [
        GLOVE.encode(),
        f"3 2\n{GLOVE}".encode(),
        GLOVE.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        GLOVE.replace(" ", "\t").encode(),
        GLOVE.encode("utf-16"),
    ],
)
def test_vectors_are_read_as_people_save_them(tmp_path, content):
    (path := tmp_path / "vectors.txt").write_bytes(content)
    found = read_word_vectors(path, ["cat", "bird", "dog"])
    assert found.ravel().tolist() == pytest.approx([3, -0.4, 0, 0, 1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog 1 2\ncat 3\n", "line 2: too few numbers"),
        ("dog 1 2\ncat 3 nan\n", "line 2: this is not a word vector"),
        ("bird 1 2\n", "none of the vocabulary's words"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(tmp_path, text, message):
    (path := tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(StoryctlError, match=message):
        read_word_vectors(path, ["cat", "dog"])
