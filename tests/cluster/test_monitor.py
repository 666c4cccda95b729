"""The monitor page, in a real browser, and `xparl logs`."""

import os
import re
import shutil
import signal
import urllib.error
import urllib.request

import psutil
import pytest

from kraal import remote
from kraal.remote import _status
from tests.cluster.support import Cluster, free_port, gone, machine, read_each, wait_until
from tests.remote.actors import Plain, pid_of

MARKUP = "<img src=x onerror=\"document.title='run'\"></pre><b>bold</b>"
NAME = "<i>Marked</i>&amp;"
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@pytest.fixture(scope="module")
def cluster():
    with machine(Cluster) as cluster:
        flags = ["--port", cluster.port, "--cpu_num", 2, "--monitor_port", free_port()]
        cluster.link = re.search(r"Monitor: (\S+)", cluster.xparl("start", *flags).stdout)[1]
        yield cluster
        family = [process.pid for process in cluster.processes()]
    assert all(map(gone, family))


@pytest.fixture(scope="module")
def actor(cluster):
    with cluster.connected():
        actor = remote.spawn(type(NAME, (Plain,), {}))
        actor.submit("apply", print, "first" + "\nmore" * 6).get()
        actor.submit("apply", print, f"\x1b[31m{MARKUP}\x1b]0;title\x07").get()
        yield actor


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver (Debian: chromium and chromium-driver)")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in [
        *("--headless", "--disable-gpu", "--no-proxy-server", "--disable-background-networking"),
        *("--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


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

    port = int(bare.strip("/").rpartition(":")[2])
    sockets = read_each(cluster.processes(), lambda process: process.net_connections("tcp"))
    ends = {each.laddr for found in sockets.values() for each in found if each.laddr.port == port}
    assert ends == {("127.0.0.1", port)}
    assert key not in str([*read_each(cluster.processes(), psutil.Process.cmdline).values()])


def test_logs_gives_each_actors_last_lines_as_text(cluster, actor):
    wait_until(lambda: "bold" in fetch(cluster.link).read().decode(), pause=0.5)
    text = cluster.xparl("logs", "--actor", pid_of(actor), "--lines", 2).stdout
    assert text.splitlines()[1:] == [
        f"  {NAME} ({actor.location}, running)",
        "    more",
        f"    {MARKUP}\\x1b]0;title\\x07",
    ]


def test_the_page_follows_a_run_and_a_lost_actor_and_markup_stays_text(cluster, actor, browser):
    def shows(selector, text):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText).join()"
        wait_until(lambda: text in browser.execute_script(script, selector), pause=0.3)

    browser.get(cluster.link)
    shows("#nodes", "1 of 2")
    shows("#nodes", "GiB of")
    shows(".actors", f"{NAME}\trunning\t{actor.location}")
    shows("pre", MARKUP)
    browser.execute_script("document.querySelector('.actors a').click()")
    shows("pre", "first")

    figures = {"recipe": "ppo", "env_name": MARKUP, "steps": 1500, "total_steps": 4000}
    _status.report("<u>run</u>", figures | {"steps_per_second": 321.4, "score": -20.5})
    released = remote.spawn(dict)
    released.ready()
    del released
    os.kill(pid_of(actor), signal.SIGKILL)
    shows("#runs", f"<u>run</u>\tppo\t{MARKUP}\t1,500 of 4,000\t321\t-20.5")
    shows(".actors", f"{NAME}\tlost")
    shows(".actors", "dict\tended")
    shows("pre", MARKUP)

    assert not browser.find_elements("css selector", "img, b, i, u")
    assert browser.title == f"Kraal {cluster.address}"
    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {entry["name"].partition("?")[0] for entry in loaded} == {cluster.link.partition("?")[0]}
    assert not browser.get_log("browser")
