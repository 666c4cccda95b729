"""The few calls of Windows that the standard library does not offer."""

import ctypes
import sys
from ctypes import wintypes
from pathlib import Path

assert sys.platform == "win32"

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE

_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_DACL, _SDDL_REVISION = 4, 1
# Full access for the system, the administrators and the owner, which a folder's files inherit.
_PRIVATE = "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;S-1-3-4)"
_NO_PERMISSIONS = (1, 50)  # the errors of a file system that has none, such as FAT


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of 144 bytes on 64-bit Windows."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("others", ctypes.c_uint64 * 15),
    )


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    """A job object, which holds a process and all that this goes on to start."""

    def __init__(self, process_handle: int) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        _checked(_kernel32.AssignProcessToJobObject(self._handle, wintypes.HANDLE(process_handle)))

    def end_with_this_process(self) -> None:
        limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
        arguments = _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        _checked(_kernel32.SetInformationJobObject(self._handle, *arguments))

    def kill(self) -> None:
        _kernel32.TerminateJobObject(self._handle, 1)

    def __del__(self) -> None:
        _kernel32.CloseHandle(self._handle)


def has_console() -> bool:
    return bool(_kernel32.GetConsoleCP())


def make_private(path: Path) -> None:
    convert = _advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    descriptor = wintypes.LPVOID()
    _checked(convert(_PRIVATE, _SDDL_REVISION, ctypes.byref(descriptor), None))
    try:
        _checked(_advapi32.SetFileSecurityW(str(path), _DACL, descriptor))
    except OSError as error:
        if error.winerror not in _NO_PERMISSIONS:
            raise
    finally:
        _kernel32.LocalFree(descriptor)
