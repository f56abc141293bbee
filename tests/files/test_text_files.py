"""Bytes become the very text that was saved, however short or odd it is."""

from pathlib import Path

import pytest

from storyctl.api import StoryctlError, read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le"]
TEXTS = {
    "empty": "",
    "short": "{}",
    "short-accent": "1,é",
    "mis-decoded": "1,itâ€™s Ã¢â‚¬Å“funÃ¢â‚¬Â\x9d at the cafÃƒÆ’Ã‚Â©",
    "declared": '<meta charset="windows-1252"> café',
    "chinese": "1,我们去了湖边。🙂",
    "zero": '{"1": "a\0b"}',
    "late-accent": "1,we went to the lake .\r\n" * 500 + "2,café",
}


@pytest.fixture
def read(tmp_path):
    def read_bytes(content):
        (path := tmp_path / "file").write_bytes(content)
        return read_text(path)

    return read_bytes


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_unicode_is_read_exactly_and_silently(read, caplog, text):
    assert {name: read(text.encode(name)) for name in UNICODE} == dict.fromkeys(UNICODE, text)
    assert not caplog.records


@pytest.mark.parametrize(
    "text", ["é", "café", "1,didn’t", "“€5” … ½", TEXTS["late-accent"]], ids=len
)
def test_windows_text_is_read_exactly_with_a_warning(read, caplog, text):
    assert read(text.encode("cp1252")) == text
    assert "Windows-1252" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        (Path(__file__).parents[2] / "docs" / "story.jpg").read_bytes(),
        "cut short".encode("utf-16")[:-1],
        b"undefined \x81 in Windows-1252",
    ],
    ids=len,
)
def test_binary_and_damaged_files_are_refused(read, content):
    with pytest.raises(StoryctlError, match="not readable text"):
        read(content)
