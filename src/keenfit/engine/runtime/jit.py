"""This module turns LLVM text into machine code, and finds the addresses that such code needs."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from keenfit.engine.runtime.caches import compiling as compiling

_DOUBLES_IN_A_REGISTER = {"+avx512f": 8, "+avx": 4}  # every other processor has two
_METH_O = 0x08  # Python's flag for a built-in function of one argument
_PYBUF_STRIDES = 0x18  # Python's flag that asks for any buffer, read-only or not, without its format


@cache
def _llvm() -> Any:
    """Return llvmlite's bindings, ready to compile for this machine."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if sys.platform == "win32":
        # Several DLLs have a log or a pow, and LLVM would take the one loaded last. These are Python's own.
        for name in filter(str.isalnum, dir(math)):
            if hasattr(ctypes.cdll.ucrtbase, name):
                llvm.add_symbol(name, _address_in(ctypes.cdll.ucrtbase, name))
    return llvm


def _address_in(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value


@cache
def _host_features() -> str:
    try:
        with compiling:
            return str(_llvm().get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on some systems; the processor's name then implies them
        return ""


def register_width() -> int:
    """Return how many doubles one vector register of this processor holds."""
    features = _host_features().split(",")
    return max((width for feature, width in _DOUBLES_IN_A_REGISTER.items() if feature in features), default=2)


def literal(value: float) -> str:
    """Return a double as LLVM text, with every bit."""
    return "0x" + struct.pack(">d", value).hex().upper()


class MachineCode:
    """Machine code for one function of an LLVM module.

    Each has an LLVM context of its own, so all its memory goes when ``call`` does. With ``has_variables``, the
    variables that the text keeps on the stack are first moved into registers.
    """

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


def address(array: np.ndarray) -> int:
    """Return where the first value of an array lies in memory, as ``array.ctypes.data`` does."""
    return address_reader()(array)


class _MethodDefinition(ctypes.Structure):
    """Python's ``PyMethodDef`` describes a built-in function."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("docstring", ctypes.c_char_p),
    )


@cache
def address_reader() -> Callable[[np.ndarray], int]:
    """Return a built-in function that asks an array for its buffer. It uses Python's stable C interface alone.

    A small fit needs a dozen addresses, and to get them through ctypes would make it a tenth slower.
    """

    def pointer_to(name: str) -> str:
        return f"inttoptr (i64 {_address_in(ctypes.pythonapi, name)} to ptr)"

    text = f"""
        define ptr @address(ptr %self, ptr %array) {{
          %buffer = alloca {{ ptr, ptr, i64, i64, i32, i32, ptr, ptr, ptr, ptr, ptr }}  ; a Py_buffer
          %status = call i32 {pointer_to("PyObject_GetBuffer")}(ptr %array, ptr %buffer, i32 {_PYBUF_STRIDES})
          %is_granted = icmp eq i32 %status, 0
          br i1 %is_granted, label %granted, label %refused
        granted:
          %first_value = load ptr, ptr %buffer
          call void {pointer_to("PyBuffer_Release")}(ptr %buffer)
          %number = call ptr {pointer_to("PyLong_FromVoidPtr")}(ptr %first_value)
          ret ptr %number
        refused:
          ret ptr null
        }}"""
    code = MachineCode(text, "address", [], level=0)
    definition = _MethodDefinition(b"address", code.address, _METH_O, None)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    make_built_in = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # The built-in holds its second argument, which keeps the code and the definition alive.
    reader: Callable[[np.ndarray], int] = make_built_in(ctypes.addressof(definition), (code, definition), None)
    return reader


def scipy_address(name: str, arity: int) -> int:
    """Return where SciPy's C function of this name, on doubles, lies in memory."""
    from scipy.special import cython_special

    signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for exported, capsule in cython_special.__pyx_capi__.items():
        # A function for several types is exported once for each, with a numbered prefix.
        plain_name = exported.removeprefix("__pyx_fuse_").lstrip("0123456789_")
        if plain_name == name and signature_of(capsule) == signature:
            return int(pointer_in(capsule, signature))
    raise LookupError(f"SciPy has no real function {name}.")
