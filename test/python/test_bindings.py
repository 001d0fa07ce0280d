"""The package's copies of the C headers' structs and constants, against the compiler's word."""

import ctypes
import os
import subprocess
from pathlib import Path

import torch

import shardcoll
from shardcoll import _communicator, _library, _model, _sites
from shardcoll.torch import _call, _types

INCLUDE = Path(__file__).parents[2] / "include"

STRUCTS = {
    "shc_bootstrap": _communicator._Bootstrap,
    "shc_config": _communicator._Config,
    "shc_options": _call.Options,
    "shc_frame": _sites._Frame,
    "shc_model_config": _model.Config,
    "shc_parameter_info": _model.ParameterInfo,
    "shc_model_info": _model.ModelInfo,
    "shc_model_counters": _model.Counters,
    "shc_gradient_info": _model.GradientInfo,
    "shc_span": _model.Span,
    "shc_parameter_slice": _model.ParameterSlice,
    "shc_optimizer_state": _model.OptimizerState,
    "shc_extra_tensor": _model.ExtraTensor,
    "shc_checkpoint": _model.Checkpoint,
}


def check_in_c(expected, folder):
    """`expected` has the values of C expressions."""
    lines = [f'printf("%a\\n", (double)({text}));' for text in expected]
    (folder / "probe.c").write_text(
        "#include <shardcoll_model.h>\n#include <stdio.h>\n"
        "const shc_model_config defaults = SHC_MODEL_CONFIG_INIT;\n"
        f"int main(void) {{ {' '.join(lines)} }}\n"
    )
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, f"-I{INCLUDE}", "probe.c"], cwd=folder, check=True, timeout=60)
    output = subprocess.check_output([folder / "a.out"], text=True, timeout=60)
    found = dict(zip(expected, map(float.fromhex, output.split()), strict=True))
    assert found == {text: float(value) for text, value in expected.items()}


def test_structs_have_the_headers_layout(tmp_path):
    expected = {}
    for name, struct in STRUCTS.items():
        expected[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, _ in struct._fields_:
            expected[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            expected[f"sizeof((({name} *)0)->{field})"] = getattr(struct, field).size
    check_in_c(expected, tmp_path)
    assert set(_library.Sized.__subclasses__()) <= set(STRUCTS.values())


def test_a_models_defaults_are_the_headers(tmp_path):
    config = _model.Config()
    numbers = [field for field, kind in config._fields_ if kind is not ctypes.c_void_p]
    check_in_c({f"defaults.{field}": getattr(config, field) for field in numbers}, tmp_path)


def test_constants_are_the_headers(tmp_path):
    dtypes = {"F32": torch.float32, "F64": torch.float64, "BF16": torch.bfloat16}
    dtypes |= {"F16": torch.float16, "I8": torch.int8, "U8": torch.uint8}
    dtypes |= {"I32": torch.int32, "I64": torch.int64}
    errors = {"ARGUMENT": "Argument", "MISMATCH": "Mismatch", "DEADLOCK": "Deadlock"}
    errors |= {"TIMEOUT": "Stall", "PEER": "Peer", "MEMORY": "OutOfMemory", "SYSTEM": "Refused"}
    errors |= {"STATE": "State", "UNSUPPORTED": "Unsupported", "INTERNAL": "Internal"}
    errors |= {"ABORTED": "Aborted"}
    expected = {f"SHC_{name}": _types.DTYPES[dtype] for name, dtype in dtypes.items()}
    for name, kind in errors.items():
        expected[f"SHC_ERR_{name}"] = 1 + _library._ERRORS.index(getattr(shardcoll, f"{kind}Error"))
    expected |= {"SHC_SUM": _model.SUM, "SHC_AVG": _model.AVG, "SHC_PERSISTENT": _model._PERSISTENT}
    expected |= {"SHC_MEMORY_HOST": _model.HOST, "SHC_MEMORY_CUDA": _model.CUDA}
    check_in_c(expected | {"SHC_MAX_DIMENSIONS": _model.MAX_DIMENSIONS}, tmp_path)
