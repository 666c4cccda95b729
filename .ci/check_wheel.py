"""Build the wheel, install it into a new environment, and use it away from the checkout.

The environment borrows from this one the packages that the wheel depends on, and no others. So
they are not downloaded again, and one that is used without being declared is missing.
"""

import ast
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PIP = (sys.executable, "-m", "pip", "--quiet")
TIMEOUT_S = 300


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="kraal") as temporary:
        folder = Path(temporary).resolve()
        os.chdir(folder)
        os.environ["KRAAL_HOME"] = str(folder / "home")
        os.environ.pop("PYTHONPATH", None)

        run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        (info,) = (path for path in zipfile.Path(wheel).iterdir() if path.suffix == ".dist-info")
        kraal = metadata.PathDistribution(info)
        check_imports(wheel, kraal)
        install(wheel, kraal, folder / "env")
        use(folder / "env")
    print(f"{wheel.name} works.")


def run(*words: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def requirements(package: metadata.Distribution, extras: Iterable[str]) -> Iterator[Requirement]:
    for needed in map(Requirement, package.requires or ()):
        marker = needed.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield needed


def check_imports(wheel: Path, kraal: metadata.Distribution) -> None:
    """Each import is of a declared package, not of one that merely comes along with another."""
    extras = set(kraal.metadata.get_all("Provides-Extra", [])) - {"dev"}
    declared = {canonicalize_name(needed.name) for needed in requirements(kraal, extras)}
    allowed = {"kraal", "parl", *sys.stdlib_module_names}
    for module, packages in metadata.packages_distributions().items():
        if declared.intersection(map(canonicalize_name, packages)):
            allowed.add(module)

    with zipfile.ZipFile(wheel) as archive:
        sources = {name: archive.read(name) for name in archive.namelist() if name.endswith(".py")}
    application = {Path(name).stem for name in sources if name.startswith("kraal/_application/")}
    undeclared = [
        f"{name} imports {module}"
        for name, source in sources.items()
        for module in imported(source) - allowed
        if not (name.startswith("kraal/_application/") and module in application)
    ]
    if undeclared:
        sys.exit("\n".join([*undeclared, "Declare those packages in pyproject.toml."]))


def imported(source: bytes) -> set[str]:
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def install(wheel: Path, kraal: metadata.Distribution, env: Path) -> None:
    venv.create(env, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(env)}))
    waiting, seen = list(requirements(kraal, ())), set()
    while waiting:
        if (needed := waiting.pop()) in seen:
            continue
        seen.add(needed)
        package = metadata.distribution(needed.name)
        waiting += requirements(package, needed.extras)
        for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            if not (site / top).is_symlink():
                (site / top).symlink_to(str(package.locate_file(top)))
    # Without an index, pip also fails if a borrowed version is outside the declared range.
    run(*PIP, "--python", env / "bin/python", "install", "--no-index", wheel)


def use(env: Path) -> None:
    python, kraal, xparl = (env / "bin" / name for name in ("python", "kraal", "xparl"))
    places = run(
        python, "-c", "import kraal, parl; print(kraal.__file__, parl.__file__, sep='\\n')"
    )
    if not all(Path(place).is_relative_to(env) for place in places.splitlines()):
        sys.exit(f"Kraal was not imported from the wheel:\n{places}")

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    run(xparl, "start", "--port", port, "--cpu_num", 1)
    try:
        flags = ("--actor_num", 1, "--env_num", 2, "--learning_starts", 0, "--total_steps", 400)
        log = run(kraal, "train", "impala", *flags, "--run_dir", "pong")
    finally:
        run(xparl, "stop")
    if f"the cluster at 127.0.0.1:{port}" not in log:
        sys.exit(f"Training did not use the cluster:\n{log}")
    run(kraal, "eval", "pong", "--episodes", 1, "--max-steps", 20)


if __name__ == "__main__":
    main()
