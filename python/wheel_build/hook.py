"""Hatchling's hook: builds libshardcoll and the command, and puts them in shardcoll/lib.

It works on a copy of the sources, so it neither leaves nor meets a build in the checkout.
"""

import contextlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Automake reads the Makefile.mk of every folder, even of those that are not built here.
FOLDERS = ("cuda", "examples", "include", "m4", "man", "src", "test", "tools")
FILES = ("Makefile.am", "configure.ac", "shardcoll.pc.in", "shardcoll-mpi.pc.in")
PRODUCTS = ("*.o", "*.l[ao]", ".deps", ".libs", ".dirstamp", "*.fatbin", "image.c")

APT_LINE = (
    "apt-get install gcc libc6-dev make autoconf automake libtool pkg-config libhwloc-dev "
    "libjson-c-dev libdw-dev libucx-dev"
)


def stop(reason: str) -> NoReturn:
    sys.exit(f"shardcoll cannot be built: {reason}")


def check_dependencies(options: list[str]) -> None:
    """Names all that is missing at once, where autoreconf would speak of an undefined macro."""
    compiler = shlex.split(os.environ.get("CC") or "cc")[0]
    pkg_config = os.environ.get("PKG_CONFIG") or "pkg-config"
    programs = [compiler, "make", "autoreconf", "automake", "libtoolize", pkg_config]
    libraries = ["hwloc", "json-c", *([] if "--without-libdw" in options else ["libdw"])]
    missing = [program for program in programs if not shutil.which(program)]
    if pkg_config not in missing:
        missing += [name for name in libraries if subprocess.call([pkg_config, "--exists", name])]
    if missing:
        stop(
            f"this machine lacks {', '.join(missing)}. On Debian or Ubuntu, this installs all that "
            f"is needed, and UCX for jobs of several hosts:\n\n    {APT_LINE}\n"
        )


def run(folder: Path, *command: str | Path) -> None:
    # A pip that is started by make must not pass on that one's options.
    environment = {"CFLAGS": "-O2", **os.environ, "MAKEFLAGS": "", "CONFIG_SITE": os.devnull}
    # Without build isolation, pip does not put patchelf's folder on the PATH.
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if status := subprocess.call(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL):
        stop(f"`{shlex.join(map(str, command))}` ended with status {status}: see above")


def build(root: Path, work: Path, options: list[str]) -> Path:
    """Returns a folder of the library, the command, and all that they link."""
    for name in FOLDERS:
        shutil.copytree(root / name, work / name, ignore=shutil.ignore_patterns(*PRODUCTS))
    for name in FILES:
        shutil.copy(root / name, work)
    run(work, "autoreconf", "--install", "--force")
    defaults = ["--without-mpi", "--without-nccl", "--with-libdw", "--disable-dependency-tracking"]
    run(work, "./configure", *defaults, *options)
    run(work, "make", f"-j{len(os.sched_getaffinity(0))}", "tools/shardcoll")

    lib = work / "lib"
    lib.mkdir()
    shutil.copy(work / ".libs/libshardcoll.so.0", lib)
    shutil.copy(work / "tools/.libs/shardcoll", lib)
    run(work, sys.executable, Path(__file__).with_name("carry.py"), lib)
    return lib


def platform_tag() -> str:
    """Only glibc is not carried, so the wheel runs wherever that is no older than it is here."""
    name, version = platform.libc_ver()
    system = f"manylinux_{version.replace('.', '_')}" if name == "glibc" else "linux"
    return f"{system}_{platform.machine()}"


def remove_own_bytecode() -> None:
    """Hatchling's import of this file has left it in the checkout."""
    cached = Path(importlib.util.cache_from_source(__file__))
    with contextlib.suppress(OSError):
        cached.unlink()
        cached.parent.rmdir()


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        remove_own_bytecode()
        if platform.system() != "Linux":
            stop("it needs Linux")
        options = shlex.split(os.environ.get("SHARDCOLL_CONFIGURE", ""))
        check_dependencies(options)
        self.work = tempfile.TemporaryDirectory(prefix="shardcoll-")
        lib = build(Path(self.root), Path(self.work.name), options)
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")
        if version == "editable":
            in_place = Path(self.root, "python/shardcoll/lib")
            shutil.rmtree(in_place, ignore_errors=True)
            shutil.copytree(lib, in_place)
        else:
            build_data["force_include"][str(lib)] = "shardcoll/lib"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.work.cleanup()
