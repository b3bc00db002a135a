"""This module translates functions in the compiled subset of Python, which ``native`` describes, into LLVM text."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keenfit.engine.runtime.jit import literal
from keenfit.engine.targets.assembly import Writer
from keenfit.engine.targets.kinds import Kind, fields_of, is_overlay, is_record, offset_of, signature_of, words_of
from keenfit.engine.targets.sources import source_lines


class _Value(NamedTuple):
    """A value has a kind, and a text that stands for it in LLVM. For a record or an overlay that is its address."""

    kind: Kind
    text: str


class _Instruction(NamedTuple):
    for_integers: str
    for_floats: str

    def for_kind(self, kind: Kind) -> str:
        return self.for_floats if kind == "float" else self.for_integers


_LLVM_TYPES: dict[Kind, str] = {"int": "i64", "float": "double", "bool": "i1", "None": "void"}
_ARITHMETIC: dict[type, _Instruction] = {
    ast.Add: _Instruction("add", "fadd"),
    ast.Sub: _Instruction("sub", "fsub"),
    ast.Mult: _Instruction("mul", "fmul"),
    ast.Div: _Instruction("", "fdiv"),  # Python divides integers as floats
}
_COMPARISONS: dict[type, _Instruction] = {
    ast.Lt: _Instruction("icmp slt", "fcmp olt"),
    ast.LtE: _Instruction("icmp sle", "fcmp ole"),
    ast.Gt: _Instruction("icmp sgt", "fcmp ogt"),
    ast.GtE: _Instruction("icmp sge", "fcmp oge"),
    ast.Eq: _Instruction("icmp eq", "fcmp oeq"),
    ast.NotEq: _Instruction("icmp ne", "fcmp une"),
}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "exp": "exp", "log": "log"}
_OF_ONE_ARGUMENT = (*_INTRINSICS, "log1p", "float", "int", "isfinite", "integers", "kernel_at")
# A kernel's first argument is the address of its table, which the subset holds as an integer.
_ARGUMENTS_OF_C_FUNCTIONS: dict[Kind, tuple[Kind, ...]] = {
    "KernelCode": ("int", "Floats", "Ints", "Floats", "int", "int"),
    "Callback": ("int",),
}


def translated(function: Callable[..., Any]) -> str:
    """Return the LLVM module that defines this function and all that it calls."""
    definitions: dict[str, str] = {}
    _define(function, definitions)
    return "\n".join(definitions.values())


def symbol_of(function: Callable[..., Any]) -> str:
    """Return the name of a function in LLVM, which tells it from one of the same name in another module."""
    return f"{function.__module__}.{function.__name__}"


def _define(function: Any, definitions: dict[str, str]) -> None:
    if symbol_of(function) not in definitions:
        tree = ast.parse(_source_of(function)).body[0]
        definitions[symbol_of(function)] = _Translator(function, definitions).translate(tree)


def _source_of(function: Any) -> str:
    code = function.__code__
    last = max(line for _, line, _, _ in code.co_positions() if line)
    return "".join(source_lines(function.__module__)[code.co_firstlineno - 1 : last])


def _llvm_type(kind: Kind) -> str:
    return _LLVM_TYPES.get(kind, "ptr")


def _names_set_in(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


class _Loop(NamedTuple):
    """These labels are where ``continue`` and ``break`` go."""

    next_turn: str
    end: str


class _Translator:
    """A translator writes one function. Variables live on the stack, from which LLVM lifts them into registers."""

    def __init__(self, function: Any, definitions: dict[str, str]) -> None:
        self.function = function
        self.signature = signature_of(function)
        self.out = Writer(1, definitions)
        self.stack = self.out.place()
        self.variables: dict[str, _Value] = {}
        self.loops: list[_Loop] = []

    def translate(self, tree: Any) -> str:
        """Return the definition of the function. One that returns a record writes it to its caller's memory."""
        arguments = []
        for name, kind in self.signature.arguments.items():
            arguments.append(f"{_llvm_type(kind)} %{name}.given")
            self.assign(ast.Name(name), _Value(kind, f"%{name}.given"))
        self.block(tree.body)
        result = self.signature.result
        self.out.line("ret void" if result == "None" else "unreachable")
        if is_record(result):
            arguments.append("ptr %result")
            result = "None"
        return self.out.function(f"{_llvm_type(result)} @{symbol_of(self.function)}({', '.join(arguments)})")

    # Statements

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, tree):
                value = self.value(tree)
                if is_record(value.kind) and not isinstance(tree, ast.Call | ast.Attribute):
                    raise NotImplementedError("A record cannot have a second name, since a loop reuses its memory.")
                for target in targets:
                    self.assign(target, value)
            case ast.AugAssign(target, op, tree):
                self.assign(target, self.value(ast.BinOp(target, op, tree)))
            case ast.If(test, body, otherwise):
                self.branch(test, body, otherwise)
            case ast.While(test, body, []):
                self.loop(lambda: self.cast(test, "bool"), body, [])
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), [_] | [_, _] as ends), body, []):
                self.counted_loop(counter, ends, body)
            case ast.Return(tree):
                self.leave(tree)
            case ast.Break():
                self.jump_away(self.loops[-1].end)
            case ast.Continue():
                self.jump_away(self.loops[-1].next_turn)
            case ast.Expr(ast.Call() as call):
                self.value(call)
            case ast.Expr(ast.Constant()):  # a docstring
                pass
            case _:
                raise NotImplementedError(ast.dump(statement))

    def jump_away(self, label: str) -> None:
        self.out.line(f"br label %{label}")
        self.out.start(self.out.label())

    def leave(self, tree: ast.expr | None) -> None:
        result = self.signature.result
        if tree is None:
            self.out.line("ret void")
        elif is_record(result):
            self.store(_Value(result, "%result"), self.value(tree))
            self.out.line("ret void")
        else:
            self.out.line(f"ret {_llvm_type(result)} {self.cast(tree, result)}")
        self.out.start(self.out.label())

    def branch(self, test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        out = self.out
        if_true = out.label()
        if_false = out.label()
        end = out.label()
        out.line(f"br i1 {self.cast(test, 'bool')}, label %{if_true}, label %{if_false}")
        for label, statements in ((if_true, body), (if_false, otherwise)):
            out.start(label)
            self.block(statements)
            out.line(f"br label %{end}")
        out.start(end)

    def counted_loop(self, counter: ast.Name, ends: list[ast.expr], body: list[ast.stmt]) -> None:
        if counter.id in _names_set_in(body):
            raise NotImplementedError(f"The loop over {counter.id} sets its own counter.")
        stop = self.cast(ends[-1], "int")
        first = self.value(ends[0]) if len(ends) == 2 else _Value("int", "0")
        self.assign(counter, first)
        step = ast.AugAssign(counter, ast.Add(), ast.Constant(1))
        self.loop(lambda: self.out.value(f"icmp slt i64 {self.value(counter).text}, {stop}"), body, [step])
        del self.variables[counter.id]  # it ends one beyond Python's last value, so it must not be read

    def loop(self, test: Callable[[], str], body: list[ast.stmt], step: list[ast.stmt]) -> None:
        out = self.out
        top = out.label()
        inside = out.label()
        loop = _Loop(next_turn=out.label(), end=out.label())
        out.jump(top)
        out.line(f"br i1 {test()}, label %{inside}, label %{loop.end}")
        out.start(inside)
        self.loops.append(loop)
        self.block(body)
        self.loops.pop()
        out.jump(loop.next_turn)
        self.block(step)
        out.line(f"br label %{top}")
        out.start(loop.end)

    # Memory

    def assign(self, target: ast.expr, value: _Value) -> None:
        if isinstance(target, ast.Name) and is_record(value.kind):
            if target.id in self.variables:
                raise NotImplementedError(f"The record {target.id} is set twice.")
            self.variables[target.id] = value
            return
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = self.allocate(value.kind)
        if isinstance(target, ast.Attribute) and is_record(self.value(target.value).kind):
            raise NotImplementedError(f"The field {target.attr} belongs to a record, which never changes.")
        self.store(self.location(target), value)

    def allocate(self, kind: Kind) -> _Value:
        """Return a new location on the stack for a value of this kind."""
        contents = f"[{words_of(kind)} x i64]" if is_record(kind) else _llvm_type(kind)
        return _Value(kind, self.out.value(f"alloca {contents}", self.stack))

    def location(self, target: ast.expr) -> _Value:
        """Return the address of a variable, a field or an entry, with the kind of what lies there."""
        match target:
            case ast.Name(name):
                return self.variables[name]
            case ast.Attribute(owner, field):
                return self.field(self.value(owner), field)
            case ast.Subscript(tree, ast.Slice(ast.expr() as index, None, None) | index):
                array = self.value(tree)
                kind = "float" if array.kind == "Floats" else "int"
                return _Value(kind, self.out.offset(array.text, self.cast(index, "int")))
        raise NotImplementedError(ast.dump(target))

    def field(self, owner: _Value, name: str) -> _Value:
        """Return the location of a field of a record or an overlay."""
        if not isinstance(owner.kind, type):
            raise NotImplementedError(f"A value of the kind {owner.kind} has no field {name}.")
        return _Value(fields_of(owner.kind)[name], self.out.offset(owner.text, offset_of(owner.kind, name)))

    def load(self, location: _Value) -> _Value:
        if is_record(location.kind):
            return location
        return _Value(location.kind, self.out.value(f"load {_llvm_type(location.kind)}, ptr {location.text}"))

    def store(self, location: _Value, value: _Value) -> None:
        text = self.converted(value, location.kind)
        if is_record(location.kind):
            for name in fields_of(location.kind):
                self.store(self.field(location, name), self.load(self.field(value, name)))
        else:
            self.out.line(f"store {_llvm_type(location.kind)} {text}, ptr {location.text}")

    # Expressions

    def converted(self, value: _Value, kind: Kind) -> str:
        """Return the text of a value as this kind. Only integers are converted, to floats."""
        if value.kind == kind:
            return value.text
        if value.kind != "int" or kind != "float":
            raise TypeError(f"{self.function.__name__} puts {value.kind} where {kind} belongs.")
        return self.out.value(f"sitofp i64 {value.text} to double")

    def cast(self, tree: ast.expr, kind: Kind) -> str:
        return self.converted(self.value(tree), kind)

    def operands(self, left: ast.expr, right: ast.expr, as_floats: bool = False) -> tuple[Kind, str, str]:
        """Return the kind that two operands have in common, and the text of each as that kind."""
        first = self.value(left)
        second = self.value(right)
        kind = "float" if as_floats or "float" in (first.kind, second.kind) else first.kind
        return kind, self.converted(first, kind), self.converted(second, kind)

    def value(self, tree: ast.expr) -> _Value:
        emit = self.out.value
        match tree:
            case ast.Constant(number):
                text = literal(number) if isinstance(number, float) else str(number).lower()
                return _Value(type(number).__name__, text)
            case ast.Name(name) if name not in self.variables:
                return self.constant(name)
            case ast.Subscript(array, ast.Slice()):
                return _Value(self.value(array).kind, self.location(tree).text)
            case ast.Name() | ast.Subscript() | ast.Attribute():
                return self.load(self.location(tree))
            case ast.BinOp(left, op, right):
                kind, first, second = self.operands(left, right, as_floats=isinstance(op, ast.Div))
                instruction = _ARITHMETIC[type(op)].for_kind(kind)
                return _Value(kind, emit(f"{instruction} {_llvm_type(kind)} {first}, {second}"))
            case ast.UnaryOp(ast.Not(), operand):
                return _Value("bool", emit(f"xor i1 {self.cast(operand, 'bool')}, true"))
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(ast.BinOp(ast.Constant(-1), ast.Mult(), operand))
            case ast.BoolOp(op, operands):
                return self.logical("and" if isinstance(op, ast.And) else "or", operands)
            case ast.Compare(left, [comparison], [right]):
                kind, first, second = self.operands(left, right)
                instruction = _COMPARISONS[type(comparison)].for_kind(kind)
                return _Value("bool", emit(f"{instruction} {_llvm_type(kind)} {first}, {second}"))
            case ast.IfExp(test, left, right):
                kind, first, second = self.operands(left, right)
                both = f"{_llvm_type(kind)} {first}, {_llvm_type(kind)} {second}"
                return _Value(kind, emit(f"select i1 {self.cast(test, 'bool')}, {both}"))
            case ast.Call():
                return self.call(tree)
        raise NotImplementedError(ast.dump(tree))

    def constant(self, name: str) -> _Value:
        if name in self.function.__code__.co_varnames:
            raise NotImplementedError(f"{name} is read outside its loop, or before it is set")
        return self.value(ast.Constant(self.function.__globals__[name]))

    def logical(self, instruction: str, operands: list[ast.expr]) -> _Value:
        result = self.cast(operands[0], "bool")
        for operand in operands[1:]:
            result = self.out.value(f"{instruction} i1 {result}, {self.cast(operand, 'bool')}")
        return _Value("bool", result)

    # Calls

    def call(self, tree: ast.Call) -> _Value:
        match tree:
            case ast.Call(ast.Name("min" | "max" as name), [first, second], []):
                order = ast.Lt() if name == "min" else ast.Gt()
                return self.value(ast.IfExp(ast.Compare(second, [order], [first]), second, first))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), [argument], []) if (
                name in _OF_ONE_ARGUMENT
            ):
                return self.built_in(name, argument)
            case ast.Call(ast.Name(name), arguments, keywords) if name in self.function.__globals__:
                callee = self.function.__globals__[name]
                if is_record(callee) and not arguments:
                    return self.new_record(callee, keywords)
                if is_overlay(callee) and len(arguments) == 1:
                    return _Value(callee, self.cast(arguments[0], "Floats"))
                if hasattr(callee, "__code__") and not keywords:
                    return self.call_in_subset(callee, arguments)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name(name)) as callee, arguments, []) if (
                name in self.variables
            ):
                return self.call_by_address(self.value(callee), arguments)
        raise NotImplementedError(ast.dump(tree))

    def built_in(self, name: str, argument: ast.expr) -> _Value:
        out = self.out
        if name == "integers":
            return _Value("Ints", self.cast(argument, "Floats"))
        if name == "kernel_at":
            return _Value("KernelCode", out.value(f"inttoptr i64 {self.cast(argument, 'int')} to ptr"))
        number = self.cast(argument, "float")
        if name == "float":
            return _Value("float", number)
        if name == "log1p":
            out.definitions["@log1p"] = "declare double @log1p(double)"
            return _Value("float", out.value(f"call double @log1p(double {number})"))
        if name == "int":
            return _Value("int", out.value(f"fptosi double {number} to i64"))
        if name == "isfinite":
            size = out.intrinsic("fabs", "double", number)
            return _Value("bool", out.value(f"fcmp olt double {size}, {literal(math.inf)}"))
        return _Value("float", out.intrinsic(_INTRINSICS[name], "double", number))

    def new_record(self, record: type, keywords: list[ast.keyword]) -> _Value:
        given = {keyword.arg: keyword.value for keyword in keywords}
        if set(given) != set(fields_of(record)):
            raise TypeError(f"{self.function.__name__} must name each field of {record.__name__} once.")
        memory = self.allocate(record)
        for name in fields_of(record):
            self.store(self.field(memory, name), self.value(given[name]))
        return memory

    def listed(self, arguments: list[ast.expr], kinds: Sequence[Kind]) -> list[str]:
        """Return the arguments of a call as LLVM lists them."""
        return [f"{_llvm_type(kind)} {self.cast(tree, kind)}" for tree, kind in zip(arguments, kinds, strict=True)]

    def call_in_subset(self, callee: Any, arguments: list[ast.expr]) -> _Value:
        _define(callee, self.out.definitions)
        kinds, result = signature_of(callee)
        listed = self.listed(arguments, list(kinds.values()))
        if is_record(result):
            memory = self.allocate(result)
            self.out.line(f"call void @{symbol_of(callee)}({', '.join([*listed, f'ptr {memory.text}'])})")
            return memory
        call = f"call {_llvm_type(result)} @{symbol_of(callee)}({', '.join(listed)})"
        if result == "None":
            self.out.line(call)
            return _Value(result, "")
        return _Value(result, self.out.value(call))

    def call_by_address(self, code: _Value, arguments: list[ast.expr]) -> _Value:
        listed = self.listed(arguments, _ARGUMENTS_OF_C_FUNCTIONS[code.kind])
        if code.kind == "KernelCode":
            listed[0] = "ptr " + self.out.value(f"inttoptr {listed[0]} to ptr")
        return _Value("int", self.out.value(f"call i64 {code.text}({', '.join(listed)})"))
