"""From the records of peers.py to the tables and the plot of docs/performance.md."""

import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

LEAST_MEAN_BYTES = 16 << 10
SIDES = ("shardcoll", "mpi")

Records = Sequence[dict[str, Any]]


class Case(NamedTuple):
    collective: str
    is_shared: bool
    size: int


class Rival(NamedTuple):
    speedup: float  # shardcoll's over it
    name: str
    setting: str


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


class Sweep:
    """Medians over runs. A peer counts, in each case, at the setting that suits it best."""

    def __init__(self, records: Records) -> None:
        self._rows: dict[Case, list[dict[str, Any]]] = defaultdict(list)
        speedups: dict[tuple[Case, str, str], list[float]] = defaultdict(list)
        for job in (record for record in records if "collectives" in record):
            for collective in job["collectives"]:
                for row in collective["sizes"]:
                    case = Case(collective["name"], job["shared"], row["bytes"])
                    self._rows[case].append(row)
                    speedups[case, job["peer"], job["setting"]].append(row["speedup"])
        for row in (record for record in records if record["peer"] == "Gloo"):
            for is_shared in False, True:
                case = Case(row["operation"].replace("-", "_"), is_shared, row["kib"] << 10)
                speedups[case, "Gloo", ""].append(row["median_us"]["gloo"] / 1e6 / self.own(case))
        self.rivals: dict[Case, list[Rival]] = defaultdict(list)
        for (case, *names), ratios in speedups.items():
            if None not in ratios:
                self.rivals[case].append(Rival(median(ratios), *names))
        self.collectives = list(dict.fromkeys(case.collective for case in self._rows))

    def cases(self, collective: str, is_shared: bool, least: int = 0) -> list[Case]:
        alike = (case for case in self._rows if case[:2] == (collective, is_shared))
        return sorted(case for case in alike if case.size >= least)

    def own(self, case: Case, key: str = "seconds") -> float:
        return float(median(row["shardcoll"][key] for row in self._rows[case]))

    def machine(self, case: Case, key: str) -> float:
        return float(median(row[key] for row in self._rows[case]))

    def fastest(self, case: Case, name: str | None = None) -> Rival:
        return min(rival for rival in self.rivals[case] if name in (None, rival.name))

    def mean(self, collective: str, is_shared: bool, name: str | None) -> float:
        cases = self.cases(collective, is_shared, LEAST_MEAN_BYTES)
        return geometric_mean(self.fastest(case, name).speedup for case in cases)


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
    f32, bf16 = (Sweep([r for r in records if r["dtype"] == dtype]) for dtype in ("f32", "bf16"))

    def row(collective: str) -> list[str]:
        shares = [f32.own(case) / bf16.own(case) for case in f32.cases(collective, False)]
        return [_title(collective), f"{geometric_mean(shares):.0%}", f"{min(shares):.0%}"]

    heading = ["bf16's bytes a second, of f32's", "geometric mean", "at the worst size"]
    return _table(heading, map(row, f32.collectives))


def _steps(records: Records) -> str:
    jobs: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for job in (record for record in records if "plan" in record):
        jobs[job["peer"], job["setting"]].append(job)
    best: dict[str, list[str]] = {}
    for name, setting in sorted(jobs, key=lambda key: median(j["speedup"] for j in jobs[key])):
        runs = jobs[name, setting]
        times = [_duration(median(run[side]["seconds"] for run in runs)) for side in SIDES]
        speedup = _median_and_range([run["speedup"] for run in runs])
        best.setdefault(name, [f"{name}: {setting}", *times, speedup])
    return _table(["peer, at its best", "shardcoll", "peer", "speed-up"], best.values())


def _scaling(records: Records) -> str:
    jobs: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for job in records:
        jobs[job["model"], job.get("growth", "")].append(job)

    def row(model: str, growth: str) -> list[str]:
        runs, bases = jobs[model, growth], jobs[model, ""]
        ratios = [run["seconds"] / base["seconds"] for run, base in zip(runs, bases, strict=True)]
        return [
            growth or f"**{model}**",
            *(f"{runs[0][key]:,}" for key in ("tensors", "elements")),
            _duration(median(run["seconds"] for run in runs)),
            _median_and_range(ratios) if growth else "",
        ]

    return _table(["model", "tensors", "elements", "step", "ratio"], (row(*key) for key in jobs))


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
