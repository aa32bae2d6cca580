"""Keeps the recording machine's paths and names out of the files in data/."""

from __future__ import annotations

import getpass
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent
HOST = "example-host"


def fresh_folder(name: str) -> Path:
    """Empties the folder `name` under data/."""
    folder = DATA / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def local_folders() -> list[str]:
    """The folders that a profiler might mention, longest first."""
    folders = {Path(sys.prefix), Path(sys.base_prefix), Path.home(), Path.cwd(), Path(tempfile.gettempdir())}
    folders |= {DATA.parent, DATA / "scripts"}
    return sorted((f"{folder}/" for folder in folders if folder != folder.parent), key=len, reverse=True)


def checked(content: bytes) -> bytes:
    """Returns `content`, or raises if it names a local folder, the host, or the user's own folder."""
    patterns = [re.escape(folder) for folder in local_folders()]
    patterns += [f"/{re.escape(getpass.getuser())}/", rf'["/@]{re.escape(socket.gethostname())}[".:/_]']
    if found := re.search("|".join(patterns).encode(), content):
        raise ValueError(f"not scrubbed: {content[max(0, found.start() - 60) : found.end() + 60]!r}")
    return content
