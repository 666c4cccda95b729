"""The manual's pages, and the parts of them that tests look at."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in _FENCE.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return _FENCE.sub("", page.read_text("utf-8"))


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


def file_name(code):
    """Return NAME.py for a block whose first line is `# NAME.py`, or None."""
    match = re.match(r"# (\w+\.py)\n", code)
    return match and match[1]
