"""Finds out from the stack where a call comes from: the user's line, its module, and its FSDP unit.

Only the unit becomes a label, which the ranks must agree on. They hold shards of the same
parameters, so they do. A line or a module may differ in a correct program, and is only shown.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from shardcoll import _sites

# Ranks may wrap a module differently.
_WRAPPERS = {"_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod"}

_CALL = nn.Module._call_impl.__code__
_FSDP1 = "torch.distributed.fsdp.fully_sharded_data_parallel"

_module_names: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()
_unit_names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # by FSDP1's handle


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _plain(path: str | None, module: nn.Module) -> str:
    """The outermost module has no path, so it goes by its class."""
    parts = [part for part in (path or "").split(".") if part and part not in _WRAPPERS]
    while wrapped := _WRAPPERS & module._modules.keys():
        module = getattr(module, wrapped.pop())
    return ".".join(parts) or type(module).__name__.removeprefix("FSDP")


def _name_within(root: nn.Module, module: nn.Module) -> str:
    return _plain(next((path for path, m in root.named_modules() if m is module), None), module)


def _fsdp2_unit(frame: FrameType) -> str:
    group: Any = frame.f_locals.get("self")
    if not hasattr(group, "_module_fqn"):
        return ""
    name = _unit_names.get(group)
    if name is None:
        name = _plain(group._module_fqn, group.modules[0])
        if group._module_fqn is not None:  # which its root's first forward pass sets
            _unit_names[group] = name
    return name


def _fsdp1_unit(frame: FrameType) -> str:
    """A unit does not know its path, but is first gathered within its root's forward pass."""
    handle: Any = frame.f_locals.get("handle")
    if not hasattr(handle, "_fully_sharded_module"):
        return ""
    if handle not in _unit_names:
        roots = [
            outer.f_locals["self"]
            for outer in _outwards(frame)
            if outer.f_code.co_name == "forward" and outer.f_globals.get("__name__") == _FSDP1
        ]
        if not roots:
            return ""
        _unit_names[handle] = _name_within(roots[-1], handle._fully_sharded_module)
    return _unit_names[handle]


# By the name of a function of FSDP's that makes collectives for one unit.
_UNIT_FINDERS: dict[str, Callable[[FrameType], str]] = {
    "unshard": _fsdp2_unit,
    "post_backward": _fsdp2_unit,
    "_unshard": _fsdp1_unit,
    "_reduce_grad": _fsdp1_unit,
    "_reduce_grad_no_shard": _fsdp1_unit,
}


def _running_module(frame: FrameType | None) -> str:
    """The name of the innermost module whose forward pass is on the stack, or ""."""
    while frame is not None and frame.f_code is not _CALL:
        frame = frame.f_back
    if frame is None:
        return ""
    module = frame.f_locals["self"]
    if type(module).__hash__ is None:
        return type(module).__name__
    if module not in _module_names:
        *_, root = (outer.f_locals["self"] for outer in _outwards(frame) if outer.f_code is _CALL)
        _module_names[module] = _name_within(root, module)
    return _module_names[module]


def find() -> tuple[_sites.Site, str]:
    """The site of the calling thread's present call, and its unit or ""."""
    unit = ""
    frame = sys._getframe(1)
    while not _sites.is_users(frame):
        if not unit and (finder := _UNIT_FINDERS.get(frame.f_code.co_name)):
            unit = finder(frame)
        if frame.f_back is None:
            break
        frame = frame.f_back
    return _sites.site_of(frame, _running_module(frame)), unit
