"""LLVM text in, machine code out."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from keenfit.engine.runtime.caches import compiling as compiling


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if sys.platform == "win32":
        # Several DLLs have a log or a pow, and LLVM would take the one loaded last. These are Python's own.
        for name in dir(math):
            if name.isalnum() and (function := getattr(ctypes.cdll.ucrtbase, name, None)):
                llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    return llvm


@cache
def _host_features() -> str:
    try:
        with compiling:
            return str(_llvm().get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on some systems; the processor's name then implies them
        return ""


def register_width() -> int:
    """How many doubles one vector register of this processor holds."""
    features = _host_features().split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def literal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()


def address(array: np.ndarray) -> int:
    """Of a NumPy array's first value. NumPy's ABI has it first in the object, and ``ctypes.data`` is ten times
    slower."""
    return _FIRST_FIELDS[id(array) >> 3]


# All memory as words, shifted by an object's header: indexing it makes no ctypes object.
_FIRST_FIELDS: Sequence[int] = (ctypes.c_uint64 * (sys.maxsize // 8)).from_address(object.__basicsize__)  # type: ignore[assignment]


def scipy_address(name: str, arity: int) -> int:
    """Where SciPy's C function of this name, on doubles, lies in memory."""
    from scipy.special import cython_special

    capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for key, capsule in cython_special.__pyx_capi__.items():
        if key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and capsule_name(capsule) == signature:
            return int(pointer(capsule, signature))
    raise LookupError(f"SciPy has no real function {name}.")


class MachineCode:
    """One function of a module. It has its own LLVM context, so all its memory goes when ``call`` does."""

    def __init__(
        self, text: str, name: str, argument_types: list[Any], *, has_variables: bool = False, level: int = 2
    ) -> None:
        with compiling:
            llvm = _llvm()
            target = llvm.Target.from_triple(llvm.get_process_triple())
            machine = target.create_target_machine(
                cpu=llvm.get_host_cpu_name(), features=_host_features(), opt=level, jit=True
            )
            context = llvm.create_context()
            module = llvm.parse_assembly(text, context)
            if has_variables:
                _promote_variables(llvm, module, machine)
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            self.address: int = engine.get_function_address(name)
            self.call = ctypes.CFUNCTYPE(ctypes.c_int64, *argument_types)(self.address)
            # The code lives as long as anyone holds ``call``; and past exit, since a thread may still be running it.
            weakref.finalize(self.call, _release, engine, context).atexit = False


def _release(engine: Any, context: Any) -> None:
    with compiling:
        engine.close()  # it owns the module, which must go before its context
        context.close()


def _promote_variables(llvm: Any, module: Any, machine: Any) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
