"""From the records of peers.py to medians and ratios, with each peer at its best."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, median
from typing import Any, NamedTuple

LEAST_MEAN_BYTES = 16 << 10

Records = Sequence[dict[str, Any]]


class Case(NamedTuple):
    collective: str
    is_shared: bool
    size: int


class Rival(NamedTuple):
    speedup: float  # shardcoll's over it
    name: str
    setting: str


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


def bf16_shares(records: Records) -> dict[str, list[float]]:
    f32, bf16 = (Sweep([r for r in records if r["dtype"] == dtype]) for dtype in ("f32", "bf16"))
    return {
        collective: [f32.own(case) / bf16.own(case) for case in f32.cases(collective, False)]
        for collective in f32.collectives
    }


def speedups_of(runs: Records) -> list[float]:
    return [run["speedup"] for run in runs]


def best_steps(records: Records) -> list[Records]:
    """Each peer's runs at its best setting, the fastest peer first."""
    jobs: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for job in (record for record in records if "plan" in record):
        jobs[job["peer"], job["setting"]].append(job)
    best: dict[str, Records] = {}
    for runs in sorted(jobs.values(), key=lambda runs: median(speedups_of(runs))):
        best.setdefault(runs[0]["peer"], runs)
    return list(best.values())


def growths(records: Records) -> Iterator[tuple[str, str, Records, list[float]]]:
    """Each model and growth, "" for none, with its runs and their times over the model's own."""
    jobs: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for job in records:
        jobs[job["model"], job.get("growth", "")].append(job)
    for (model, growth), runs in jobs.items():
        pairs = zip(runs, jobs[model, ""], strict=True)
        yield model, growth, runs, [run["seconds"] / base["seconds"] for run, base in pairs]
