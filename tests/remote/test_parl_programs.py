"""How PARL's scripts and notebooks get their classes into actors."""

import subprocess
import sys


def test_an_unguarded_script_does_not_rerun_but_its_registrations_do(host, tmp_path):
    (tmp_path / "registry.py").write_text(
        "entries = {}\ndef register(name, value): entries[name] = value"
    )
    (tmp_path / "plugin.py").write_text("import registry\nregistry.register('plugin', 1)")
    lines = host.run(
        tmp_path,
        """
        import parl
        import plugin
        import registry
        from parl.remote.client import disconnect

        VALUE = 2
        registry.register("script", VALUE)
        print("above")

        @parl.remote_class(wait=False)
        class Inner:
            def __init__(self):
                super(Inner, self).__init__()

            def answer(self):
                return below()

        @parl.remote_class
        class Outer:
            def work(self):
                return registry.entries, Inner().answer()

        def below():
            return 42

        try:
            Outer()
        except AssertionError as error:
            print("connect" in str(error))
        if True:
            parl.connect(
                "auto",
            )
        print(Outer().work())
        disconnect()
        """,
    )
    assert lines == ["above", "True", "({'plugin': 1, 'script': 2}, 42)"]


def test_a_class_that_uses_an_unpicklable_global_is_rebuilt_from_the_source(host, tmp_path):
    source = """
        import threading
        import parl

        lock = threading.Lock()
        parl.connect("auto")

        @parl.remote_class
        class Actor:
            def work(self):
                with lock:
                    return below()

        OFFSET = 2

        def below():
            return 40 + OFFSET

        print(Actor().work())
    """
    assert host.run(tmp_path, source) == ["42"]


def test_a_class_with_no_file_as_in_a_notebook(host, tmp_path):
    (tmp_path / "beside.py").write_text("ANSWER = 42")
    cell = (
        "import parl\n@parl.remote_class\nclass A:\n"
        " def f(self): return __import__('beside').ANSWER\n"
        "parl.connect('auto')\nprint(A().f())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", cell], cwd=tmp_path, env=host.env, text=True, timeout=120
    )
    assert output == "42\n"
