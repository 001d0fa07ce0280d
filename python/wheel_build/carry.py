"""carry.py FOLDER: copies into it all that its programs and libraries link, but the C runtime.

The copies get private file names and private symbols. auditwheel gives only the first, and the
loader would then still bind our calls to an hwloc that MPI or PyTorch has made global.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = "shardcoll_"
RUNTIME = re.compile(r"(ld-linux.*|ld-musl.*|lib(c|m|dl|pthread|rt|gcc_s|stdc\+\+))\.so")
# UCX is loaded when it is first needed. NVIDIA's wheels put it in the second folder.
SEARCH_PATH = "$ORIGIN:$ORIGIN/../../libucx/lib"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def linked_by(file: Path) -> dict[str, Path]:
    """By soname, with what those link in turn."""
    found = dict(re.findall(r"^\t(\S+) => (.*?)(?: \(0x\w+\))?$", output_of("ldd", file), re.M))
    for soname, path in found.items():
        if path == "not found" and not (file.parent / soname).exists():
            sys.exit(f"the loader cannot find {soname}: add its folder to LD_LIBRARY_PATH")
    return {name: Path(path) for name, path in found.items() if not (file.parent / name).exists()}


def exported_by(file: Path) -> set[str]:
    rows = map(str.split, output_of("nm", "--dynamic", "--defined-only", file).splitlines())
    return {name.split("@")[0] for _, kind, name in rows if kind != "A"}  # "A" names a version


def private_name(soname: str) -> str:
    return f"lib{PREFIX}{soname.removeprefix('lib')}"


def forget_plugins(hwloc: Path) -> None:
    """Empties the path in which hwloc looks for plugins, which belong to the system's copy.

    One that bound to that copy would be handed our topology, whose layout is another release's.
    """
    hwloc.write_bytes(re.sub(rb"(?<=\0)/(?=[^\0%]*/hwloc\0)", b"\0", hwloc.read_bytes()))


def relink(files: list[Path], sonames: list[str], symbols: set[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{symbol} {PREFIX}{symbol}\n" for symbol in sorted(symbols))
        renames.flush()
        needs = [
            word for name in sonames for word in ("--replace-needed", name, private_name(name))
        ]
        for file in files:
            output_of("patchelf", "--rename-dynamic-symbols", renames.name, file)
            output_of("patchelf", *needs, file)
            output_of("patchelf", "--force-rpath", "--set-rpath", SEARCH_PATH, file)


# ---- Licences ----


def ask(*command: str | Path) -> str:
    """A package manager's answer, or nothing if it is not there or does not know."""
    if not shutil.which(command[0]):
        return ""
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.stdout.strip() if answer.returncode == 0 else ""


def origin_of(library: Path) -> tuple[str, list[Path]]:
    """Its source package with the version, and the files of its licence."""
    real = str(library.resolve())
    # dpkg may know a file by the name that it had before /lib became a link.
    for path in (real, real.removeprefix("/usr")):
        if package := ask("dpkg-query", "--search", path).partition(": ")[0]:
            source = "--showformat=${source:Package} ${source:Version}"
            notice = Path("/usr/share/doc", package.partition(":")[0], "copyright")
            text = notice.read_text(errors="replace") if notice.exists() else ""
            cited = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", text)
            return ask("dpkg-query", "--show", source, package), [notice, *map(Path, cited)]
    if source := ask("rpm", "--query", "--queryformat=%{SOURCERPM}", "--file", real):
        return source, [*map(Path, ask("rpm", "-q", "--licensefiles", "-f", real).splitlines())]
    return "no known package", []


def copy_licences(libraries: dict[str, Path], folder: Path) -> None:
    lines = ["These libraries are copies, with other names for their files and symbols.", ""]
    folder.mkdir()
    for soname, library in sorted(libraries.items()):
        source, files = origin_of(library)
        texts = [file.read_bytes() for file in dict.fromkeys(files) if file.is_file()]
        if texts:
            (folder / f"{soname}.txt").write_bytes(b"\n\n".join(texts))
        else:
            source += "; its licence was not found, and must be added before the wheel is passed on"
            print(f"warning: {soname} is from {source}", file=sys.stderr)
        lines.append(f"{private_name(soname)}: {soname} from {source}")
    (folder / "README").write_text("\n".join([*lines, ""]))


def carry(folder: Path) -> None:
    files = sorted(folder.iterdir())
    linked = {name: path for file in files for name, path in linked_by(file).items()}
    carried = {name: path for name, path in linked.items() if not RUNTIME.match(name)}
    # What the runtime defines too, such as strlcpy(), may be meant to come from there.
    symbols = {symbol for path in carried.values() for symbol in exported_by(path)}
    symbols -= {symbol for name in linked.keys() - carried for symbol in exported_by(linked[name])}

    for soname, path in carried.items():
        copy = folder / private_name(soname)
        shutil.copyfile(path, copy)
        output_of("patchelf", "--set-soname", copy.name, copy)
        if soname.startswith("libhwloc."):
            forget_plugins(copy)
        files.append(copy)
    relink(files, list(carried), symbols)
    copy_licences(carried, folder / "licenses")


if __name__ == "__main__":
    carry(Path(sys.argv[1]))
