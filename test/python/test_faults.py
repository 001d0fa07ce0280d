"""Jobs that go wrong, or end abruptly: the verdict, the exception, and the lines that they name."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from conftest import launch

JOBS = Path(__file__).with_name("test_faults_jobs.py")
WARN_SOON = {"SHC_WARN_AFTER": "0.5", "SHC_REPORT": "report.json"}


def line(name):
    (number,) = (
        n for n, s in enumerate(JOBS.read_text().splitlines(), 1) if s.endswith(f"# {name}")
    )
    return f"({JOBS}:{number})"


@pytest.fixture(scope="module")
def launcher():
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, JOBS], env=environment, text=True, **pipes) as process:
        yield process


@pytest.fixture
def run(launcher, tmp_path):
    """Gives each rank's status, its output, and its last exception's type and text."""

    def ending_of(rank):
        status, out, err = (
            (tmp_path / f"{rank}.{x}").read_text() for x in ("status", "out", "err")
        )
        print(f"---- rank {rank} ended with {status} ----\n{out}{err}")
        lines = err.replace(f"[rank{rank}]: ", "").rpartition("Traceback (most")[2].splitlines()[1:]
        first = next((n for n, text in enumerate(lines) if not text.startswith(" ")), len(lines))
        error = "\n".join(lines[first:]) if "Traceback" in err else ""
        error = error.partition("\nshardcoll: ")[0]  # a rank that is slow to exit may yet warn
        return SimpleNamespace(status=int(status), out=out, err=err, error=error)

    def run(ranks, *call, hosts=1, **settings):
        environments = [{"SHC_DIR": str(tmp_path / f"records{r % hosts}")} for r in range(ranks)]
        for rank, environment in enumerate(environments):
            environment.update(
                settings, **({"SHC_HOST": f"host{rank % hosts}"} if hosts > 1 else {})
            )
        job = {"folder": str(tmp_path), "call": call, "environments": environments}
        print(json.dumps(job), file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == "ended\n"
        return [ending_of(rank) for rank in range(ranks)]

    return run


def says(text, *parts):
    """That the parts come in this order."""
    rest = text
    for part in parts:
        assert part in rest, f"{part!r} is not where it should be in:\n{text}"
        rest = rest.partition(part)[2]


def side(error, ranks):
    """The two lines of a report that are about those ranks."""
    lines = error.splitlines()
    (first,) = (n for n, text in enumerate(lines) if text.startswith(f"  {ranks} ("))
    return "\n".join(lines[first : first + 2])


# ---- Disagreements ----


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_wrong_order_gives_every_rank_both_lines(run, hosts):
    for rank in run(3, "wrong_order", hosts=hosts):
        says(rank.error, "MismatchError: mismatch: rank 1 ", 'call 2 on "world"')
        says(side(rank.error, "rank 1"), "all_gather f32 x 4", f"at wrong_order {line('gather')}")
        says(side(rank.error, "ranks 0,2"), "reduce_scatter", f"at wrong_order {line('scatter')}")


@pytest.mark.parametrize(
    ("dtypes", "words"),
    [
        (("bfloat16", "float16"), ("bf16 x 8", "f16 x 8")),
        (("int16", "uint16"), ('"int16"', '"uint16"')),
    ],
)
def test_a_wrong_dtype_names_both_with_the_module_and_line(run, dtypes, words):
    for rank in run(3, "wrong_dtype", *dtypes):
        says(rank.error, "MismatchError: mismatch: rank 1 ")
        says(side(rank.error, "rank 1"), f" {words[0]}", f"at forward in 1.0 {line('mix')}")
        says(side(rank.error, "ranks 0,2"), f" {words[1]}", line("mix"))


def test_a_mismatch_comes_out_of_ddps_backward(run):
    error = run(2, "extra_call_under_ddp")[0].error
    says(error, "MismatchError: mismatch: ")
    says(side(error, "rank 0"), "all_reduce", line("backward"))
    says(side(error, "rank 1"), "barrier", line("barrier"))


@pytest.mark.parametrize("version", ["2", "1"], ids=["FSDP2", "FSDP1"])
def test_different_experts_of_equal_size_are_a_mismatch(run, version):
    for rank in run(2, "different_experts", version):
        says(rank.error, "MismatchError: mismatch: ")
        says(side(rank.error, "rank 0"), '"experts.0"', f"forward in Mixture {line('expert')}")
        says(side(rank.error, "rank 1"), '"experts.1"', line("expert"))


def test_a_work_that_is_only_polled_fails_too(run):
    for rank in run(2, "polled"):
        assert rank.out == "False\n"
        says(rank.error, "MismatchError: mismatch: ")


def test_a_job_can_start_over_after_each_fault(run):
    for rank in run(2, "recovery"):
        assert (rank.status, rank.out) == (0, "[1, 2]\n[3, 4]\n")


@pytest.mark.full
def test_crossed_groups_fail_at_the_groups_timeout(run):
    for rank in run(2, "crossed_groups"):
        says(rank.error, "StallError: suspected_deadlock: ", line("crossed"), line("crossed"))


# ---- Ranks that do not come ----


@pytest.mark.parametrize("hosts", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_killed_rank_is_named_with_its_last_line(run, hosts):
    survivor, victim = run(2, "killed", "a call", hosts=hosts)
    assert victim.status == -signal.SIGKILL
    says(survivor.err, line("waits").strip("()").replace(":", '", line '))
    says(survivor.error, "PeerError: dead_rank: rank 1 ")
    if hosts == 1:  # only there can its record be read
        says(side(survivor.error, "rank 1"), "was killed", f"at start {line('first')}")


def test_a_death_ends_the_wait_in_new_group(run):
    says(run(2, "killed", "new_group")[0].error, "PeerError: dead_rank: rank 1 ")


@pytest.mark.parametrize(
    ("manner", "lines"),
    [
        ("sleeping", ["load", "batch"]),
        pytest.param("computing", ["batch"], marks=pytest.mark.full),
        pytest.param("holding the GIL", ["before"], marks=pytest.mark.full),
    ],
)
def test_a_late_rank_is_shown_where_it_is_now(run, manner, lines):
    error = run(2, "late", manner)[0].error
    says(error, "StallError: straggler: rank 0 ", "for rank 1 ")
    says(side(error, "rank 0"), "waits for rank 1 in all_reduce", line("patient"))
    says(side(error, "rank 1"), "has not arrived", line("first"))
    says(error, "  rank 1, thread", *map(line, lines))
    assert error.count(", thread ") == 1, "the package's own threads are left out"


def test_a_late_rank_draws_one_warning_and_the_job_goes_on(run):
    ranks = run(2, "late_but_in_time", **WARN_SOON)
    assert [(rank.status, rank.out) for rank in ranks] == [(0, "2.0\n")] * 2
    assert "".join(rank.err for rank in ranks).count("shardcoll: straggler: ") == 1


def test_sampling_stacks_does_not_deadlock_with_a_finalizer(run):
    assert run(1, "sampled_amid_garbage")[0].status == 0


def test_a_monitored_barrier_names_who_is_missing(run):
    for rank in run(3, "late_for_a_monitored_barrier"):
        says(rank.error, "ranks [2] did not come to monitored_barrier within 1 s")


def test_a_hooks_callback_that_never_returns_is_an_error(run):
    says(run(2, "stuck_in_a_hooks_callback")[0].err, "StallError", "hook's future has run for 2 s")


def test_an_argument_called_bucket_does_not_make_a_hook(run):
    assert [rank.status for rank in run(2, "another_kind_of_bucket", "passed")] == [0, 0]


# ---- Ways to end ----


@pytest.mark.parametrize("hosts", [1, 2])
def test_ranks_may_end_at_different_times_without_destroying(run, hosts):
    for rank in run(3, "no_destroy", hosts=hosts):
        assert (rank.status, rank.out) == (0, "7\n")
        assert "shardcoll:" not in rank.err


def test_a_rank_that_exits_while_it_is_needed_is_dead(run):
    says(run(2, "early_exit")[0].error, "PeerError: dead_rank: rank 1 ", "exited with status 0")


def test_an_uncaught_exception_is_in_the_others_report(run):
    other, raiser = run(2, "exception", "none")
    assert (raiser.status, raiser.error) == (1, "ValueError: a bad batch")
    says(other.error, "PeerError: dead_rank: rank 1 ", "status 1", "raised ValueError: a bad batch")


def test_destroying_in_finally_hides_no_exception(run):
    other, raiser = run(2, "exception", "finally")
    assert raiser.status == 1 and raiser.error.startswith("ValueError: a bad batch")
    says(side(other.error, "rank 1"), "raised ValueError: a bad batch", "destroy_process_group")


@pytest.mark.parametrize(
    "where",
    ["a call", "backward"]
    + [pytest.param(x, marks=pytest.mark.full) for x in ("a work", "new_group", "destroy")],
)
def test_ctrl_c_ends_a_wait(run, where):
    interrupted, _ = run(2, "interrupted", where, **WARN_SOON)
    assert interrupted.error.startswith("KeyboardInterrupt")
    assert interrupted.status == -signal.SIGINT


def test_a_handler_of_the_programs_own_aborts_nothing(run):
    ranks = run(2, "own_handler", "1", **WARN_SOON)
    assert [rank.status for rank in ranks] == [0, 0]
    assert ranks[0].out == f"handled\nwoken by {signal.SIGINT.value}\n"


@pytest.mark.full
def test_a_second_ctrl_c_ends_the_wait_all_the_same(run):
    says(run(2, "own_handler", "2", **WARN_SOON)[0].error, "AbortedError", "Ctrl-C")


@pytest.mark.full
def test_a_program_that_has_caught_ctrl_c_can_go_on(run):
    assert [rank.status for rank in run(2, "caught_interrupt", **WARN_SOON)] == [0, 0]


def test_torchrun_restarts_a_job_whose_rank_was_killed(tmp_path):
    status, output = launch(2, ["--max-restarts=1", JOBS, "restarted"], {"SHC_DIR": str(tmp_path)})
    assert (status, output.count("attempt 1 got 2.0")) == (0, 2), output


# ---- Sharded models ----


@pytest.mark.parametrize(
    ("manner", "words"),
    [
        ("saves", ["MismatchError: mismatch: ", '"save()"', line("save")]),
        ("skips", ["MismatchError: mismatch: ", '"zero_grad() without a step"', line("skip")]),
        ("leaves", ["MismatchError: mismatch: ", "shc_model_close"]),
        ("raises", ["AbortedError: rank 1 ", "raised ValueError: a bad batch"]),
        ("is killed", ["PeerError: dead_rank: rank 1 "]),
        ("sleeps", ["StallError: straggler: ", "  rank 1, thread", line("nap")]),
    ],
)
def test_a_sharded_models_step_says_what_another_rank_did_instead(run, manner, words):
    stepper = run(2, "sharded_and_odd", manner)[0]
    says(stepper.error, *words)
    if manner != "raises":
        says(side(stepper.error, "rank 0"), line("step"))


def test_ctrl_c_ends_a_sharded_models_step(run):
    interrupted, _ = run(2, "sharded_and_odd", "is interrupted", **WARN_SOON)
    assert interrupted.status == -signal.SIGINT


@pytest.mark.parametrize("manner", ["exit", "destroy"])
def test_a_rank_that_is_done_still_serves_its_shards(run, manner):
    ranks = run(2, "sharded_to_the_end", manner)
    assert [(rank.status, rank.out) for rank in ranks] == [(0, "True\n"), (0, "")]
    assert not any("shardcoll:" in rank.err for rank in ranks)


def test_a_forked_child_cannot_use_a_sharded_model_or_harm_it(run):
    for rank in run(2, "sharded_and_forked"):
        assert rank.status == 0
        says(rank.error, "StateError: this process is a forked child")
