import sys

import pytest


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Put a shell script first on PATH as `java`."""
    if sys.platform == "win32":
        pytest.skip("the fake Java is a shell script")

    def install(script):
        program = tmp_path / "fake bin" / "java"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=":")
        return program

    return install
