"""Install the wheel into a Windows Python under Wine, and run tests/systems there.

    python .ci/check_windows.py [--build-only | PYTEST'S ARGUMENTS]

The argument `-m slow` runs the test of a cluster, which takes a minute and may crash Wine 8 itself.
It needs micromamba, and Debian's wine, wine64, gcc-mingw-w64-x86-64-win32 and iproute2. What it
builds stays in build/windows, until the dependencies or this file change.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "windows"
PYTHON, PREFIX, VENV = BUILD / "python", BUILD / "prefix", BUILD / "an env"
UV = (sys.executable, "-m", "uv", "--quiet", "pip")
SYSTEMS, VERSIONS = ("windows", "aarch64-apple-darwin"), ("3.11", "3.12", "3.13")
TEST_TOOLS = ("pip", "pytest", "pytest-timeout", "hypothesis", "ipykernel", "nbclient", "wandb")
TIMEOUT_S, WINE_CRASHED = 600, 99
# Programs would wait for ever for a server that has crashed, so whichever ends first decides.
IN_WINE = f"""
ip link set lo up
(wineserver --foreground --persistent; exit {WINE_CRASHED}) & server=$!
sleep 0.5
wine "$@" > >(cat) 2>&1 & program=$!
wait -n $server $program
status=$?
wineserver --kill
exit $status
"""

# Wine 8 lacks three things that Windows has. The first is a call that OpenMP makes for affinities.
WINE = {
    "KMP_AFFINITY": "disabled",
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=;winemenubuilder.exe=",
    "LC_ALL": "C.UTF-8",  # for the names of files. Python's own streams stay at code page 1252.
}
# The second is where libraries in Rust get their random numbers.
PROCESS_PRNG = """
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) {
    return SystemFunction036(data, size);
}
"""
# The third is a call that proclimits binds at import. This one always fails, which it allows for.
SITE_CUSTOMIZE = "import ctypes\nctypes.WinDLL.GetProcessInformation = staticmethod(lambda *_: 0)\n"


def main() -> None:
    if missing := [
        n for n in ("wine", "micromamba", "x86_64-w64-mingw32-gcc") if not shutil.which(n)
    ]:
        sys.exit(f"{', '.join(missing)} cannot be found.\n{__doc__}")
    build()
    if sys.argv[1:] == ["--build-only"]:
        return
    with tempfile.TemporaryDirectory(prefix="kraal") as temporary:
        folder = Path(temporary)
        os.environ["KRAAL_HOME"] = str(folder / "home")
        run(sys.executable, "-m", "uv", "--quiet", "build", "--wheel", "--out-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        python = VENV / "Scripts" / "python.exe"
        install = ("install", "--quiet", "--no-deps", "--force-reinstall", "--no-compile")
        wine(python, "-m", "pip", *install, on_windows(wheel))

        # tests/systems resumes this run, which has an emulator's state, and then Linux does again.
        train, moved = (sys.executable, "-m", "kraal", "train"), folder / "moved"
        pong = (
            "dqn",
            "--env_name=PongNoFrameskip-v4",
            "--deterministic=true",
            "--replay_size=1000",
        )
        run(*train, *pong, "--learning_starts=100", "--total_steps=128", f"--run_dir={moved}")
        tests = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", "tests/systems")
        wine(python, *tests, *sys.argv[1:], KRAAL_MOVED_RUN=on_windows(moved))
        run(*train, f"--resume={moved}", "--total_steps=384")
    print(f"{wheel.name} works under Wine.")


def build() -> None:
    sources = (Path(__file__), ROOT / "pyproject.toml", ROOT / "constraints.txt")
    stamp = BUILD / hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    if stamp.exists():
        return
    check_wheels_exist()
    shutil.rmtree(BUILD, ignore_errors=True)
    PREFIX.mkdir(parents=True)
    conda = ("--override-channels", "--channel", "conda-forge", "--platform", "win-64")
    run("micromamba", "create", "--quiet", "--yes", "--prefix", PYTHON, *conda, "python=3.11")
    site = PYTHON / "Lib" / "site-packages"
    wanted = ("-c", ROOT / "constraints.txt", "-r", ROOT / "pyproject.toml", *TEST_TOOLS)
    run(*UV, "install", "--target", site, *wheels_for("windows", "3.11"), *wanted)
    (site / "sitecustomize.py").write_text(SITE_CUSTOMIZE)

    wine("winecfg", "-v", "win10")
    library = PREFIX / "drive_c" / "windows" / "system32" / "bcryptprimitives.dll"
    (BUILD / "prng.c").write_text(PROCESS_PRNG)
    run("x86_64-w64-mingw32-gcc", "-shared", "-o", library, BUILD / "prng.c", "-ladvapi32")
    # Users have one, and its python.exe only launches the real one.
    options = ("--system-site-packages", "--without-pip")
    wine(PYTHON / "python.exe", "-m", "venv", *options, on_windows(VENV))
    stamp.touch()


def check_wheels_exist() -> None:
    """`pip install .` then needs no compiler."""
    for system in SYSTEMS:
        for version in VERSIONS:
            run(*UV, "compile", ROOT / "pyproject.toml", *wheels_for(system, version))


def wheels_for(system: str, version: str) -> tuple[str, ...]:
    return "--python-platform", system, "--python-version", version, "--only-binary", ":all:"


def on_windows(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def run(*words: object) -> None:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")


def wine(*words: object, **variables: str) -> None:
    """It has only loopback, and none of its processes outlives the command.

    Its output goes through a pipe, since Python under Wine cannot write to a file of Linux's.
    """
    alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid():
        alone.append("--map-root-user")
    command = [*alone, "bash", "-c", IN_WINE, "wine", *map(str, words)]
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_"))}
    options = {"stdin": subprocess.DEVNULL, "cwd": ROOT, "timeout": TIMEOUT_S}
    for _ in range(3):
        status = subprocess.run(command, env=env | WINE | variables, **options).returncode
        if status != WINE_CRASHED:
            break
        print("Wine's own server has crashed, so the command is run again.", flush=True)
    if status:
        sys.exit(f"wine {' '.join(map(str, words))} failed.")


if __name__ == "__main__":
    main()
