from pathlib import Path

import pytest

from kraal.envs.pathfinding import read_instances, read_map

MAP = "type octile\nheight 3\nwidth 5\nmap\n..@.G\n.TS.W\n...O.\n"
SCEN = (
    "version 1\n"
    "0\tm.map\t5\t3\t0\t0\t4\t0\t6.8\n"
    "0\tm.map\t5\t3\t1\t2\t3\t1\t2.4\n"
    "1\tm.map\t5\t3\t3\t0\t0\t0\t5.4\n"
    "1\tm.map\t5\t3\t0\t1\t2\t2\t3\n"
)
SHARED = Path(__file__).parents[3] / "shared" / "mapf"


def read(folder, map_text=MAP, scen_text=SCEN, agents=2, count=2):
    for name, text in (("m.map", map_text), ("m.scen", scen_text)):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_instances(folder / "m.map", folder / "m.scen", agents, count)


FORMS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: text + "\n \t\n\n",
    "no last newline": lambda text: text.rstrip(),
    "spaces": lambda text: text.replace("\t", "  ").replace("\n", " \n"),
    "map in a folder": lambda text: text.replace("m.map", "my maps\\m.map"),
    "latin-1 folder": lambda text: text.replace("m.map", "été/m.map").encode("latin-1"),
    "no version": lambda text: text.removeprefix("version 1\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_read_the_same_however_saved(tmp_path, caplog, form):
    first, second = read(tmp_path, FORMS[form](MAP), FORMS[form](SCEN))
    assert first.walls.tolist() == [[0, 0, 1, 0, 0], [0, 1, 0, 0, 1], [0, 0, 0, 1, 0]]
    assert (first.starts.tolist(), first.goals.tolist()) == ([[0, 0], [2, 1]], [[0, 4], [1, 3]])
    assert (second.starts.tolist(), second.goals.tolist()) == ([[0, 3], [1, 0]], [[0, 0], [2, 2]])
    assert second.walls is first.walls
    assert not caplog.records


BAD_MAPS = {
    "ragged": (MAP.replace(".TS.W", ".TS."), "line 6: the row has 4 cells"),
    "unknown": (MAP.replace("T", "#"), "line 6: character 2 is '#'"),
    "short": (MAP.replace("height 3", "height 4"), "line 7: the map ends after 3 rows"),
    "long": (MAP.replace("height 3", "height 2"), "line 7: the map has more rows"),
    "too wide": (MAP.replace("width 5", "width 4097"), "line 3: the width must be 1 to 4096"),
    "huge": (MAP.replace("height 3", "height " + "9" * 5000), "line 2: the height must be"),
    "negative": (MAP.replace("height 3", "height -3"), "line 2: the height must be"),
    "no width": (MAP.replace("width 5\n", ""), "line 3: a map starts with"),
    "endless row": (MAP.replace("..@.G", "." * 100_000), "line 5: the line is too long"),
    "empty": ("", "line 1: a map starts with"),
    "a scenario": (SCEN, "line 1: a map starts with"),
    "utf-16": (MAP.encode("utf-16"), "line 1: this is not UTF-8"),
    "stray byte": (MAP.encode().replace(b"T", b"\xe9"), "line 6: this is not UTF-8"),
}
BAD_SCENARIOS = {
    "on a wall": ("3\t0\t0\t0", "2\t0\t0\t0", "line 4: the start at row 0, column 2 is on an obs"),
    "outside": ("2\t2\t3", "2\t3\t3", "line 5: the goal .* outside"),
    "cut off": ("2\t2\t3", "4\t2\t3", "line 5: the goal .* cut off"),
    "same start": ("1\t2\t3\t1", "0\t0\t3\t1", "line 3: the start .* also the start"),
    "same goal": ("1\t2\t3\t1", "1\t2\t4\t0", "line 3: the goal .* also the goal"),
    "other size": ("5\t3\t0\t1", "3\t5\t0\t1", "line 5: the row is for a map of width 3"),
    "missing column": ("\t2.4", "", "line 3: expected 9 columns"),
    "extra column": ("\t2.4", "\t2.4\t7", "line 3: '2.4' is not a whole number"),
}


@pytest.mark.parametrize("fault", BAD_MAPS)
def test_a_bad_map_is_named_with_its_line(tmp_path, fault):
    text, message = BAD_MAPS[fault]
    with pytest.raises(ValueError, match=rf"m\.map, {message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("fault", BAD_SCENARIOS)
def test_a_bad_scenario_is_named_with_its_line(tmp_path, fault):
    old, new, message = BAD_SCENARIOS[fault]
    with pytest.raises(ValueError, match=rf"m\.scen, {message}"):
        read(tmp_path, scen_text=SCEN.replace(old, new))


@pytest.mark.parametrize(("agents", "count", "remedy"), [(5, 1, "5 agents"), (2, 3, "at most 2")])
def test_too_few_rows(tmp_path, agents, count, remedy):
    with pytest.raises(ValueError, match=rf"m\.scen, line 5: .* after 4 rows.*{remedy}"):
        read(tmp_path, agents=agents, count=count)


def test_a_scenario_for_another_map_is_remarked_on(tmp_path, caplog):
    read(tmp_path, scen_text=SCEN.replace("m.map", "other.map"))
    assert "written for other.map" in caplog.text


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
def test_a_published_benchmark():
    paths = SHARED / "random-32-32-10.map", SHARED / "random-32-32-10-random-1.scen"
    (instance,) = read_instances(*paths, agents=400)
    assert read_map(paths[0]).sum() == paths[0].read_text().count("@")
    assert (instance.starts[0].tolist(), instance.goals[0].tolist()) == ([6, 11], [18, 7])
