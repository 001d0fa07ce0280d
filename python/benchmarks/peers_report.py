"""The figures on the peers as the tables and the plot of docs/performance.md, and as verdicts."""

import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from peers_figures import Case, Records, Sweep, best_steps, bf16_shares, growths, speedups_of

SIDES = ("shardcoll", "mpi")

# With ordinary buffers, and with shared ones.
LEAST_MEAN_SPEEDUPS = {"reduce_scatter": (2, 3), "all_gather": (1.3, 1.5), "all_reduce": (2, 2.5)}
MOST_SLOWDOWN = 1.1
LEAST_BF16_SHARE = 0.9
LEAST_STEP_SPEEDUP = 2
MOST_TENFOLD_COST = 11


def _duration(seconds: float) -> str:
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]
    unit, scale = next((u for u in units if seconds >= u[1] * 0.9995), ("ns", 1e-9))
    return f"{seconds / scale:.3g} {unit}"


def _size(size: int) -> str:
    unit, shift = next(u for u in [("MiB", 20), ("KiB", 10), ("B", 0)] if size >> u[1])
    return f"{size >> shift} {unit}"


def _median_and_range(ratios: Sequence[float]) -> str:
    spread = f" ({min(ratios):.2f}–{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{median(ratios):.2f}{spread}"


def _title(collective: str) -> str:
    return collective.replace("_", "-")


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def _means(sweep: Sweep) -> str:
    names = dict.fromkeys(rival.name for rivals in sweep.rivals.values() for rival in rivals)
    rows = [
        [
            f"**{name}**" if peer is None else name,
            *(
                " / ".join(f"{sweep.mean(each, shared, peer):.2f}" for shared in (False, True))
                for each in sweep.collectives
            ),
        ]
        for name, peer in [("the fastest at each size", None), *((name, name) for name in names)]
    ]
    return _table(["peer", *map(_title, sweep.collectives)], rows)


def _sizes(sweep: Sweep, collective: str) -> str:
    def row(case: Case) -> list[str]:
        rival, shared = sweep.fastest(case), case._replace(is_shared=True)
        return [
            _size(case.size),
            _duration(sweep.machine(case, "copy_seconds")),
            _duration(sweep.own(case)),
            f"{rival.speedup:.2f}",
            f"{sweep.fastest(shared).speedup:.2f}",
            f"{rival.name}: {rival.setting}",
        ]

    heading = [_title(collective), "copy", "shardcoll", "speed-up", "shared", "fastest peer"]
    return _table(heading, map(row, sweep.cases(collective, False)))


def _plot(sweep: Sweep, path: Path) -> None:
    """Bytes of the whole buffer a second, with each peer's from its ratio."""
    script = [
        'set terminal svg size 960,330 font "sans,11" background "white"',
        f"set multiplot layout 1,{len(sweep.collectives)}",
        "set logscale x 2; set logscale y; set grid; set key bottom right; set ylabel 'GB/s'",
        "set xtics ('16 B' 16, '1 KiB' 2**10, '64 KiB' 2**16, '4 MiB' 2**22, '64 MiB' 2**26)",
    ]
    for collective in sweep.collectives:
        script.append("$rates << END")
        for case in sweep.cases(collective, False):
            own, peer = sweep.own(case), sweep.own(case) * sweep.fastest(case).speedup
            shared = sweep.own(case._replace(is_shared=True))
            times = sweep.machine(case, "copy_seconds"), shared, own, peer
            script.append(f"{case.size} " + " ".join(f"{case.size / t / 1e9:g}" for t in times))
        lines = [
            "2 title 'local copy' with lines dashtype 2 linecolor 'gray40'",
            "3 title 'shc\\_mem\\_alloc' with lines linewidth 2 linecolor '#56b4e9'",
            "4 title 'shardcoll' with lines linewidth 2 linecolor '#0072b2'",
            "5 title 'fastest peer' with lines linewidth 2 linecolor '#d55e00'",
        ]
        script += ["END", f"set title '{_title(collective)}'"]
        script.append("plot " + ", ".join(f"$rates using 1:{line}" for line in lines))
    drawn = subprocess.check_output(["gnuplot"], input="\n".join(script), text=True, timeout=60)
    path.write_text(drawn)


def _bf16(records: Records) -> str:
    rows = (
        [_title(collective), f"{geometric_mean(shares):.0%}", f"{min(shares):.0%}"]
        for collective, shares in bf16_shares(records).items()
    )
    return _table(["bf16's bytes a second, of f32's", "geometric mean", "at the worst size"], rows)


def _steps(records: Records) -> str:
    def row(runs: Records) -> list[str]:
        times = [_duration(median(run[side]["seconds"] for run in runs)) for side in SIDES]
        name = f"{runs[0]['peer']}: {runs[0]['setting']}"
        return [name, *times, _median_and_range(speedups_of(runs))]

    heading = ["peer, at its best", "shardcoll", "peer", "speed-up"]
    return _table(heading, map(row, best_steps(records)))


def _scaling(records: Records) -> str:
    rows = (
        [
            growth or f"**{model}**",
            *(f"{runs[0][key]:,}" for key in ("tensors", "elements")),
            _duration(median(run["seconds"] for run in runs)),
            _median_and_range(ratios) if growth else "",
        ]
        for model, growth, runs, ratios in growths(records)
    )
    return _table(["model", "tensors", "elements", "step", "ratio"], rows)


def _wire(records: Records) -> str:
    sweep = Sweep(records)

    def row(collective: str) -> list[str]:
        (case,) = sweep.cases(collective, False)
        times = sweep.machine(case, "wire_seconds"), sweep.own(case)
        rival = sweep.fastest(case)
        peer = f"{rival.name}: {rival.setting}"
        return [_title(collective), *map(_duration, times), f"{rival.speedup:.2f}", peer]

    heading = ["16 MiB", "the wire", "shardcoll", "speed-up", "fastest peer"]
    return _table(heading, map(row, sweep.collectives))


def _at_least(what: str, figure: float, aim: float) -> list[str]:
    return [what, f"{figure:.3f}", f"at least {aim:g}", "met" if figure >= aim else "**missed**"]


def _at_most(what: str, figure: float, aim: float) -> list[str]:
    return [what, f"{figure:.3f}", f"at most {aim:g}", "met" if figure <= aim else "**missed**"]


def _aims_of_sweep(sweep: Sweep) -> Iterator[list[str]]:
    for collective in sweep.collectives:
        for is_shared, aim in zip((False, True), LEAST_MEAN_SPEEDUPS[collective], strict=True):
            name = f"{_title(collective)}, {'shared' if is_shared else 'ordinary'}"
            yield _at_least(f"{name}: mean speed-up", sweep.mean(collective, is_shared, None), aim)
            cases = sweep.cases(collective, is_shared)
            speedup, size = min((sweep.fastest(case).speedup, case.size) for case in cases)
            what = f"{name}: time over the peer's at its worst, {_size(size)}"
            yield _at_most(what, 1 / speedup, MOST_SLOWDOWN)


def _aims(results: dict[str, Records]) -> Iterator[list[str]]:
    yield from _aims_of_sweep(Sweep(results.get("sweep", [])))
    for collective, shares in bf16_shares(results.get("bf16", [])).items():
        what = f"{_title(collective)}: bf16's mean bytes a second, of f32's"
        yield _at_least(what, geometric_mean(shares), LEAST_BF16_SHARE)
    for part, layout in ("step", "2 ranks"), ("hosts", "4x8"):
        for runs in best_steps(results.get(part, []))[:1]:
            speedup = median(speedups_of(runs))
            yield _at_least(f"GPT-2's step on {layout}: speed-up", speedup, LEAST_STEP_SPEEDUP)
    for model, growth, _, ratios in growths(results.get("scaling", [])):
        if growth:
            yield _at_most(f"{model}, {growth}: ratio", median(ratios), MOST_TENFOLD_COST)


def judge(results: dict[str, Records]) -> str:
    """A row for each aim that has been measured, against the fastest peer."""
    return _table(["what", "measured", "aim", "verdict"], _aims(results))


def _tables(results: dict[str, Records], docs: Path) -> dict[str, str]:
    tables = {}
    if "sweep" in results:
        sweep = Sweep(results["sweep"])
        _plot(sweep, docs / "peers.svg")
        tables["means"] = _means(sweep)
        tables["sizes"] = "\n\n".join(_sizes(sweep, each) for each in sweep.collectives)
    if "bf16" in results:
        tables["bf16"] = _bf16(results["bf16"])
    if "step" in results:
        tables["step"] = _steps(results["step"])
    if "scaling" in results:
        tables["scaling"] = _scaling(results["scaling"])
    if "hosts" in results:
        tables["wire"] = _wire(results["hosts"])
        tables["step on hosts"] = _steps(results["hosts"])
    return tables


def write_report(results: dict[str, Records], docs: Path) -> None:
    """Each table replaces what stands between `<!-- peers: NAME -->` and `<!-- end -->`."""
    page = docs / "performance.md"
    text = page.read_text()
    for name, table in _tables(results, docs).items():
        print(f"\n{table}")
        before, start, rest = text.partition(f"<!-- peers: {name} -->\n")
        _, end, after = rest.partition("<!-- end -->\n")
        if not end:
            raise SystemExit(f"{page} has no place for the table {name!r}")
        text = f"{before}{start}{table}\n{end}{after}"
    page.write_text(text)
