"""Finds, builds and runs the programs that the benchmarks use."""

import functools
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardgate-bench" / "bin"

Command = Sequence[str | int | Path]


class BenchError(Exception):
    """A measurement could not be made. The message says why."""


def find(name: str) -> str | None:
    """Prefers what bench/setup installed. Debian keeps servers in /usr/sbin."""
    return shutil.which(name, path=os.pathsep.join([str(INSTALLED), *os.get_exec_path(), "/usr/sbin"]))


def require(name: str) -> str:
    if path := find(name):
        return path
    raise BenchError(f"{name} is not installed: run bench/setup")


def run(command: Command, timeout: float = 60) -> str:
    """Runs a command to its end, and returns all that it printed."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(str(error)) from error
    if done.returncode != 0:
        raise BenchError(f"`{' '.join(words)}` exited with {done.returncode}:\n{done.stdout.strip()}")
    return done.stdout


def build(crate: Path, binary: str) -> str:
    target = crate / "target"
    command = [require("cargo"), "build", "--release", "--locked", "--target-dir", str(target)]
    if subprocess.run(command, cwd=crate).returncode != 0:
        raise BenchError(f"could not build {binary}")
    return str(target / "release" / binary)


@functools.cache
def kit() -> str:
    return find("benchkit") or build(BENCH / "kit", "benchkit")
