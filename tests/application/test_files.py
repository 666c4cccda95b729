"""The six files stay short, and a client of the documented interface."""

import ast
import importlib
import re

import pytest

from kraal.recipes.impala import files

ROOT = files.bundled()


def test_the_digests_are_those_of_the_shipped_files():
    digests = {name: files.digest(ROOT / name) for name in files.SHIPPED}
    assert digests == files.SHIPPED, f"In {files.__file__}, set SHIPPED = {digests}"
    assert {*files.SHIPPED, "impala_config.py"} == set(files.FILES)


def test_they_come_to_at_most_450_lines():
    assert sum(len((ROOT / name).read_text().splitlines()) for name in files.FILES) <= 450


def names_used(source):
    """Yield the full names that a file imports from kraal and parl, or reaches through a module."""
    tree, modules = ast.parse(source), {"kraal": "kraal", "parl": "parl"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                modules[alias.asname or alias.name] = name = f"{node.module}.{alias.name}"
                yield name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = modules.get(node.value.id)
            if module == "parl" or module in listed("automodule"):
                yield f"{module}.{node.attr}"


def listed(directive):
    page = (ROOT / "docs/interface.md").read_text()
    return re.findall(rf"^\.\. {directive}:: (\S+)", page, re.MULTILINE)


def undocumented(source):
    known = {"parl", "parl.algorithms", *listed("automodule"), *listed("autoclass")}
    for module in ["parl", *listed("automodule")]:
        known.update(f"{module}.{name}" for name in importlib.import_module(module).__all__)
    ours = {name for name in names_used(source) if name.split(".")[0] in ("kraal", "parl")}
    return ours - known


@pytest.mark.parametrize("name", files.FILES)
def test_they_import_only_documented_names(name):
    assert not undocumented((ROOT / name).read_text())


def test_a_private_name_would_be_found():
    source = "from kraal import models\nfrom kraal.store import folder\nmodels.probe"
    assert undocumented(source) == {"kraal.store.folder", "kraal.models.probe"}
