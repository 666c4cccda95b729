"""The manual's pages, and the parts of them that tests look at."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Return the language and the text of each block of code."""
    return _FENCE.findall(page.read_text("utf-8"))


def prose(page):
    return _FENCE.sub("", page.read_text("utf-8"))


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def file_name(code):
    """Return the name in a block's first line, such as `# maze.py`, or None."""
    match = re.match(r"# (\w+\.(?:py|toml|yaml))\n", code)
    return match and match[1]


def commands(script):
    """Yield the words of each command of a shell script that starts Kraal or Python."""
    for line in re.split(r"\n|&&", script.replace("\\\n", " ")):
        if line.split()[:1] in (["kraal"], ["xparl"], ["python"], ["cd"]):
            yield shlex.split(line, comments=True)
