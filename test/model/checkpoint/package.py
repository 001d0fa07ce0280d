"""Checks shardcoll's checkpoints against the safetensors package: package.py JOB SOURCES TEST."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors
from safetensors.numpy import load_file, save_file

Stored = tuple[str, list[int], bytes]  # a dtype, a shape and the data

JOB, SOURCES = sys.argv[1], Path(sys.argv[2])
DTYPES = {"F32": "<f4", "F64": "<f8", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I8": "i1"}
DTYPES |= {"U8": "u1", "BF16": "<u2"}

# specimen.c's parameters, and whether each has optimizer states.
SPECIMEN: list[tuple[str, str, list[int], bool]] = [
    ("embedding", "F32", [41, 17], True),
    ("empty", "F32", [0, 8], True),
    ("scalar", "F32", [], True),
    ("weight", "BF16", [23, 19], True),
    ("bias", "BF16", [3], True),
    ("gain", "F16", [150], True),
    ("exact", "F64", [70], True),
    ("frozen", "F32", [200], False),
    ("positions", "I64", [2, 20], False),
    ("counts", "I32", [5], False),
    ("signs", "I8", [9], False),
    ("codes", "U8", [777], False),
    ('"%s\\/\n\x1b\u00e9\U0001f600', "F32", [2], True),
]


def job(*arguments: object) -> bytes:
    command = [JOB, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=280).stdout


def to_bytes(array: np.ndarray, dtype: str) -> bytes:
    """NumPy has no bf16, which is f32 rounded to its upper half, ties to even."""
    if dtype == "BF16":
        bits = array.astype("<f4").view("<u4")
        array = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    with np.errstate(over="ignore"):
        return array.astype(DTYPES[dtype]).tobytes()


def specimen_tensors(step: int) -> Iterator[tuple[str, Stored]]:
    for number, (name, dtype, shape, has_states) in enumerate(SPECIMEN):
        kinds = [("", dtype), ("__optimizer__/exp_avg/", "F32")]
        kinds += [("__optimizer__/exp_avg_sq/", "BF16")]
        for kind, (prefix, stored) in enumerate(kinds if has_states else kinds[:1]):
            whole = (7 * np.arange(np.prod(shape)) + 13 * number + 29 * kind + 5 * step) % 101
            values = whole if stored[0] in "IU" else (whole - 50) / 4
            yield f"{prefix}base.{name}", (stored, shape, to_bytes(values, stored))


def read(path: Path | str) -> dict[str, Stored]:
    tensors = safetensors.deserialize(Path(path).read_bytes())
    return {name: (it["dtype"], it["shape"], bytes(it["data"])) for name, it in tensors}


def check_specimen(path: Path | str, step: int) -> None:
    assert read(path) == dict(specimen_tensors(step))
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
        assert file.get_tensor("base.gain").tobytes() == read(path)["base.gain"][2]
    assert float(metadata.pop("shardcoll.loss_scale")) == step + 0.1
    assert metadata == {"format": "pt", "shardcoll.version": "1", "shardcoll.step": str(step)}

    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            width = np.dtype(DTYPES[entry["dtype"]]).itemsize
            assert (start + entry["data_offsets"][0]) % width == 0, name


def check_copy(path: Path | str, wanted: dict[str, tuple[str, np.ndarray]]) -> None:
    """`wanted` gives each parameter's dtype and values. Both a gather and a save must have them."""
    header = {name: {"dtype": it[0], "shape": it[1].shape} for name, it in wanted.items()}
    Path("list.json").write_text(json.dumps(header))
    gathered = memoryview(job(3, "copy", path, "list.json", "copy.safetensors"))
    saved = read("copy.safetensors")
    assert saved.keys() == wanted.keys()
    for name, (dtype, array) in wanted.items():
        data = to_bytes(array, dtype)
        assert gathered[: len(data)] == data, name
        assert saved[name] == (dtype, list(array.shape), data), name
        gathered = gathered[len(data) :]
    assert len(gathered) == 0


def random_arrays() -> dict[str, np.ndarray]:
    random = np.random.default_rng(1)
    arrays = {dtype: random.uniform(0, 99, (37, 29)).astype(DTYPES[dtype]) for dtype in DTYPES}
    del arrays["BF16"]
    arrays["F32"][0, :6] = [-0.0, np.inf, 1e-40, 65520, 1 + 2**-8, 1 + 3 * 2**-8]
    return arrays


def it_reads_what_we_save() -> None:
    job(4, "save", "model.safetensors", 12)
    check_specimen("model.safetensors", 12)


def it_reads_the_sample() -> None:
    check_specimen(SOURCES / "test/model/checkpoint/version-1.safetensors", 7)


def we_load_what_it_saves() -> None:
    arrays = random_arrays()
    save_file(arrays | {"mask": np.ones(3, bool)}, "model.safetensors", {"format": "pt"})
    check_copy("model.safetensors", {dtype: (dtype, array) for dtype, array in arrays.items()})


def we_round_as_numpy_does() -> None:
    array = random_arrays()["F32"]
    save_file({"F16": array, "BF16": array}, "model.safetensors")
    check_copy("model.safetensors", {dtype: (dtype, array) for dtype in ("F16", "BF16")})


def we_load_its_shards() -> None:
    arrays = random_arrays()
    files = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(arrays)}
    Path("shards").mkdir()
    for file in set(files.values()):
        save_file({name: arrays[name] for name in files if files[name] == file}, f"shards/{file}")
    wanted = {f"base.{dtype}": (dtype, array) for dtype, array in arrays.items()}
    check_copy("shards", wanted)
    index = Path("shards/model.safetensors.index.json")
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": files}, indent=2))
    check_copy(index, wanted)
    check_copy("shards", wanted)


def we_load_the_published_gpt2() -> None:
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("openai-community/gpt2", "model.safetensors")
    arrays = load_file(path)
    names = json.loads((SOURCES / "test/tools/gpt2.json").read_text())
    assert len(names) == 148 and not names.keys() & arrays.keys()
    for dtype, source in ("F32", path), ("BF16", Path(path).parent):
        wanted = {name: (dtype, arrays[name.removeprefix("transformer.")]) for name in names}
        check_copy(source, wanted)


globals()[sys.argv[3]]()
