"""What a sharded parameter and its .grad have in common."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch._ops import OpOverload


class StandIn(torch.Tensor):
    """A tensor with a shape and no data. It holds only its slot's key, which to torch.compile is an
    input, and its class answers for every operator."""

    _key: torch.Tensor

    __torch_function__: Any = torch._C._disabled_torch_function_impl

    @classmethod
    @_disable_dynamo
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        operator: OpOverload,
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return cls._operate(operator, args, kwargs or {})

    @staticmethod
    def _operate(operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @property
    def _is_traced(self) -> bool:
        """Whether it is one of the compiler's, whose key has no value."""
        return type(self._key) is not torch.Tensor

    def _refuse_address(self, message: str) -> None:
        """Or else C++ code that wants its memory would get NULL."""
        torch._C._set_storage_data_ptr_access_error_msg(self.untyped_storage()._cdata, message)
