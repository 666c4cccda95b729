"""What the manual names exists, and each recipe's page names all of its settings."""

import re
import shlex

import click
import pytest

from kraal import recipes as _recipes
from kraal.cli import main as kraal
from kraal.cluster.cli import main as xparl
from kraal.recipes import application
from kraal.training.settings import RunSettings
from tests.docs.pages import PAGES, ROOT, blocks, code_spans, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

with application.importing_from(application.bundled()):
    from train import RECIPE as IMPALA


def settings_of(recipe):
    found = IMPALA if recipe == _recipes.APPLICATION else _recipes.find_recipe(recipe)
    return set(found.schema.model_fields)


def links(page):
    text = re.sub(r"`[^`]+`", "code", prose(page))
    targets = re.findall(r'(?:\]\(|src=")([^)"]+)', text)
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page):
    """Yield the words of each command, whether it is in a block or in the text."""
    scripts = (block.replace("\\\n", " ") for block in blocks(page, "sh"))
    lines = [*(line for script in scripts for line in script.splitlines()), *code_spans(page)]
    for line in lines:
        for part in line.split("&&"):
            if part.split()[:1] in (["kraal"], ["xparl"], ["python"]):
                yield shlex.split(part, comments=True)


def flags_of(words):
    """Return the flags that the command takes, or None for a program that is not known here."""
    if words[:2] in (["python", "train.py"], ["kraal", "train"]):
        named = [word for word in words[2:3] if word in _recipes.RECIPES]
        recipes = [_recipes.APPLICATION] if words[0] == "python" else named or _recipes.RECIPES
        return {"config", "resume", "help"}.union(*map(settings_of, recipes))
    if words[0] == "python" or len(words) == 1:
        return None
    group = kraal if words[0] == "kraal" else xparl
    command = group.get_command(click.Context(group), words[1])
    assert command, f"{shlex.join(words)} is no command"
    return {"help", *(key_of(flag) for option in command.params for flag in option.opts)}


def key_of(flag):
    return flag.lstrip("-").partition("=")[0].replace("-", "_")


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / link.partition("#")[0] for link in links(readme)}


@each_page
def test_commands_name_real_scripts_and_flags(page):
    for words in commands(page):
        if words[0] == "python" and words[1:] and words[1].startswith("benchmarks/"):
            assert (ROOT / words[1]).is_file(), words
        if (known := flags_of(words)) is not None:
            assert {key_of(word) for word in words if word.startswith("--")} <= known, words


@pytest.mark.parametrize("recipe", _recipes.RECIPES)
def test_every_setting_is_documented(recipe):
    def named_in(name):
        return set(re.findall(r"\w+", " ".join(code_spans(ROOT / f"docs/{name}.md"))))

    shared = set(RunSettings.model_fields) & named_in("runs")
    assert settings_of(recipe) - shared - named_in(recipe) == set()
