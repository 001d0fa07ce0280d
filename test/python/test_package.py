"""Installs the package as users do, into new environments that have nothing else.

CHECK_WHEEL names a wheel that pip has built from this checkout. Without it, one is built.
"""

import importlib.metadata
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = re.search(r"AC_INIT\(\[\w+\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[1]
GLIBC = re.compile(r"(ld-linux.*|linux-vdso|lib(c|m|dl|pthread|rt))\.so")
QUICKLY = {"CFLAGS": "-O0", "SHARDCOLL_CONFIGURE": "--without-cuda"}
TOPO = ("topo", "--hosts", "2x2")

# Prints the files that the import and a call of hwloc have added to the process.
LIST_LOADED = """
import ctypes
def mapped():
    return {line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if ".so" in line}
before = mapped()
import shardcoll
from shardcoll._communicator import Communicator
Communicator("alone", 0, [0], lambda data, timeout: data, 60).destroy()
print(*(mapped() - before), sep="\\n")
"""

# Two ranks that take each other for another host's. The first prints the UCX that it has loaded.
JOIN_TWO_HOSTS = """
import multiprocessing, os
ends = multiprocessing.Pipe()
rank = int(os.fork() == 0)
os.environ.update(SHC_HOST=f"node{rank}", UCX_NET_DEVICES="lo")
import shardcoll
from shardcoll._communicator import Communicator
def all_gather(data, timeout):
    ends[rank].send_bytes(data)
    other = ends[rank].recv_bytes()
    return other + data if rank else data + other
try:
    Communicator("two", rank, [0, 1], all_gather, 60).destroy()
    said = next(line for line in open("/proc/self/maps") if "libucp" in line)
except shardcoll.Error as error:
    said = repr(error)
if rank == 0:
    os.wait()
    print(said)
"""


def run(*command, status=0, cwd="/", **environment):
    """Returns all that it printed."""
    hidden = ("PYTHONPATH", "MYPYPATH", "SHARDCOLL_LIBRARY", "LD_LIBRARY_PATH")
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    ended = subprocess.run(
        command,
        cwd=cwd,
        env={**inherited, **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )
    assert ended.returncode == status, ended.stdout[-8000:]
    return ended.stdout


class Environment:
    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.python = folder / "bin/python"
        self.command = folder / "bin/shardcoll"
        self.site_packages = next(folder.glob("lib/python3*/site-packages"))
        self.lib = self.site_packages / "shardcoll/lib"

    def pip(self, *arguments, **options):
        return run(sys.executable, "-m", "pip", "--python", self.python, *arguments, **options)

    def check_works(self):
        imported = run(self.python, "-c", "import shardcoll; print(shardcoll.__version__)")
        assert imported == f"{VERSION}\n"
        assert run(self.command, "--version") == f"shardcoll {VERSION}\n"


def files_of(folder):
    return {path for path in folder.rglob("*") if ".git" not in path.parts}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if given := os.environ.get("CHECK_WHEEL"):
        return Path(given)
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, **QUICKLY)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("with a space"))
    environment.pip("install", "--no-index", wheel)
    return environment


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    options = ("--sdist", "--no-isolation", "--skip-dependency-check", "--outdir", folder)
    run(sys.executable, "-m", "build", *options, ROOT)
    return folder / f"shardcoll-{VERSION}.tar.gz"


@pytest.fixture
def checkout(sdist, tmp_path):
    """A repository of the sources as they are now, committed or not."""
    folder = tmp_path / "a checkout"
    folder.mkdir()
    run("tar", "-xf", sdist, "--strip-components=1", "--exclude=PKG-INFO", cwd=folder)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run("git", *author, "commit", "--quiet", "--no-gpg-sign", "--message=all", cwd=folder)
    return folder


@pytest.fixture
def empty(tmp_path):
    return Environment(tmp_path / "environment")


# ---- A wheel ----


def test_a_wheel_suits_any_python_and_has_the_librarys_version(wheel):
    assert re.fullmatch(rf"shardcoll-{VERSION}-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)


def test_it_works_without_torch(installed):
    installed.check_works()
    assert "No module named 'torch'" in run(installed.python, "-c", "import torch", status=1)


def test_torch_is_an_extra_and_can_find_the_backend(installed):
    (package,) = importlib.metadata.distributions(path=[str(installed.site_packages)])
    assert [re.sub(r"[<>=].*; ", " ", need) for need in package.requires] == [
        "torch extra == 'torch'"
    ]
    program = (
        "import torch.distributed as dist\n"
        "dist.init_process_group('shardcoll', store=dist.HashStore(), rank=0, world_size=1)\n"
        "print('backend:', dist.get_backend())\n"
        "dist.destroy_process_group()\n"
    )
    output = run(sys.executable, "-c", program, PYTHONPATH=str(installed.site_packages))
    assert "backend: shardcoll\n" in output


@pytest.mark.parametrize("file", ["libshardcoll.so.0", "shardcoll"])
def test_it_links_only_glibc_and_what_it_carries(installed, file):
    listing = run("ldd", "-r", installed.lib / file)
    assert "undefined symbol" not in listing
    paths = [Path(path) for path in re.findall(r"(/.*) \(0x", listing)]
    assert "not found" not in listing and "mpi" not in " ".join(path.name for path in paths)
    carried = [path for path in paths if not GLIBC.match(path.name)]
    assert {path.parent for path in carried} == {installed.lib}
    for name in ("hwloc", "json-c", "dw", "elf"):
        assert any(path.name.startswith(f"libshardcoll_{name}.") for path in carried)


def test_a_communicator_loads_nothing_of_the_systems(installed):
    loaded = [Path(line) for line in run(installed.python, "-c", LIST_LOADED).splitlines()]
    ours = [path for path in loaded if "lib-dynload" not in path.parts]
    assert any("hwloc" in path.name for path in ours)
    foreign = [path.name for path in ours if path.parent != installed.lib]
    assert not [name for name in foreign if re.search("hwloc|json|libdw|elf|udev|xml|mpi", name)]


def test_another_hwloc_in_the_process_is_never_called(installed, tmp_path):
    """MPI and some builds of PyTorch make theirs global, as a preload does."""
    source = tmp_path / "other.c"
    source.write_text(
        "#include <unistd.h>\n"
        "void hwloc_topology_init(void) { _exit(71); }\n"
        "void hwloc_bitmap_alloc(void) { _exit(72); }\n"
        "void json_object_new_object(void) { _exit(73); }\n"
    )
    other = tmp_path / "libhwloc.so.15"
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libhwloc.so.15", "-o", other, source)
    run(installed.python, "-c", LIST_LOADED, LD_PRELOAD=str(other))
    run(installed.command, *TOPO, "--json", LD_PRELOAD=str(other))


def test_the_systems_plugins_of_hwloc_are_left_alone(installed):
    assert "Plugin dlforeach found" not in run(installed.command, *TOPO, HWLOC_PLUGINS_VERBOSE="1")


def test_every_carried_library_has_its_licence(installed):
    licences = installed.lib / "licenses"
    for library in installed.lib.glob("libshardcoll_*"):
        soname = library.name.replace("shardcoll_", "")
        assert f"{library.name}: {soname} from " in (licences / "README").read_text()
        assert "copyright" in (licences / f"{soname}.txt").read_text().lower()
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in (licences / "libdw.so.1.txt").read_text()


def test_mypy_sees_the_types(installed, tmp_path):
    program = "import shardcoll\nnumber: int = shardcoll.__version__\n"
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", installed.python]
    output = run(*mypy, "-c", program, status=1, cwd=tmp_path)
    assert 'expression has type "str", variable has type "int"' in output
    assert "Found 1 error" in output


def test_the_command_has_its_parts_and_no_mpi(installed, tmp_path):
    info = json.loads(run(installed.python, "-m", "shardcoll", "info", "--json"))
    assert (info["version"], info["mpi"], info["ucx"]) == (VERSION, False, True)
    assert json.loads(run(installed.command, *TOPO, "--json"))["format"] == 1
    assert "148 tensors" in run(installed.command, "plan", "--model", "gpt2", "--hosts", "4x8")
    for part in ("status", "explain"):
        assert f"usage: shardcoll {part}" in run(installed.command, part, "--help")
    assert "comes with `make install`" in run(installed.command, "run", "true", status=1)
    assert '"what" is not a command' in run(installed.command, "what", status=2)


def test_the_command_ends_quietly_when_its_reader_has(installed):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        ended = subprocess.run([installed.command, "info"], stdout=pipe, timeout=60)
    assert ended.returncode == -signal.SIGPIPE


def test_ucx_is_the_systems_or_else_pips_or_else_missed_by_name(wheel, empty):
    if subprocess.call(["unshare", "--map-root-user", "--mount", "true"]):
        pytest.skip("hiding UCX needs a mount namespace")
    system = Path(run("pkg-config", "--variable=libdir", "ucx").strip(), "libucp.so.0").resolve()
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    hide += ['mount --bind /dev/null "$0" && exec "$@"', system]
    job = [empty.python, "-c", JOIN_TWO_HOSTS]
    empty.pip("install", "--no-index", wheel)
    output = run(*hide, *job)
    assert "UnsupportedError" in output and "cannot load UCX" in output

    pips = empty.site_packages / "libucx/lib/libucp.so.0"  # as in the wheel libucx-cu13
    pips.parent.mkdir(parents=True)
    shutil.copy(system, pips)
    assert str(pips) in run(*hide, *job)
    assert str(system) in run(*job)


# ---- Sources ----


def test_an_sdist_has_the_sources_and_no_build(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    included = re.findall(r"^include (\S+)", (ROOT / "Makefile.am").read_text(), re.M)
    assert {"configure.ac", "m4/shc_ucx.m4", "python/wheel_build/hook.py", *included} <= names
    assert not [name for name in names if re.search(r"^build|\.pyc$|/lib/|^configure$", name)]


def test_a_git_url_names_what_the_machine_lacks(checkout, empty, tmp_path):
    hidden = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CC": "no-such-cc -m64"}
    output = empty.pip("install", f"git+{checkout.as_uri()}", status=1, **hidden)
    assert "this machine lacks no-such-cc, hwloc, json-c, libdw." in output
    assert re.search(r"apt-get install .*libhwloc-dev libjson-c-dev libdw-dev", output)
    assert "Traceback" not in output


@pytest.mark.full
def test_a_git_url_installs(checkout, empty):
    empty.pip("install", f"git+{checkout.as_uri()}", **QUICKLY)
    empty.check_works()


@pytest.mark.full
def test_an_sdist_gives_the_same_files(sdist, wheel, empty):
    empty.pip("install", "--no-cache-dir", sdist, **QUICKLY)
    empty.check_works()
    with zipfile.ZipFile(wheel) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/")]
    assert [name for name in files if not (empty.site_packages / name).exists()] == []


@pytest.mark.full
def test_a_path_installs_past_other_builds_and_leaves_nothing(checkout, empty):
    (checkout / "build").mkdir()
    (checkout / "python/shardcoll/lib").mkdir()
    stale = ["build/Makefile", "config.status", "config.h", "src/base/version.lo"]
    for name in [*stale, "python/shardcoll/lib/libshardcoll.so.0"]:
        (checkout / name).write_text("#error this is another build's\n")
    before = files_of(checkout)
    empty.pip("install", checkout, **QUICKLY)
    assert files_of(checkout) == before
    shutil.rmtree(checkout)
    empty.check_works()


@pytest.mark.full
def test_an_editable_install_follows_the_checkout(checkout, empty):
    empty.pip("install", "--editable", checkout, **QUICKLY)
    empty.check_works()
    assert run("git", "status", "--porcelain", cwd=checkout) == ""
    (checkout / "python/shardcoll/added.py").write_text("print('added')\n")
    assert run(empty.python, "-m", "shardcoll.added") == "added\n"
