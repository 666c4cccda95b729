"""Frames streamed to ffmpeg, so that a video of any length takes little memory."""

import ctypes.util
import os
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe  # type: ignore[import-untyped]

from kraal._system import machine
from kraal.errors import RunError
from kraal.policies.output import writing

SUFFIXES = (".gif", ".mp4")
# H.264 halves the resolution of colour and needs even sides. Small pictures are doubled for it.
MP4_SIZE = "scale='if(lt(ih,300),2,1)*iw':-1:flags=neighbor,pad=ceil(iw/2)*2:ceil(ih/2)*2"


def render_without_display() -> None:
    """Tell pygame and MuJoCo, before they load, to draw off screen."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if machine.may_lack_a_display() and not os.environ.get("DISPLAY"):
        os.environ.setdefault(
            "MUJOCO_GL", "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
        )


@contextmanager
def recording(path: Path | None, fps: int) -> Iterator["Video | None"]:
    """Yield a video that becomes `path` if all goes well, or None if there is no path."""
    if path is None:
        yield None
        return
    with writing(path, SUFFIXES) as partial, closing(Video(partial, fps)) as video:
        yield video
        video.finish()


class Video:
    """Call `add` for each frame, then `finish`, and `close` in any case.

    `path` should be in a scratch folder, since working files are left beside it.
    """

    def __init__(self, path: Path, fps: int) -> None:
        self._path, self._fps = path, fps
        self._lossless, self._log = path.with_suffix(".mkv"), path.with_suffix(".log")
        self._ffmpeg: subprocess.Popen[bytes] | None = None
        self._shape: tuple[int, ...] = ()

    def add(self, frame: np.ndarray) -> None:  # [height, width, 3] uint8
        if self._ffmpeg is None:
            self._shape, self._ffmpeg = frame.shape, self._open(*frame.shape[:2])
        if frame.shape != self._shape:
            raise RunError(
                f"The environment's picture went from {self._shape} to {frame.shape}. "
                "Make it render at one size."
            )
        assert self._ffmpeg.stdin is not None
        try:
            self._ffmpeg.stdin.write(frame.tobytes())
        except OSError:  # it has ended, and its log says why
            self._wait()
            raise

    def finish(self) -> None:
        self._wait()
        if self._path.suffix == ".gif":
            # One palette for all frames lets each store only what changed. Finding it in the same
            # pass as using it would hold every frame in memory.
            palette = self._path.with_suffix(".png")
            use = ("-i", palette, "-lavfi", "paletteuse=dither=none:diff_mode=rectangle")
            for arguments in (("-vf", "palettegen", "-update", 1, palette), (*use, self._path)):
                self._ffmpeg = self._start("-i", self._lossless, *arguments)
                self._wait()

    def close(self) -> None:
        if self._ffmpeg is not None and self._ffmpeg.returncode is None:
            self._ffmpeg.kill()
            with suppress(OSError):
                self._ffmpeg.communicate()

    def _open(self, height: int, width: int) -> subprocess.Popen[bytes]:
        raw = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", self._fps)
        if self._path.suffix == ".gif":
            codec = ("-c:v", "libx264rgb", "-qp", 0, "-preset", "ultrafast")
            return self._start(*raw, "-i", "-", *codec, self._lossless)
        h264 = ("-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p")
        return self._start(
            *raw, "-i", "-", "-vf", MP4_SIZE, *h264, "-movflags", "+faststart", self._path
        )

    def _start(self, *arguments: object) -> subprocess.Popen[bytes]:
        # Bare file names, because ffmpeg gives meanings to % and : in a path.
        words = [each.name if isinstance(each, Path) else str(each) for each in arguments]
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [get_ffmpeg_exe(), "-v", "error", *words],
                cwd=self._path.parent,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def _wait(self) -> None:
        assert self._ffmpeg is not None
        self._ffmpeg.communicate()
        if status := self._ffmpeg.returncode:
            cause = self._log.read_text(errors="replace").strip().partition("\n")[0]
            raise OSError(f"ffmpeg ended with status {status}: {cause}")
