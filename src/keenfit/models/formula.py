"""The parser of formulas. Text becomes a graph; it is never executed."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from keenfit.engine.ir.graph import ZERO, Node, const, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.complexes import Complex
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.trace.tracing import Expression
from keenfit.engine.trace.vocabulary import NAMES, Untraceable, apply
from keenfit.errors import InputError
from keenfit.models import shapes as _shapes  # noqa: F401  (importing them fills CONSTRUCTORS)
from keenfit.models.shape import CONSTRUCTORS, THE_VARIABLE

LONGEST = 100_000  # characters; it bounds the work that a saved file can ask for
DEEPEST = 100  # levels; the parser recurses, and must stay within Python's stack
_MOST_CALLS = 4 * DEEPEST + 4  # of the parser within itself: a level may hold a comparison, a sum and a product
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?:[jJ](?!\w))?)"
    r"|(?P<name>(?:(?:np|numpy|math|kf|keenfit|special|scipy\.special)\.)?[^\W\d]\w*)"
    r"|(?P<sign>\*\*|//|[<>=!]=|\S))"
)
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "²": "^2", "³": "^3"})
_COMPARISON, _PREFIX = 3, 6
_INFIX = {
    "|": (1, "logical_or"),
    "&": (2, "logical_and"),
    "<": (_COMPARISON, "less"),
    "<=": (_COMPARISON, "less_equal"),
    ">": (_COMPARISON, "greater"),
    ">=": (_COMPARISON, "greater_equal"),
    "==": (_COMPARISON, "equal"),
    "!=": (_COMPARISON, "not_equal"),
    "+": (4, "add"),
    "-": (4, "subtract"),
    "*": (5, "multiply"),
    "/": (5, "divide"),
    "//": (5, "floor_divide"),
    "%": (5, "remainder"),
    "^": (7, "power"),
    "**": (7, "power"),
}
_CONSTANTS = {
    "pi": math.pi,
    "π": math.pi,
    **{f"math.{name}": getattr(math, name) for name in ("pi", "e", "tau", "inf", "nan")},
    **{
        f"{module}.{name}": getattr(np, name)
        for module in ("np", "numpy")
        for name in ("pi", "e", "euler_gamma", "inf", "nan")
    },
}
_WORDY = ("peaks", "baseline")
_PREFIXES = {"-": "negative", "+": "positive", "~": "logical_not"}


def parse(text: str) -> tuple[Node, tuple[str, ...]]:
    """The formula's graph, and its names in order of appearance."""
    root, names = parse_complex(text)
    return real_part(root, f"The formula {text.strip()[:60]}"), names


def real_part(root: Node | Complex, what: str) -> Node:
    if isinstance(root, Complex) and root.imag is not ZERO:
        raise InputError(f"{what} gives complex numbers. Take real(...) or abs(...) of it, or fit it to complex data.")
    return root.real if isinstance(root, Complex) else root


@cached(MODELS)
def parse_complex(text: str) -> tuple[Node | Complex, tuple[str, ...]]:
    if len(text) > LONGEST:
        raise InputError(f"The formula has {len(text):,} characters; the most is {LONGEST:,}.")
    parser = Parser(text)
    return parser.whole_complex(), tuple(parser.names)


class Parser:
    """``defined`` gives the names that stand for graphs."""

    def __init__(self, text: str, defined: Mapping[str, Node] | None = None) -> None:
        self._text = text.translate(_TYPOGRAPHY).rstrip()
        self._tokens = [
            (str(m.lastgroup), m[str(m.lastgroup)], m.start(str(m.lastgroup))) for m in _TOKEN.finditer(self._text)
        ]
        self._tokens += [("end", "", len(self._text))] * 2
        self._defined = defined or {}
        self._at = self._depth = self._calls = 0
        self.names: dict[str, None] = {}

    def whole(self) -> Node:
        return real_part(self.whole_complex(), "The formula")

    def whole_complex(self) -> Node | Complex:
        root: Node | Complex = self._expression(0)
        self._expect("")
        return root

    def _refuse(self, cause: str, at: int | None = None) -> NoReturn:
        place = self._tokens[self._at if at is None else at][2]
        begin = max(0, place - 50)
        shown = re.sub(r"\s", " ", self._text[begin : place + 30])
        raise InputError(
            f"The formula cannot be read at character {place + 1}: {cause}\n  {shown}\n  {' ' * (place - begin)}^"
        )

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][1]

    def _take(self, sign: str) -> bool:
        found = self._peek() == sign
        self._at += found
        return found

    def _expect(self, sign: str) -> None:
        if self._take(sign):
            return
        kind, token, _ = self._tokens[self._at]
        if kind in ("name", "number") or token == "(":
            self._refuse(f"an operator is missing before {token!r}. Write a product as 2*x.")
        if token == "=":
            self._refuse("give only the right-hand side, without 'y ='.")
        if token == "," and not sign:
            self._refuse("a comma stands outside a call. Write decimals with a point.")
        self._refuse(f"{sign!r} is missing." if kind == "end" else f"{token!r} does not belong here.")

    def _nest(self, step: int, is_level: bool = True) -> None:
        """Go into a part of the formula or out of it. The right side of a sum or a product is no level to a reader."""
        self._calls += step
        self._depth += step if is_level else 0
        if self._depth > DEEPEST + 1 or self._calls > _MOST_CALLS:  # the whole formula is the first level
            self._refuse(f"it is nested more than {DEEPEST} deep.")

    def _expression(self, floor: int) -> Any:
        is_level = floor in (0, _PREFIX)  # in brackets, or after a sign or a power
        self._nest(1, is_level)
        if (sign := self._peek()) in _PREFIXES:
            self._at += 1
            left = self._operate(_PREFIXES[sign], self._at - 1, self._expression(_PREFIX))
        else:
            left = self._atom()
        compared = None
        while (sign := self._peek()) in _INFIX and _INFIX[sign][0] > floor:
            (rank, name), at = _INFIX[sign], self._at
            self._at += 1
            right = self._expression(rank - (name == Op.POWER))
            if name == Op.POWER and left is symbol("e") and getattr(right, "op", None) is not Op.CONST:
                self._refuse("e is a parameter here, not 2.718. Write exp(...).", at - 1)
            if rank == _COMPARISON and compared is not None:  # a < x < b
                left = self._operate("logical_and", at, left, self._operate(name, at, compared, right))
            else:
                left = self._operate(name, at, left, right)
            compared = right if rank == _COMPARISON else None
        self._nest(-1, is_level)
        return left

    def _operate(self, name: str, at: int, *args: Any) -> Any:
        try:
            return apply(name, args, {})
        except Untraceable:
            self._refuse("this is not defined for complex numbers.", at)

    def _atom(self) -> Any:
        kind, token, _ = self._tokens[self._at]
        if self._take("("):
            inner = self._expression(0)
            self._expect(")")
            return inner
        if kind not in ("name", "number"):
            self._refuse("a name, a number or '(' is missing." if kind == "end" else f"{token!r} does not belong here.")
        self._at += 1
        if kind == "number":
            return Complex.of(complex(token)) if token[-1] in "jJ" else const(float(token))
        if token == "math.remainder":
            self._refuse("math.remainder differs from NumPy's. Write a % b, or a - b*rint(a/b).", self._at - 1)
        if self._take("("):
            return self._call(token.rpartition(".")[2], self._at - 2)
        if token in _CONSTANTS:
            return const(_CONSTANTS[token])
        if "." in token:
            self._refuse(f"{token} is no constant. A parameter's name has no module before it.", self._at - 1)
        if token in self._defined:
            return self._defined[token]
        after = [text for _, text, _ in self._tokens[self._at : self._at + 3]]
        if after[::2] == ["[", "]"] and after[1].isdecimal():  # one data set's or one bin's parameter
            token, self._at = token + "".join(after), self._at + 3
        self.names[token] = None
        return symbol(token)

    def _argument(self) -> Any:
        if not self._take("["):
            return self._expression(0)
        self._nest(1)
        items = [self._argument()]
        while self._take(","):
            items.append(self._argument())
        self._expect("]")
        self._nest(-1)
        return items

    def _word(self) -> Any:
        """A setting, such as the shape of peaks: a word, with or without quotes."""
        quote = self._peek() if self._peek() in ("'", '"') else ""
        kind, word, _ = self._tokens[self._at + bool(quote)]
        if kind != "name":
            return self._argument()
        self._at += 1 + bool(quote)
        if quote:
            self._expect(quote)
        return {"True": True, "False": False}.get(word, word)

    def _call(self, name: str, at: int) -> Any:
        if name not in NAMES and name not in CONSTRUCTORS:
            close = difflib.get_close_matches(
                _OTHER_NAMES.get(name.lower(), name.lower()), [*sorted(NAMES), *CONSTRUCTORS], 1, 0.7
            )
            self._refuse(
                f"{name} is not a function. "
                + (f"Did you mean {close[0]}?" if close else f"Write a product as {name}*(...)."),
                at,
            )
        args, options = [], {}
        while self._peek() != ")":
            if self._tokens[self._at][0] == "name" and self._peek(1) == "=":
                key, self._at = self._peek(), self._at + 2
                options[key] = self._word() if name in _WORDY and key != "of" else self._argument()
            else:
                args.append(self._word() if name in _WORDY else self._argument())
            if not self._take(","):
                break
        self._expect(")")
        try:
            if name in CONSTRUCTORS:
                made = CONSTRUCTORS[name](
                    *map(_expressions, args), **{k: _expressions(v) for k, v in options.items()}
                ).node
                named = (node for node in walk([made]) if node.op is Op.SYMBOL and node is not THE_VARIABLE)
                self.names |= dict.fromkeys(node.payload for node in named) if name in _WORDY else {}
                return made
            if any(isinstance(arg, list) for arg in args) != (name in ("polyval", "interp", "select", "lookup")):
                raise TypeError("a list in [brackets] is missing or does not belong")
            result = apply(name, args, options)
        except (TypeError, AttributeError, ValueError) as error:
            self._refuse(f"{name} cannot take these arguments ({str(error).split('() ')[-1].rstrip('.')}).", at)
        if not isinstance(result, Node | Complex):
            self._refuse(f"{name} cannot take a list there.", at)
        return result


_OTHER_NAMES = {
    "gauss": "normal",
    "gaus": "normal",
    "gaussian": "normal",
    "lorentzian": "cauchy",
    "max": "maximum",
    "min": "minimum",
}


def _expressions(argument: Any) -> Any:
    if isinstance(argument, list):
        return [item.payload if getattr(item, "op", None) is Op.CONST else _expressions(item) for item in argument]
    return argument if isinstance(argument, str | bool) else Expression(argument)


_MODELS_BY_NAME = {
    "linear line straight lin affine regression": "a + b*x",
    "proportional": "a*x",
    "quadratic parabola parabolic square": "a + b*x + c*x^2",
    "cubic polynomial poly pol": "a + b*x + c*x^2 + d*x^3",
    "exponential expo exp decay growth": "a*exp(-x/tau) + c",
    "gaussian gauss gaus normal bell peak peaks": "a*normal(mu, sigma) + c",
    "lorentzian lorentz cauchy resonance breit_wigner": "a*cauchy(mu, gamma) + c",
    "voigt": "a*voigt(mu, sigma, gamma) + c",
    "sine sin sinus sinusoid sinusoidal cosine cos harmonic oscillation damped": "a*sin(w*x + phase) + c",
    "power powerlaw power_law": "a*x^n",
    "logarithmic logarithm log": "a + b*log(x)",
    "logistic sigmoid step": "a*expit((x - middle)/width) + c",
    "hyperbola hyperbolic inverse reciprocal": "a/x + c",
    "spline": "baseline(spline, 6)",
}


def refuse_name_of_a_model(word: str) -> None:
    """A formula that is one name is a constant, which nobody means by 'linear'."""
    examples = {name: formula for names, formula in _MODELS_BY_NAME.items() for name in names.split()}
    stem = re.sub(r"[_\d]*(fit|model|curve|function)?\d*$", "", word.lower())
    close = difflib.get_close_matches(stem, examples, 1, 0.85 if len(stem) > 4 else 1)
    if close or (len(word) > 3 and word in CONSTRUCTORS):
        example = examples[close[0]] if close else f"a*{word}(...)"
        raise InputError(
            f"{word!r} would be fitted as a constant of that name. Write the model out, such as '{example}'; or for"
            f" a constant, '{word} + 0*x'."
        )
