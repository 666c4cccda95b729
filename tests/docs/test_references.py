"""What the manual names exists, and each setting has a text for the reference."""

import re
import shlex

import click
import pytest

from kraal import recipes as _recipes
from kraal.cli import main as kraal
from kraal.cluster.cli import main as xparl
from tests.docs.pages import PAGES, ROOT, blocks, code_spans, commands, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def settings_of(recipe):
    schema = _recipes.find_recipe(recipe).schema
    return set(schema.model_fields)


def links(page):
    text = re.sub(r"`[^`]+`", "code", prose(page))
    targets = re.findall(r'(?:\]\(|src=")([^)"]+)', text)
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_of(words):
    """Return the flags that the command takes, or None for a program that is not known here."""
    if words[:2] in (["python", "train.py"], ["kraal", "train"]):
        named = [word for word in words[2:3] if word in _recipes.RECIPES]
        recipes = ["impala"] if words[0] == "python" else named or _recipes.RECIPES
        common = {"config", "resume", "auto_resume", "help", "help_all"}
        return common.union(*map(settings_of, recipes))
    if words[0] in ("python", "cd") or len(words) == 1 or words[1].startswith("-"):
        return None
    group = kraal if words[0] == "kraal" else xparl
    command = group.get_command(click.Context(group), words[1])
    assert command, f"{shlex.join(words)} is no command"
    flags = [flag for option in command.params for flag in option.opts + option.secondary_opts]
    own = {"help", *map(key_of, flags)}
    passes_on = command.context_settings.get("ignore_unknown_options")
    return own | flags_of(["kraal", "train", *words[2:]]) if passes_on else own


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
    linked = {ROOT / link.partition("#")[0] for link in links(readme)}
    assert set(pages) <= linked, "Add the page to a table under the README's heading Manual."


@each_page
def test_commands_name_real_scripts_and_flags(page):
    scripts = [code for language, code in blocks(page) if language == "sh"]
    spans = [span.replace("\n", " ") for span in code_spans(page)]
    for words in commands("\n".join([*scripts, *spans])):
        if words[0] == "python" and words[1:] and words[1].startswith("benchmarks/"):
            assert (ROOT / words[1]).is_file(), words
        if (known := flags_of(words)) is not None:
            assert {key_of(word) for word in words if word.startswith("--")} <= known, words


@pytest.mark.parametrize("recipe", _recipes.RECIPES)
def test_every_setting_has_a_docstring(recipe):
    fields = _recipes.find_recipe(recipe).schema.model_fields
    assert [name for name, field in fields.items() if not field.description] == []
