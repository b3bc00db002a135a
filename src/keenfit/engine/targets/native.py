"""Compile small Python functions of numbers, flat arrays and loops, for the inner steps that NumPy is too slow for.

The source is our own, never a user's. Such a function also runs as plain Python on NumPy arrays, which is how it is
debugged and tested. It may use ``int``, ``float``, ``Floats`` and ``Ints``; ``a[k:]``; ``if``, ``while`` and ``for ...
in range``; module constants; a few functions of ``math``; other such functions; and a ``KernelCode``. ``and``, ``or``
and conditional expressions evaluate both sides.
"""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import MachineCode, compiling, literal
from keenfit.engine.targets.assembly import Writer
from keenfit.engine.targets.sources import source_lines

Floats: TypeAlias = Array
Ints: TypeAlias = Array
KernelCode: TypeAlias = Callable[[int, Floats, Ints, Floats, int, int], int]  # as NativeCall describes it
Typed: TypeAlias = tuple[str, str]

_TYPES = {
    "int": "i64",
    "float": "double",
    "bool": "i1",
    "Floats": "ptr",
    "Ints": "ptr",
    "KernelCode": "ptr",
    "None": "void",
}
_C_TYPES = {"i64": ctypes.c_int64, "double": ctypes.c_double, "ptr": ctypes.c_void_p}
_ARITIES = {"min": 2, "max": 2} | dict.fromkeys(
    ("sqrt", "abs", "exp", "log", "log1p", "int", "isfinite", "integers"), 1
)
_ARITHMETIC: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "fadd"),
    ast.Sub: ("sub", "fsub"),
    ast.Mult: ("mul", "fmul"),
    ast.Div: ("", "fdiv"),
}
_COMPARISONS: dict[type, tuple[str, str]] = {
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
}


@cache
def native(function: Callable[..., int], hasty: bool = False) -> MachineCode:
    """Machine code for ``function``, which takes each array as its address.

    If ``hasty``, it compiles in an eighth of the time and runs more slowly, with the same results to the last bit.
    """
    with compiling:  # Python's own parser is not safe in threads either
        return _translated(function, hasty)


@cache
def _translated(function: Callable[..., int], hasty: bool) -> MachineCode:
    definitions: dict[str, str] = {}
    _define(function, definitions)
    types = [_C_TYPES[_TYPES[kind]] for name, kind in function.__annotations__.items() if name != "return"]
    return MachineCode(
        "\n".join(definitions.values()), function.__name__, types, has_variables=True, level=0 if hasty else 2
    )


def integers(memory: Floats) -> Ints:
    return memory.view("i8")


def source_of(function: Any) -> str:
    code = function.__code__
    last = max(line for _, line, _, _ in code.co_positions() if line)
    return "".join(source_lines(function.__module__)[code.co_firstlineno - 1 : last])


def _define(function: Any, definitions: dict[str, str]) -> None:
    if function.__name__ not in definitions:
        tree = ast.parse(source_of(function)).body[0]
        definitions[function.__name__] = _Translator(function, definitions).translate(tree)


def _assigned(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


class _Translator:
    def __init__(self, function: Any, definitions: dict[str, str]) -> None:
        self.function, self.out = function, Writer(1, definitions)
        self.stack = self.out.place()
        self.variables: dict[str, Typed] = {}
        self.loops: list[tuple[str, str]] = []

    def translate(self, tree: Any) -> str:
        kinds = dict(self.function.__annotations__)
        self.result = kinds.pop("return")
        for name, kind in kinds.items():
            self.assign(ast.Name(name), (kind, f"%{name}.given"))
        self.block(tree.body)
        self.out.line("ret void" if self.result == "None" else "unreachable")
        listed = ", ".join(f"{_TYPES[kind]} %{name}.given" for name, kind in kinds.items())
        return self.out.function(f"{_TYPES[self.result]} @{tree.name}({listed})")

    def block(self, statements: list[ast.stmt]) -> None:
        out = self.out
        for statement in statements:
            match statement:
                case ast.Assign(targets, value):
                    result = self.value(value)
                    for target in targets:
                        self.assign(target, result)
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.value(ast.BinOp(target, op, value)))
                case ast.If(test, body, otherwise):
                    labels = out.label(), out.label(), out.label()
                    out.line(f"br i1 {self.value(test)[1]}, label %{labels[0]}, label %{labels[1]}")
                    for label, branch in zip(labels, (body, otherwise), strict=False):
                        out.start(label)
                        self.block(branch)
                        out.line(f"br label %{labels[2]}")
                    out.start(labels[2])
                case ast.While(test, body, []):
                    self.loop(lambda test=test: self.value(test)[1], body, [])  # type: ignore[misc]
                case ast.For(ast.Name(name) as target, ast.Call(ast.Name("range"), [_] | [_, _] as ends), body, []) if (
                    name not in _assigned(body)
                ):
                    self.counted_loop(target, ends, body)
                case ast.Return(value):
                    out.line(
                        "ret void" if value is None else f"ret {_TYPES[self.result]} {self.cast(value, self.result)}"
                    )
                    out.start(out.label())
                case ast.Break() | ast.Continue():
                    out.line(f"br label %{self.loops[-1][isinstance(statement, ast.Break)]}")
                    out.start(out.label())
                case ast.Expr(ast.Call() as call):
                    self.value(call)
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    raise NotImplementedError(ast.dump(statement))

    def counted_loop(self, target: Any, ends: list[ast.expr], body: list[ast.stmt]) -> None:
        stop = self.value(ends[-1])[1]
        self.assign(target, self.value(ends[0]) if len(ends) == 2 else ("int", "0"))
        step = ast.AugAssign(target, ast.Add(), ast.Constant(1))
        self.loop(lambda: self.out.value(f"icmp slt i64 {self.value(target)[1]}, {stop}"), body, [step])
        del self.variables[target.id]  # it ends one beyond Python's last value, so it must not be read

    def loop(self, test: Callable[[], str], body: list[ast.stmt], step: list[ast.stmt]) -> None:
        out = self.out
        top, inside, latch, done = (out.label() for _ in range(4))
        out.jump(top)
        out.line(f"br i1 {test()}, label %{inside}, label %{done}")
        out.start(inside)
        self.loops.append((latch, done))
        self.block(body)
        self.loops.pop()
        out.jump(latch)
        self.block(step)
        out.line(f"br label %{top}")
        out.start(done)

    def assign(self, target: ast.expr, value: Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = value[0], self.out.value(f"alloca {_TYPES[value[0]]}", self.stack)
        kind, pointer = self.location(target)
        self.out.line(f"store {_TYPES[kind]} {self.converted(value, kind)}, ptr {pointer}")

    def location(self, target: Any) -> Typed:
        if isinstance(target, ast.Name):
            return self.variables[target.id]
        array, pointer = self.value(target.value)
        index = self.value(getattr(target.slice, "lower", target.slice))[1]
        return "float" if array == "Floats" else "int", self.out.value(f"getelementptr i64, ptr {pointer}, i64 {index}")

    def converted(self, value: Typed, kind: str) -> str:
        if value[0] == kind:
            return value[1]
        if (value[0], kind) != ("int", "float"):
            raise TypeError(f"{self.function.__name__} puts {value[0]} where {kind} belongs.")
        return self.out.value(f"sitofp i64 {value[1]} to double")

    def cast(self, tree: ast.expr, kind: str) -> str:
        return self.converted(self.value(tree), kind)

    def pair(self, left: ast.expr, right: ast.expr, floating: bool = False) -> tuple[str, str, str]:
        a, b = self.value(left), self.value(right)
        kind = "float" if floating or "float" in (a[0], b[0]) else a[0]
        return kind, self.converted(a, kind), self.converted(b, kind)

    def value(self, tree: ast.expr) -> Typed:
        emit = self.out.value
        match tree:
            case ast.Constant(number):
                kind = type(number).__name__
                return kind, literal(number) if isinstance(number, float) else str(number).lower()
            case ast.Name(name) if name not in self.variables and name in self.function.__code__.co_varnames:
                raise NotImplementedError(f"{name} is read outside its loop, or before it is set")
            case ast.Name(name) if name not in self.variables:
                return self.value(ast.Constant(self.function.__globals__[name]))
            case ast.Subscript(array, ast.Slice()):
                return self.value(array)[0], self.location(tree)[1]
            case ast.Name() | ast.Subscript():
                kind, pointer = self.location(tree)
                return kind, emit(f"load {_TYPES[kind]}, ptr {pointer}")
            case ast.BinOp(left, op, right):
                kind, a, b = self.pair(left, right, isinstance(op, ast.Div))
                return kind, emit(f"{_ARITHMETIC[type(op)][kind == 'float']} {_TYPES[kind]} {a}, {b}")
            case ast.UnaryOp(ast.Not(), operand):
                return "bool", emit(f"xor i1 {self.cast(operand, 'bool')}, true")
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(ast.BinOp(ast.Constant(-1), ast.Mult(), operand))
            case ast.BoolOp(op, [first, *others]):
                result = self.cast(first, "bool")
                for other in others:
                    result = emit(
                        f"{'and' if isinstance(op, ast.And) else 'or'} i1 {result}, {self.cast(other, 'bool')}"
                    )
                return "bool", result
            case ast.Compare(left, [op], [right]):
                kind, a, b = self.pair(left, right)
                floating = kind == "float"
                return "bool", emit(
                    f"{'fcmp' if floating else 'icmp'} {_COMPARISONS[type(op)][floating]} {_TYPES[kind]} {a}, {b}"
                )
            case ast.IfExp(test, left, right):
                kind, a, b = self.pair(left, right)
                return kind, emit(f"select i1 {self.cast(test, 'bool')}, {_TYPES[kind]} {a}, {_TYPES[kind]} {b}")
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), args, []) if len(
                args
            ) == _ARITIES.get(name, len(args)):
                return self.call(name, args)
        raise NotImplementedError(ast.dump(tree))

    def call(self, name: str, args: list[ast.expr]) -> Typed:
        out = self.out
        if name in ("min", "max"):
            order = ast.Lt() if name == "min" else ast.Gt()
            return self.value(ast.IfExp(ast.Compare(args[1], [order], [args[0]]), args[1], args[0]))
        if name in ("sqrt", "abs", "exp", "log"):
            return "float", out.intrinsic(name.replace("abs", "fabs"), "double", self.cast(args[0], "float"))
        if name == "log1p":
            out.definitions["@log1p"] = "declare double @log1p(double)"
            return "float", out.value(f"call double @log1p(double {self.cast(args[0], 'float')})")
        if name == "integers":
            return "Ints", self.cast(args[0], "Floats")
        if name == "int":
            return "int", out.value(f"fptosi double {self.cast(args[0], 'float')} to i64")
        if name == "isfinite":
            return "bool", out.value(f"fcmp olt double {self.call('abs', args)[1]}, {literal(float('inf'))}")
        if name in self.variables:
            kinds = ["int", "Floats", "Ints", "Floats", "int", "int"]
            table, *others = (self.cast(arg, kind) for arg, kind in zip(args, kinds, strict=True))
            listed = ", ".join(f"{_TYPES[kind]} {other}" for other, kind in zip(others, kinds[1:], strict=True))
            pointer, code = out.value(f"inttoptr i64 {table} to ptr"), self.value(ast.Name(name))[1]
            return "int", out.value(f"call i64 {code}(ptr {pointer}, {listed})")
        callee = self.function.__globals__[name]
        _define(callee, out.definitions)
        *kinds, result = callee.__annotations__.values()
        listed = ", ".join(f"{_TYPES[kind]} {self.cast(arg, kind)}" for arg, kind in zip(args, kinds, strict=True))
        if result == "None":
            out.line(f"call void @{name}({listed})")
            return result, ""
        return result, out.value(f"call {_TYPES[result]} @{name}({listed})")
