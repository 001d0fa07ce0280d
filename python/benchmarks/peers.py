"""Times shardcoll beside every peer, at each of its settings. `./quickstart peers` builds them.

A machine's speed drifts, so each job has shardcoll and one peer take turns, and only their ratio is
compared across jobs. What has been measured is kept in build-peers/results.json, by part.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from peers_report import judge, write_report

ROOT = Path(__file__).parents[2]
BUILDS = ROOT / "build-peers"
RESULTS = BUILDS / "results.json"
JOB_SECONDS = 1800

COLLECTIVES = ("reduce_scatter", "all_gather", "all_reduce")
BATCHES = ("--factor=4", "--batch-ms=10")


class Peer(NamedTuple):
    name: str
    setting: str
    build: str
    environment: dict[str, str]


def _mca(**parameters: object) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": str(value) for name, value in parameters.items()}


BUTTERFLY = _mca(coll_tuned_use_dynamic_rules=1, coll_tuned_reduce_scatter_block_algorithm=4)
RING = BUTTERFLY | _mca(coll_tuned_allreduce_algorithm=4, coll_tuned_allgather_algorithm=4)
OB1 = _mca(pml="ob1")
UCX = _mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")
STAGED = _mca(btl_vader_single_copy_mechanism="none", smsc="^cma,xpmem,knem")
UCC = _mca(coll_ucc_enable=1, coll_ucc_priority=100)

PEERS = [
    *(
        Peer(f"Open MPI {version}", setting, f"openmpi{version}", environment)
        for version in (4, 5)
        for setting, environment in {
            "defaults": {},
            "ob1, butterfly": OB1 | BUTTERFLY,
            "ob1, staged, ring": OB1 | STAGED | RING,
            "ucx, butterfly": UCX | BUTTERFLY,
        }.items()
    ),
    Peer("UCC", "on Open MPI 5", "openmpi5", UCX | UCC),
    Peer("MPICH", "defaults", "mpich", {}),
]
# Only Open MPI's launcher can start test hosts. UCX runs there under UCC.
PEERS_ON_HOSTS = [p for p in PEERS if p.build != "mpich" and not p.setting.startswith("ucx")]


class Model(NamedTuple):
    """Layers that are alike. Each is a group, whose matrices are sharded and whose vectors stay."""

    layers: int
    matrices: Sequence[int]  # the elements of each, in one layer
    vectors: Sequence[int]

    def with_more_elements(self, factor: int) -> "Model":
        return Model(self.layers, *([factor * each for each in sizes] for sizes in self[1:]))

    def with_more_tensors(self, factor: int) -> "Model":
        return self._replace(layers=factor * self.layers)

    def header(self) -> str:
        tensors = {
            f"h.{layer}.tensor{number}": {"dtype": "BF16", "shape": [elements]}
            for layer in range(self.layers)
            for number, elements in enumerate([*self.matrices, *self.vectors])
        }
        return json.dumps(tensors)


GPT2_LAYERS = Model(
    12, [768 * 768 * n for n in (3, 1, 4, 4)], [768 * n for n in (1, 1, 3, 1, 1, 1, 4, 1)]
)
SMALL_LAYERS = Model(740, [64 * 64], [64])
ELEMENTS, LAYERS = "10 times the elements", "10 times the layers"
GROWTHS = {ELEMENTS: Model.with_more_elements, LAYERS: Model.with_more_tensors}
BASES = [
    ("GPT-2's 12 layers", GPT2_LAYERS, [ELEMENTS, LAYERS]),
    ("740 small layers", SMALL_LAYERS, [LAYERS]),
    ("7,400 small layers", SMALL_LAYERS.with_more_tensors(10), [LAYERS]),
]

Record = dict[str, Any]


def output_of(command: Sequence[object], environment: dict[str, str]) -> str:
    words = ["timeout", "-s", "KILL", str(JOB_SECONDS), *map(str, command)]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    environment = {**os.environ, **as_root, **environment}
    job = subprocess.run(
        words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if job.returncode != 0:
        said = job.stdout[-2000:] + job.stderr
        raise SystemExit(f"{said}\n`{' '.join(words)}` ended with {job.returncode}")
    return job.stdout


def bench(peer: Peer, *arguments: str, hosts: Sequence[str] = ()) -> Record:
    """One job of `shardcoll bench`, which fails if either side has a wrong element."""
    print(f"{peer.name} ({peer.setting}):", *hosts, "bench", *arguments, flush=True)
    build = BUILDS / peer.build
    launcher = "mpirun.openmpi" if peer.build == "openmpi4" else build / "env/bin/mpirun"
    start = [ROOT / "test/testbed", *hosts] if hosts else [launcher, "-np", 2, "--bind-to", "core"]
    command = [*start, build / "tools/shardcoll", "bench", *arguments, "--json"]
    text = output_of(command, {"MPIRUN": str(launcher), **peer.environment})
    document, _ = json.JSONDecoder().raw_decode(text, text.index("{"))  # UCX prints there too
    return {"peer": peer.name, "setting": peer.setting, **document}


def gloo() -> Iterator[Record]:
    """It has no interface but PyTorch's, and so runs in a job of its own."""
    print("Gloo: through PyTorch", flush=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script = Path(__file__).with_name("collectives.py")
    keep_memory = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
    command = [*torchrun, script, "--turns=3", "--all-reduce", "--json"]
    for line in output_of(command, keep_memory).splitlines():
        yield {"peer": "Gloo", **json.loads(line)}


def sweep() -> Iterator[Record]:
    for peer in PEERS:
        for memory in [], ["--shared"]:
            yield bench(peer, *COLLECTIVES, "--min=4", *BATCHES, "--copy", *memory)
    yield from gloo()


def bf16() -> Iterator[Record]:
    for dtype in "f32", "bf16":
        yield bench(PEERS[0], *COLLECTIVES, *BATCHES, "--only=shardcoll", f"--dtype={dtype}")


def step() -> Iterator[Record]:
    for peer in PEERS:
        yield bench(peer, "step")


def step_of(model: Model) -> Record:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        print(model.header(), file=file, flush=True)
        options = f"--model={file.name}", f"--persistence={max(model.vectors)}", "--steps=9"
        job = bench(PEERS[0], "step", "--only=shardcoll", *options)
    sizes = {key: job["plan"][key] for key in ("tensors", "elements")}
    return {**sizes, "seconds": job["shardcoll"]["seconds"]}


def scaling() -> Iterator[Record]:
    for name, model, growths in BASES:
        yield {"model": name, **step_of(model)}
        for growth in growths:
            yield {"model": name, "growth": growth, **step_of(GROWTHS[growth](model, 10))}


def hosts() -> Iterator[Record]:
    sizes = "--min=16M", "--max=16M", "--rounds=3", "--link-rate=1gbit"
    for peer in PEERS_ON_HOSTS:
        yield bench(peer, *COLLECTIVES, *sizes, hosts=["--rate", "1gbit", "8,8,8,8"])
        yield bench(peer, "step", "--steps=3", hosts=["8,8,8,8"])


PARTS: dict[str, Callable[[], Iterator[Record]]] = {
    part.__name__: part for part in (sweep, bf16, step, scaling, hosts)
}


def main() -> None:
    parser = argparse.ArgumentParser("./quickstart peers", description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3, help="of each job; 0 only writes the report")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}: the parts are {', '.join(PARTS)}")
    if arguments.runs < 0:
        parser.error(f"--runs is {arguments.runs}, and must be 0 or more")

    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in (arguments.parts or PARTS) if arguments.runs > 0 else ():
        results[name] = [record for _ in range(arguments.runs) for record in PARTS[name]()]
        RESULTS.write_text(json.dumps(results))
    write_report(results, ROOT / "docs")
    print(f"\n{judge(results)}")


if __name__ == "__main__":
    main()
