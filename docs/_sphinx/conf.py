"""Sphinx's configuration. The source folder is the repository, so links work in both places."""

import importlib
import re
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

import settings_tables

import kraal

project, release = "Kraal", kraal.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs", "docs/*.md"]
exclude_patterns = [".*", "build", "runs"]
html_theme, html_title = "furo", "Kraal"

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
default_role = "code"  # docstrings write `name`
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "exclude-members": "model_config",
}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
suppress_warnings = [
    "misc.highlighting_failure",  # such a block is shown without colours
    "ref.python",  # a word in a docstring that several classes have as an attribute
]


def navigation(readme: str, pages: set[str]) -> str:
    """Each table under the README's "Manual" is a group of the sidebar. Other pages come last."""
    tables = re.findall(r"(?:^\|.*\n)+", readme.partition("## Manual")[2], re.MULTILINE)
    groups = {t.split("|")[1].strip(): re.findall(r"\]\(([^)#]+)\.md\b", t) for t in tables}
    unplaced, trees = pages - {root_doc}, []
    for caption, names in (groups | {"More": sorted(unplaced)}).items():
        if listed := [name for name in dict.fromkeys(names) if name in unplaced]:
            unplaced -= set(listed)
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *listed, "```"]
            trees.append("\n".join(lines))
    return "\n" + "\n\n".join(trees)


def load_names(package) -> None:
    """Names that load on first use are hidden from autodoc until they are in the package."""
    vars(package).update({name: getattr(package, name) for name in package.__all__})


def fill(app, name: str, source: list[str]) -> None:
    if name == root_doc:
        source[0] += navigation(source[0], app.env.found_docs)
    for package in re.findall(r"^\.\. automodule:: (\S+)", source[0], re.MULTILINE):
        load_names(importlib.import_module(package))
    if name == "docs/settings":
        source[0] = source[0].replace("<!-- settings tables -->", settings_tables.markdown())


def add_index(app, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app) -> None:
    app.connect("source-read", fill)
    app.connect("build-finished", add_index)
