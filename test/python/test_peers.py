"""The arithmetic of the report on the peers, on made-up records."""

import json
import math
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "python" / "benchmarks"))
from peers import GPT2_LAYERS  # noqa: E402
from peers_figures import Case, Sweep  # noqa: E402
from peers_report import judge, write_report  # noqa: E402


def job(peer, setting, speedups, shared=False):
    own = {"shardcoll": {"seconds": 1e-5}}
    sizes = [{"bytes": size, "speedup": speedup, **own} for size, speedup in speedups.items()]
    collectives = [{"name": "all_gather", "sizes": sizes}]
    return {"peer": peer, "setting": setting, "shared": shared, "collectives": collectives}


def test_each_size_counts_the_peer_and_setting_whose_median_is_best():
    sweep = Sweep(
        [
            *(job("A", "noisy", {8: 0.1, 16384: each, 65536: 50}) for each in (0.5, 9, 10)),
            job("A", "calm", {8: 0.1, 16384: 20, 65536: 16}),
            job("B", "", {8: 0.1, 16384: 12, 65536: 4}),
        ]
    )
    assert sweep.fastest(Case("all_gather", False, 16384)) == (9, "A", "noisy")
    assert sweep.mean("all_gather", False, None) == pytest.approx(6)  # of 9 and 4
    assert sweep.mean("all_gather", False, "A") == pytest.approx(12)  # of 9 and 16


def test_a_table_replaces_only_its_own_place(tmp_path):
    def step(setting, seconds):
        times = {"shardcoll": {"seconds": 0.1}, "mpi": {"seconds": seconds}}
        return {"peer": "A", "setting": setting, "plan": {}, "speedup": seconds / 0.1, **times}

    page, results = tmp_path / "performance.md", {"step": [step("slow", 2), step("fast", 0.25)]}
    page.write_text("before\n<!-- peers: step -->\nold\n<!-- end -->\nafter\n")
    write_report(results, tmp_path)
    lines = page.read_text().splitlines()
    assert lines[0] == "before" and "old" not in lines
    assert lines[-3:] == ["| A: fast | 100 ms | 250 ms | 2.50 |", "<!-- end -->", "after"]

    page.write_text("no place\n")
    with pytest.raises(SystemExit, match="no place for the table 'step'"):
        write_report(results, tmp_path)
    assert page.read_text() == "no place\n"


def test_a_larger_model_is_compared_with_its_own_base_in_the_same_run(tmp_path):
    def run(a, more_a, b, more_b):
        for model, base, grown in ("A", a, more_a), ("B", b, more_b):
            yield {"model": model, "tensors": 100, "elements": 500, "seconds": base}
            sizes = {"tensors": 1000, "elements": 5000}
            yield {"model": model, "growth": "more", **sizes, "seconds": grown}

    page = tmp_path / "performance.md"
    page.write_text("<!-- peers: scaling -->\n<!-- end -->\n")
    write_report({"scaling": [*run(1, 12, 5, 5), *run(2, 18, 5, 5), *run(3, 30, 5, 5)]}, tmp_path)
    assert page.read_text().splitlines()[3:-1] == [
        "| **A** | 100 | 500 | 2 s |  |",
        "| more | 1,000 | 5,000 | 18 s | 10.00 (9.00–12.00) |",
        "| **B** | 100 | 500 | 5 s |  |",
        "| more | 1,000 | 5,000 | 5 s | 1.00 (1.00–1.00) |",
    ]


def test_each_aim_is_judged_against_the_fastest_peer():
    def timed(dtype, seconds):
        record = job("A", "", {16384: None})
        record["collectives"][0]["sizes"][0]["shardcoll"] = {"seconds": seconds}
        return {**record, "dtype": dtype}

    def step(peer, speedup):
        return {"peer": peer, "setting": "", "plan": {}, "speedup": speedup}

    results = {
        "sweep": [
            job("A", "", {8: 0.8, 16384: 1, 65536: 9}),
            job("B", "", {8: 5, 16384: 5, 65536: 4}),
            job("A", "", {8: 1, 16384: 0.95, 65536: 0.95}, shared=True),
        ],
        "bf16": [timed("f32", 4), timed("bf16", 5)],
        "step": [step("A", 3), step("B", 1.5)],
        "hosts": [step("A", 2)],
        "scaling": [{"model": "M", "seconds": 2}, {"model": "M", "growth": "more", "seconds": 23}],
    }
    assert [line.strip("| ").split(" | ")[1:] for line in judge(results).splitlines()[2:]] == [
        ["2.000", "at least 1.3", "met"],
        ["1.250", "at most 1.1", "**missed**"],
        ["0.950", "at least 1.5", "**missed**"],
        ["1.053", "at most 1.1", "met"],
        ["0.800", "at least 0.9", "**missed**"],
        ["1.500", "at least 2", "**missed**"],
        ["2.000", "at least 2", "met"],
        ["11.500", "at most 11", "**missed**"],
    ]
    assert len(judge({}).splitlines()) == 2


def test_the_models_are_gpt2s_layers_and_ten_times_those():
    def count(header):
        shapes = [tensor["shape"] for name, tensor in json.loads(header).items() if "h." in name]
        return len(shapes), sum(map(math.prod, shapes))

    tensors, elements = count((Path(__file__).parents[1] / "tools" / "gpt2.json").read_text())
    assert count(GPT2_LAYERS.header()) == (tensors, elements)
    assert count(GPT2_LAYERS.with_more_elements(10).header()) == (tensors, 10 * elements)
    assert count(GPT2_LAYERS.with_more_tensors(10).header()) == (10 * tensors, 10 * elements)
