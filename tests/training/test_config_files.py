"""What `read_file` makes of TOML, YAML and JSON, before a schema types the settings."""

import io
import json
import math
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from kraal.settings.inputs import read_file


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(kind, text, **saving):
        file = tmp_path_factory.getbasetemp() / f"config.{kind}"
        file.write_text(text, **{"encoding": "utf-8"} | saving)
        return read_file(file)

    return read


NESTED = {
    "env_kwargs": {"size": 9, "noise": 0.001, "slippery": False, "goal": None, "name": "12"},
    "wrappers": ["mine:Clip", "mine:Stack"],
    "schedule": [[0, 0.001], [20000, 0.0005]],
}
FILES = {
    "toml": """wrappers = ["mine:Clip", 'mine:Stack']  # in this order; it's None of True's
schedule = [[0, 1e-3], [20_000, 5e-4]]
[env_kwargs]
size = 9
noise = 1e-3
slippery = False
goal = None
name = "12"
""",
    "yaml": """wrappers: [mine:Clip, mine:Stack]
schedule:
- [0, 1e-3]
- [20_000, 5e-4]
env_kwargs:
\tsize: 9
\tnoise: 1e-3
\tslippery: False
\tgoal:
\tname: "12"
""",
    "json": """{"wrappers": ["mine:Clip", "mine:Stack",],
"schedule": [[0, 1e-3], [20_000, 5e-4]],
"env_kwargs": {"size": 9, "noise": 1e-3, "slippery": False, "goal": None, "name": "12"},}
""",
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    "saving", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}, {"encoding": "utf-16"}], ids=str
)
def test_lists_and_tables_arrive_typed(read, kind, saving):
    values = read(kind, FILES[kind], **saving)
    assert json.dumps(values, sort_keys=True) == json.dumps(NESTED, sort_keys=True)


@pytest.mark.parametrize("kind", FILES)
def test_spaces_pasted_from_a_web_page_are_spaces(read, kind):
    assert read(kind, re.sub(r"(?m)(?<=^-) |(?<=[=:]) |\t", "\xa0", FILES[kind])) == NESTED
    assert read(kind, SETTING[kind].format("a\xa0b")) == {"x": "a\xa0b"}


SETTING = {"toml": 'x = "{}"', "yaml": "x: {}", "json": '{{"x": "{}"}}'}


@pytest.mark.parametrize("kind", FILES)
def test_a_windows_code_page_is_harmless_in_a_comment_and_named_in_a_value(read, kind):
    comment = "// réglages\n" if kind == "json" else "# réglages\n"
    assert read(kind, comment + FILES[kind], encoding="cp1252") == NESTED
    with pytest.raises(ValueError, match="'x' has text that is not UTF-8"):
        read(kind, SETTING[kind].format("café"), encoding="cp1252")


def test_json_may_have_comments(read):
    text = '{ // it\'s "mine"\n"a": {"size": 9 // nine\n}, /* "b": 1,\n*/ "c": "x // y /* z */"}'
    assert read("json", text) == {"a": {"size": 9}, "c": "x // y /* z */"}


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("1, -2, +3, 0, 1_000, 0x1F", [1, -2, 3, 0, 1000, 31]),
        ("1e-3, 1E6, 1.5e3, .5, 2., -0.25", [0.001, 1e6, 1500.0, 0.5, 2.0, -0.25]),
        (".inf, -.INF, inf", [math.inf, -math.inf, math.inf]),
        ("true, True, FALSE, yes, No, on, off", [True, True, False, True, False, True, False]),
        ("null, ~, None, none", [None] * 4),
        ("'1', \"no\", 'none', !!str 2, !!float 1e-3", ["1", "no", "none", "2", 0.001]),
        ("0110, 1:30, 2024-01-02, 1.2.3, e5", ["0110", "1:30", "2024-01-02", "1.2.3", "e5"]),
        ("!!python/tuple [0, 1], {2: y}", [[0, 1], {"2": "y"}]),
    ],
)
def test_yaml_scalars_in_a_list_are_typed_as_people_mean_them(read, words, meant):
    assert repr(read("yaml", f"values: [{words}]")["values"]) == repr(meant)


def test_a_settings_own_yaml_scalar_is_left_for_its_type_to_read(read):
    values = read("yaml", "run_dir: 1.10\nenv_name: no\nlr: &lr 1e-3\nsteps: [[0, *lr]]")
    assert values == {"run_dir": "1.10", "env_name": "no", "lr": "1e-3", "steps": [[0, 0.001]]}


def test_yaml_merges_tables_and_the_nearest_wins(read):
    values = read("yaml", "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}")
    assert values["c"] == {"x": 3, "y": 1, "z": 2}


@pytest.mark.parametrize("text", ["", "# nothing yet", "---\n", "{}"])
def test_an_empty_yaml_file_sets_nothing(read, text):
    assert read("yaml", text) == {}


def test_toml_takes_pythons_words_as_values_and_nowhere_else(read):
    text = """a = [True, False,\n None]\nb = {None = none, True.x = True}\nc = "x = True"
d = '''\nx = None\n'''\ne = \"\"\"\\\"\"\"\nx = True\"\"\"\nf = 'C:\\'\ng = True"""
    assert read("toml", text) == {
        "a": [True, False, None],
        "b": {"None": None, "True": {"x": True}},
        "c": "x = True",
        "d": "x = None\n",
        "e": '"""\nx = True',
        "f": "C:\\",
        "g": True,
    }


texts = st.text("ab =,[#'\"\\.True", max_size=12) | st.sampled_from(["x = None", "12", "no"])
values = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=4),
)


@given(st.lists(values, max_size=4))
def test_what_a_library_writes_is_read_back(read, value):
    assert repr(read("toml", f"x = {json.dumps(value)}")["x"]) == repr(value)
    yaml, written = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version = (1, 1)  # as PyYAML writes it, with quotes around "no"
    yaml.dump({"x": value}, written)
    assert repr(read("yaml", written.getvalue().partition("---")[2])["x"]) == repr(value)
    assert repr(read("json", f'{{"x": {json.dumps(value)},}}')["x"]) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("yaml", "seed: 1\nsteps: [(0, 1e-3), (5, 1e-4)]", r"line 2 has a tuple.*\[a, b\]"),
        ("yaml", "env_kwargs:\n  shape: (84, 84)", "line 2 has a tuple"),
        ("yaml", "? [a]\n: 1", "line 1.*must be a name"),
        ("yaml", "a: {<<: 1}", "line 1.*mappings for merging"),
        ("yaml", "a: {b: 1, b: 2}", "sets b twice"),
        ("yaml", "a: &a [*a]", "alias holds itself"),
        ("yaml", "just words", "no keys"),
        ("yaml", "a:\n\tb: 1\n  c: 2", "line 3.*tabs or with spaces"),
        ("toml", "a = Trueish", "line 1"),
        ("json", "```json\n{}\n```", "line 1, '```json'"),
        ("json", '{"a": {"b": 1, "b": 2}}', "sets b twice"),
        ("json", r'{"a": {"b": "C:\temp"}}', "two backslashes"),
        ("toml", "a = 1\na = 2", "line 2, 'a = 2': Cannot overwrite"),
        ("toml", "a = [1,", "line 1"),
        ("yaml", "a: 1\n---\nb: 2", "another document"),
        ("yaml", "a: \x01", "special characters"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, kind, text, words):
    with pytest.raises(ValueError, match=words):
        read(kind, text)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("path", [r"C:\Users\me", r"C:\data", r"C:\runs\new", r"runs\test"])
def test_a_windows_path_is_read_whole_or_refused(read, kind, path):
    form = SETTING[kind].replace(": {}", ': "{}"')
    with pytest.raises(ValueError, match="two backslashes"):
        read(kind, form.format(path))
    assert read(kind, form.format(path.replace("\\", "\\\\"))) == {"x": path}
    if kind == "yaml":
        assert read(kind, SETTING[kind].format(path)) == {"x": path}


def doubling(form):
    lines = [f"a{i}: &a{i} {form.format(f'*a{i - 1}, *a{i - 1}')}" for i in range(1, 60)]
    return "\n".join(["a0: &a0 {x: 1}", *lines, ""])


HARD = {
    "blank.toml": ("\n" * 900_000 + "# x", "read"),
    "spaces.toml": ("a =" + " " * 900_000 + "1", "read"),
    "quotes.toml": ('a = "' + '\\"' * 400_000, "syntax"),
    "dots.toml": ("a." * 400_000 + "a = 1", "dotted key"),
    "quoted-dots.toml": ("[" + '"a" . ' * 150_000 + "a]", "dotted key"),
    "deep.toml": ("a = " + "[" * 900_000, "too deeply"),
    "deep.json": ("[" * 900_000, "too deeply"),
    "comments.json": ("{}" + " /*" * 30_000, "syntax"),
    "deep.yaml": ("- " * 400_000, "too deeply"),
    "aliases.yaml": (doubling("[{}]"), "aliases expand"),
    "alias-key.yaml": (doubling("[{}]") + "? *a59\n: 1", "must be a name"),
    "merges.yaml": (doubling("{{<<: [{}]}}"), "aliases expand"),
}
READER = """
import pathlib, resource, sys
from kraal.settings.inputs import read_file
resource.setrlimit(resource.RLIMIT_DATA, (500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for name in sys.argv[1:]:
    try:
        read_file(pathlib.Path(name))
        print("read")
    except ValueError as error:
        print(error)
"""


def test_files_that_could_stall_a_parser_are_answered_under_a_cap_on_memory(tmp_path):
    for name, (text, _) in HARD.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", READER, *HARD]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (name, (_, words)), answer in zip(HARD.items(), done.stdout.splitlines(), strict=True):
        assert words in answer, name
