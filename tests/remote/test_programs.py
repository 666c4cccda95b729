"""Whole programs, on both engines: scripts, signals, output and the driver's death."""

import os
import signal
import subprocess
import sys

import psutil

from tests.cluster.support import gone, wait_until


def test_importing_loads_nothing_heavy_and_starts_nothing():
    code = (
        "import sys, threading, kraal.remote, parl.remote\n"
        "print({'ray', 'numpy', 'torch', 'paddle'} & {*sys.modules}, threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set() 1\n"


def test_a_script_needs_no_main_guard_and_sees_its_actors_output(host, tmp_path, capfd):
    (tmp_path / "helper.py").write_text("FACTOR = 3")
    lines = host.run(
        tmp_path,
        """
        import sys
        from kraal import remote
        print("top")

        class Point:
            pass

        @remote.remote_class
        class Actor:
            def work(self):
                import helper
                print("to stdout")
                print("to stderr", file=sys.stderr)
                return below(helper.FACTOR), Point(), Actor.__name__

            def fail(self):
                raise ValueError

        def below(x):
            return 2 * x

        remote.connect("auto")
        actor = Actor()
        number, point, name = actor.work()
        print("got", number, isinstance(point, Point), name)
        try:
            actor.fail()
        except remote.RemoteError as error:
            print("located", 'main.py", line 18' in str(error))
        """,
    )
    assert lines.count("top") == 1
    assert {"got 6 True Actor", "located True"} <= {*lines}
    assert any(line.endswith("to stdout") for line in lines)
    assert "to stderr" in capfd.readouterr().err


def test_signals_to_the_drivers_group_reach_its_own_handlers_and_spare_actors(host, tmp_path):
    source = """
        import os, signal, time
        from kraal import remote

        seen = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, frame: seen.append(number))
        remote.connect("auto")
        actor = remote.spawn(dict, state=1)
        actor.ready()
        os.killpg(0, signal.SIGINT)
        os.killpg(0, signal.SIGTERM)
        time.sleep(0.3)
        print(sorted(seen), actor.submit("get", "state").get())
    """
    assert host.run(tmp_path, source) == ["[2, 15] 1"]


def test_nothing_outlives_a_driver_that_is_killed(host, tmp_path):
    source = """
        import os, re, subprocess, numpy as np
        from kraal import remote

        class Actor:
            def start(self, array):
                return os.getpid(), subprocess.Popen(["sleep", "600"]).pid

            def hold_the_gil(self):
                print("spinning")
                re.match("(a*)*b", "a" * 100)

        remote.connect("auto")
        actors = [remote.spawn(Actor) for _ in range(2)]
        print(*(pid for a in actors for pid in a.submit("start", np.ones(10**6)).get()))
        actors[0].submit("hold_the_gil").get()
    """
    with host.script(tmp_path, source) as driver:
        pids = [int(pid) for pid in driver.stdout.readline().split()]
        assert "spinning" in driver.stdout.readline()
        os.kill(pids[2], signal.SIGSTOP)
        family = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        if sys.platform == "linux" and pids[0] in family:
            mapped = {region.path for region in psutil.Process(pids[0]).memory_maps()}
            assert any("memfd:kraal" in path for path in mapped)  # memory that has no name
        driver.kill()
    assert len(pids) == 4
    wait_until(lambda: all(map(gone, pids + family)))
    wait_until(lambda: not any(cluster["cpus_used"] for cluster in host.status()))


def test_a_forked_child_starts_its_own_actors_and_leaves_its_parents_alone(host, tmp_path):
    source = """
        import multiprocessing
        from kraal import remote

        remote.connect("auto")
        actor = remote.spawn(dict, who="parent")
        actor.ready()

        def child():
            print(remote.spawn(dict, who="child").submit("get", "who").get())
            remote.disconnect()

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        print(actor.submit("get", "who").get())
    """
    assert host.run(tmp_path, source) == ["child", "parent"]


def test_disconnect_closes_actors_files_and_allows_a_new_connection(host, tmp_path):
    source = """
        import os
        from kraal import remote

        class Writer:
            def __init__(self, path):
                self.file = open(path, "w")
                self.file.write("buffered")

        for name in ("first", "second"):
            remote.connect("auto")
            actor = remote.spawn(Writer, os.path.abspath(name))
            actor.ready()
            remote.disconnect()
            try:
                actor.submit("anything").get()
            except remote.ActorDiedError as error:
                print(open(name).read(), "disconnect()" in str(error))
    """
    assert host.run(tmp_path, source) == ["buffered True"] * 2
