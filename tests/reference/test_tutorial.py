"""Runs the tutorial's commands on a terminal, and expects the output that the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from test_live import PROGRAM, ROOT


def words_of(text):
    """Numbers with a point or a unit follow the machine."""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)
    text = re.sub(
        r"\b[0-9a-f]{16}\b|\d+[.:]\d+\S*|\d+ (?=s\b|min\b|tok/s|thread|kernels|shapes)", "", text
    )
    return " ".join(re.sub(r"\d+%", "", text).replace("threads", "thread").split())


def test_the_tutorial(tmp_path):
    blocks = re.findall(r"```(sh|text)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    tools = [Path(PROGRAM).parent, Path(sys.executable).parent, os.environ["PATH"]]
    environment = os.environ | {"PATH": ":".join(map(str, tools)), "TERM": "dumb"}
    folder = tmp_path / "empty"
    folder.mkdir()
    shown = ""
    for kind, block in blocks:
        if kind == "text":
            for part in block.split("...\n"):
                assert words_of(part) in words_of(shown), shown
            continue
        (tmp_path / "block.sh").write_text(block)
        command = ["script", "-qec", f"stty cols 110; bash -e {tmp_path / 'block.sh'}", "/dev/null"]
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        shown = done.stdout.decode()
        assert done.returncode == 0, shown
    assert [kind for kind, _ in blocks].count("text") == 3
    assert (folder / "report.html").exists()
    assert "SmolLM2-135M-Instruct" in (folder / "assistant/README.md").read_text()
