"""Runs a test that is marked `ranks(2, 4)` on every rank of a torchrun job of each of those sizes.

A size such as "2x3" is two test hosts (see test/testbed), with a torchrun of three ranks on each.

One job runs all of a file's tests for its size: each rank is another pytest, which writes down the
outcomes. A failure ends the job, and a new one takes the tests that are left.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
JOB_SECONDS = 900
FULL = os.environ.get("CHECK_FULL") == "1"
OUTCOMES = os.environ.get("CHECK_OUTCOMES")  # a folder, set only for the ranks of a job

finished = {}  # by test: its outcome, and what there is to say of it


def pytest_configure(config):
    config.addinivalue_line("markers", "ranks(*sizes, full=()): runs on every rank of a job")
    config.addinivalue_line("markers", "full: runs only with CHECK_FULL=1")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("ranks"):
        sizes = [*marker.args, *(marker.kwargs.get("full", ()) if FULL else ())]
        if "ranks" not in metafunc.fixturenames:
            metafunc.fixturenames.append("ranks")
        metafunc.parametrize("ranks", sizes, ids=lambda size: f"on {size}")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if FULL or not item.get_closest_marker("full")]


# ---- In a job ----


@pytest.fixture(scope="session", autouse=OUTCOMES is not None)
def world():
    import torch.distributed as dist

    import shardcoll.torch  # noqa: F401

    dist.init_process_group(os.environ.get("CHECK_BACKEND", "shardcoll"))
    yield
    dist.destroy_process_group()


@pytest.fixture
def shared_path(request):
    """A new folder, which is the same on all ranks."""
    path = Path(OUTCOMES) / "files" / request.node.name.replace("/", "_")
    path.mkdir(parents=True, exist_ok=True)
    return path


def pytest_runtest_logreport(report):
    if OUTCOMES and (report.when == "call" or not report.passed):
        with open(Path(OUTCOMES) / f"{os.environ['RANK']}.jsonl", "a") as file:
            print(json.dumps([report.nodeid, report.outcome, report.longreprtext]), file=file)
        if report.failed:
            os._exit(1)


# ---- Outside ----


def layout_of(size):
    """The number of test hosts, which may be 0, and the ranks of each torchrun."""
    hosts, _, each = str(size).rpartition("x")
    return int(hosts or 0), int(each)


def launch(size, arguments, environment):
    """Returns the job's status and all that it printed."""
    hosts, each = layout_of(size)
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={each}"]
    if hosts == 0:
        command = ["timeout", "-k", "40", str(JOB_SECONDS), *torchrun, "--standalone"]
    else:
        testbed = [HERE.parent / "testbed", ",".join(["1"] * hosts)]
        meeting = [f"--nnodes={hosts}", "--master-addr=node0"]
        command = ["timeout", "-s", "KILL", str(JOB_SECONDS), *testbed, *torchrun, *meeting]
        environment = {"MPIRUN": str(HERE / "on-each-host"), **environment}
    job = subprocess.run(
        [*command, *arguments],
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return job.returncode, job.stdout


def run_job(size, tests, root):
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", f"--rootdir={root}"]
        arguments += [str(root / test) for test in tests]
        status, output = launch(size, arguments, {"CHECK_OUTCOMES": folder})
        said = {test: {} for test in tests}
        for file in Path(folder).glob("*.jsonl"):
            for test, outcome, text in map(json.loads, file.read_text().splitlines()):
                said[test][int(file.stem)] = (outcome, text)
    ending = f"---- the job ended with status {status} ----\n{output[-8000:]}"
    hosts, each = layout_of(size)
    ranks = max(hosts, 1) * each
    for test in tests:
        outcomes = [outcome for outcome, _ in said[test].values()]
        texts = [f"---- rank {rank} ----\n{text}" for rank, (_, text) in said[test].items() if text]
        if "failed" in outcomes or len(outcomes) < ranks or (status != 0 and test == tests[-1]):
            finished[test] = ("failed", "\n".join([*texts, ending]))
            return
        finished[test] = ("skipped" if "skipped" in outcomes else "passed", "\n".join(texts))


def job_of(item):
    return item.path, getattr(item, "callspec", None) and item.callspec.params.get("ranks")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    if OUTCOMES or not item.get_closest_marker("ranks"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    alike = [other.nodeid for other in item.session.items if job_of(other) == job_of(item)]
    while item.nodeid not in finished:
        left = [test for test in alike if test not in finished]
        run_job(item.callspec.params["ranks"], left, item.config.rootpath)
    outcome, text = finished[item.nodeid]
    details = (str(item.path), 0, text) if outcome == "skipped" else text or None
    report = pytest.TestReport(item.nodeid, item.location, {}, outcome, details, "call")
    item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
