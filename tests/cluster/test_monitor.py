"""The monitor page, in a real browser, and `xparl logs`. The last test restarts the cluster."""

import os
import re
import shutil
import signal
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from kraal import remote
from kraal.remote import _current
from kraal.remote._ray import board
from kraal.store.history import read_history
from tests.cluster.support import Cluster, free_port, gone, machine, read_each, wait_until
from tests.remote.actors import Plain, pid_of

MARKUP = "<img src=x onerror=\"document.title='run'\"></pre><b>bold</b>"
NAME = "<i>Marked</i>&amp;"
LONG_NAME = "PartiallyObservableWarehouseRolloutWorker"
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def start(cluster):
    flags = ["--port", cluster.port, "--cpu_num", 3, "--monitor_port", cluster.monitor_port]
    cluster.link = re.search(r"Monitor: (\S+)", cluster.xparl("start", *flags).stdout)[1]


@pytest.fixture(scope="module")
def cluster():
    with machine(Cluster) as cluster:
        cluster.monitor_port = free_port()
        start(cluster)
        with cluster.connected():
            yield cluster
        family = [process.pid for process in cluster.processes()]
    assert all(map(gone, family))


@pytest.fixture(scope="module")
def actor(cluster):
    actor = remote.spawn(type(NAME, (Plain,), {}))
    actor.submit("apply", print, "first" + "\nmore" * 6).get()
    actor.submit("apply", print, f"\x1b[31m{MARKUP}\x1b]0;title\x07").get()
    return actor


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver (Debian: chromium and chromium-driver)")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["--headless", "--disable-gpu", "--no-proxy-server", "--disable-background-networking"]
    flags += ["--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)"
        return self.run(script, selector)

    def shows(self, selector, *patterns):
        """Wait for one element in which all the patterns are found, and return its text."""
        deadline = time.monotonic() + 90
        while True:
            for text in (texts := self.texts(selector)):
                if all(re.search(pattern, text) for pattern in patterns):
                    return text
            assert time.monotonic() < deadline, texts
            time.sleep(0.3)

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def await_refresh(self):
        self.run("document.querySelector('main h2').id = 'old'")
        wait_until(lambda: not self.texts("#old"), pause=0.3)


@pytest.fixture
def page(cluster, browser):
    page = Page(browser)
    page.resize(1280)
    browser.get(cluster.link)
    return page


def test_the_page_needs_its_own_key_and_listens_on_loopback(cluster):
    bare, _, key = cluster.link.partition("?key=")
    assert key != cluster.token and len(key) >= 32
    assert cluster.link in cluster.xparl("status").stdout
    assert cluster.address in fetch(cluster.link).read().decode()
    for url in (bare, f"{bare}?key=", f"{bare}?key={cluster.token}", f"{bare}x?key=%C3%A9"):
        with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
            fetch(url)
        assert cluster.address not in refusal.value.read().decode()
    with pytest.raises(urllib.error.HTTPError, match="405"):
        fetch(cluster.link, data=b"")

    port = cluster.monitor_port
    sockets = read_each(cluster.processes(), lambda process: process.net_connections("tcp"))
    ends = {each.laddr for found in sockets.values() for each in found if each.laddr.port == port}
    assert ends == {("127.0.0.1", port)}
    assert key not in str([*read_each(cluster.processes(), psutil.Process.cmdline).values()])


def test_markup_stays_text_and_a_link_keeps_the_focus(cluster, actor, page):
    page.shows("#nodes", "1 of 3", "GiB of")
    page.shows(".actors tbody", re.escape(NAME), "running", actor.location, re.escape(MARKUP))
    page.browser.find_element("tag name", "body").send_keys("\t")
    page.await_refresh()
    assert page.run("return document.activeElement.innerText") == "Show 8 lines"
    page.run("document.activeElement.click()")
    page.shows("pre", "first")

    assert not page.texts("img, b, i, u")
    assert page.browser.title == f"Kraal {cluster.address}"
    page.await_refresh()
    loaded = page.run("return performance.getEntriesByType('resource')")
    assert {entry["name"].partition("?")[0] for entry in loaded} == {cluster.link.partition("?")[0]}
    assert not page.browser.get_log("browser")


def test_an_actor_that_raises_is_marked_with_its_traceback_also_in_logs(cluster, actor, page):
    def broken(self):
        raise OSError("no level file")

    with pytest.raises(remote.RemoteError):
        remote.spawn(type(LONG_NAME, (), {"__init__": broken})).ready()
    with pytest.raises(remote.RemoteError):
        actor.submit("apply", int, "seven").get()
    page.shows(".actors tbody", LONG_NAME, "failed", "in broken", "OSError: no level file")
    page.shows(".actors tbody", "Marked", "running", "raised an error", "Traceback", "'seven'")

    lines = cluster.xparl("logs", "--actor", pid_of(actor), "--lines", 2).stdout.splitlines()
    assert lines[1:4] == [
        f"  {NAME} ({actor.location}, running)",
        "    more",
        f"    {MARKUP}\\x1b]0;title\\x07",
    ]
    assert "Traceback" in lines[5] and "ValueError" in lines[-1]


def test_a_progress_bar_shows_its_last_state_and_wide_spaces_stay(actor, page):
    actor.submit("apply", print, "你好\u3000世界\n\r10% |#  |\r50% |## |\r99% |###|", end="").get()
    text = page.shows("pre", "99%")
    assert text.splitlines()[-2:] == ["你好\u3000世界", "99% |###|"]


def test_a_crash_stays_in_view_after_many_good_ends(cluster, actor, page):
    os.kill(pid_of(actor), signal.SIGKILL)
    page.shows(".actors tbody", "Marked", "lost")
    released = remote.spawn(dict)
    released.ready()
    del released
    page.shows(".actors tbody", r"dict\s+ended")
    unplaceable = remote.remote_class(n_gpu=1)(Plain)  # these take no time to start
    for each in [remote.spawn(unplaceable) for _ in range(55)]:
        each.kill()
    page.shows("section", "not shown: 6")
    page.shows(".actors tbody", "Marked", "lost", "99%")

    posts = _current.engine._head.board
    posts.post(board.OUTPUT + "forgotten", ["of an actor that Ray no longer lists"])
    kept = set(posts.ids(board.OUTPUT)) - {"forgotten"}
    board.clear_old_posts(posts)
    assert set(posts.ids(board.OUTPUT)) == kept and kept


RUNS = """
    import contextlib, gymnasium, kraal, time
    from gymnasium.envs.classic_control import CartPoleEnv

    class Brittle(CartPoleEnv):
        def step(self, action):
            if "kraal-actor-" in __import__("os").getcwd():
                raise ArithmeticError("the pole <b>snapped</b>")
            return super().step(action)

    def train(folder, env="CartPole-v1", total_steps=10**8, **more):
        settings = {"actor_num": 1, "env_num": 2, "epochs": 1, "target_reward": 1e9}
        kraal.train("ppo", env, run_dir=folder, total_steps=total_steps, **settings, **more)

    def watched(progress):
        if progress.steps > 500:
            print("watch me")
            input()

    kraal.remote.connect("auto")
    train("a/seed0", total_steps=500)
    with contextlib.suppress(Exception):
        train("c/seed0", Brittle)
    train("b/seed0", callbacks=watched, log_metrics_interval_steps=100)
"""


@pytest.mark.timeout(900)
def test_runs_show_their_progress_their_silence_and_how_they_ended(cluster, page, tmp_path):
    with cluster.script(tmp_path, RUNS) as program:
        assert any("watch me" in line for line in program.stdout)
        last = read_history(tmp_path / "b/seed0")[-1]
        page.shows("#runs tbody", "b/seed0", "running", "steps/s", "at most .* left", r"best \d")
        points = page.run("return document.querySelector('#runs polyline').points.length")
        assert points >= 2
        silent = page.shows("#runs tbody", "b/seed0", r"No report for \d+ s")
        assert "steps/s" not in silent and "left" not in silent
    steps = f"{last['sample_steps'] + 128} of 100,000,000"  # the callback held up the next line
    page.shows("#runs tbody", f"{tmp_path}/b/seed0", r"killed \d+ s ago", steps, r"best \d")

    last = read_history(tmp_path / "a/seed0")[-1]
    score = f"{last['mean_episode_rewards']:.3g}"
    page.shows("#runs tbody", f"{tmp_path}/a/seed0", "finished", "512 of 500", score, r"\t\d+ s\t")
    page.shows("#runs tbody", "c/seed0", "failed", "the pole <b>snapped</b>")
    page.shows(".actors tbody", "failed", "in step", "ArithmeticError")
    page.shows("h3", "main.py", "killed")
    assert not page.texts("b")


def test_a_program_that_raises_has_failed(cluster, page, tmp_path):
    source = "from kraal import remote; remote.connect('auto'); {}['level']"
    with cluster.script(tmp_path, source) as program:
        assert program.wait(120) == 1
    page.shows("section", "main.py.*failed", "KeyError: 'level'")


def test_a_killed_node_is_marked_lost(cluster, page):
    before = set(cluster.processes())
    cluster.xparl("connect", "--address", cluster.address, "--cpu_num", 7)
    page.shows("#nodes tbody", "running", "0 of 7")
    (node,) = (record for record in cluster.records() if not record["head"])
    assert psutil.Process(node["pid"]) not in before
    psutil.Process(node["pid"]).kill()
    page.shows("#nodes tbody", r"lost \d+ s ago")


@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_is_off_the_screen(page, width):
    page.resize(width)
    page.shows(".actors tbody", LONG_NAME)
    right_edges = (
        "[...document.querySelectorAll('main *')].map(e => e.getBoundingClientRect().right)"
    )
    assert page.run(f"return Math.max(...{right_edges})") <= width
    assert page.run("return document.documentElement.scrollWidth") <= width
    cell = page.run("return getComputedStyle(document.querySelector('.actors td')).display")
    assert cell == ("block" if width == 390 else "table-cell")
    if folder := os.environ.get("KRAAL_SCREENSHOTS"):  # for a look at the page
        page.resize(width, 3000)
        page.browser.save_screenshot(Path(folder, f"monitor-{width}.png"))


def test_a_stopped_cluster_gets_a_notice_in_view_and_a_restarted_one_another(cluster, page):
    page.run("getSelection().selectAllChildren(document.querySelector('main h2'))")
    page.run("scrollTo(0, 10000)")
    page.shows("#notice", "Paused")
    remote.disconnect()
    cluster.xparl("stop")
    page.shows("#notice", "not answering", r"from .*\d:\d\d:\d\d")
    assert page.run("return scrollY") > 0
    assert page.run("return document.elementFromPoint(100, 10).id") == "notice"
    before = "getComputedStyle(document.querySelector('.running'), '::before').content"
    assert page.run(f"return {before}") == '"was "'
    start(cluster)
    page.shows("#notice", "Open the new link")
