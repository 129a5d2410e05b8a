"""Writes the page so that the old one is either replaced whole or left as it was."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import tempfile


def _replace(path: str, data: bytes, old: os.stat_result | None) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=".selftest-report-", dir=os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            os.umask(mask := os.umask(0))
            for owner in ((-1, old.st_gid), (old.st_uid, -1)) if old else ():
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, *owner)
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode) if old else 0o666 & ~mask)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def is_stdout(path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1))


def save(path: str, text: str) -> None:
    """A link is followed. A device or a pipe is written to as it is."""
    try:
        old = os.stat(path) if os.path.exists(path) else None
        if old and not stat.S_ISREG(old.st_mode):
            with open(path, "wb") as file:
                file.write(text.encode())
        elif old and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            _replace(os.path.realpath(path), text.encode(), old)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
