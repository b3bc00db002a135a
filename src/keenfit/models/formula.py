"""This is the parser of formulas. Text becomes a graph; it is never executed."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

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


class _Binding(IntEnum):
    """The higher its binding, the more tightly an operator holds its operands."""

    NONE = 0
    OR = 1
    AND = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    PREFIX = 6
    POWER = 7


_INFIX = {
    "|": (_Binding.OR, "logical_or"),
    "&": (_Binding.AND, "logical_and"),
    "<": (_Binding.COMPARISON, "less"),
    "<=": (_Binding.COMPARISON, "less_equal"),
    ">": (_Binding.COMPARISON, "greater"),
    ">=": (_Binding.COMPARISON, "greater_equal"),
    "==": (_Binding.COMPARISON, "equal"),
    "!=": (_Binding.COMPARISON, "not_equal"),
    "+": (_Binding.SUM, "add"),
    "-": (_Binding.SUM, "subtract"),
    "*": (_Binding.PRODUCT, "multiply"),
    "/": (_Binding.PRODUCT, "divide"),
    "//": (_Binding.PRODUCT, "floor_divide"),
    "%": (_Binding.PRODUCT, "remainder"),
    "^": (_Binding.POWER, "power"),
    "**": (_Binding.POWER, "power"),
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
_WORDY = ("peaks", "baseline")  # these take words as settings, and make up names for their parameters
_TAKING_LISTS = ("polyval", "interp", "select", "lookup")
_PREFIXES = {"-": "negative", "+": "positive", "~": "logical_not"}
# A message quotes so many characters: of a formula's beginning, and before and after a mistake.
_QUOTED = 60
_QUOTED_BEFORE = 50
_QUOTED_AFTER = 30
# How alike, from 0 to 1, a name must be to a function's or a model's to be taken for a misspelling of it.
_LIKE_A_FUNCTION = 0.7
_LIKE_A_MODEL = 0.85
_SHORT_NAME = 4  # letters; such a name is like too many others, so it must match a model's exactly
_PARAMETER_NAME = 3  # letters; such a name is meant as a parameter, even if a shape has it


def parse(text: str) -> tuple[Node, tuple[str, ...]]:
    """Return the formula's graph, and its names in order of appearance."""
    root, names = parse_complex(text)
    return real_part(root, f"The formula {text.strip()[:_QUOTED]}"), names


def real_part(root: Node | Complex, what: str) -> Node:
    """Return the real graph. Refuse a complex one, which the message calls ``what``."""
    if isinstance(root, Complex) and root.imag is not ZERO:
        raise InputError(f"{what} gives complex numbers. Take real(...) or abs(...) of it, or fit it to complex data.")
    return root.real if isinstance(root, Complex) else root


@cached(MODELS)
def parse_complex(text: str) -> tuple[Node | Complex, tuple[str, ...]]:
    """Return what ``parse`` does, for a formula whose value may be complex."""
    if len(text) > LONGEST:
        raise InputError(f"The formula has {len(text):,} characters; the most is {LONGEST:,}.")
    parser = Parser(text)
    return parser.whole_complex(), tuple(parser.names)


class _Token(NamedTuple):
    """A token is a number, a name, a sign or the end. ``place`` indexes its first character."""

    kind: str
    text: str
    place: int


def _tokens_of(text: str) -> list[_Token]:
    """Return the tokens, and then the end twice, so that the parser can always look one ahead."""
    tokens = []
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        tokens.append(_Token(kind, match[kind], match.start(kind)))
    return tokens + [_Token("end", "", len(text))] * 2


class Parser:
    """A parser reads one formula, and collects its ``names``. Those in ``defined`` stand for graphs."""

    def __init__(self, text: str, defined: Mapping[str, Node] | None = None) -> None:
        self._text = text.translate(_TYPOGRAPHY).rstrip()
        self._tokens = _tokens_of(self._text)
        self._defined = defined or {}
        self._at = 0  # the index of the next token
        self._depth = 0
        self._calls = 0
        self.names: dict[str, None] = {}

    def whole(self) -> Node:
        return real_part(self.whole_complex(), "The formula")

    def whole_complex(self) -> Node | Complex:
        root: Node | Complex = self._expression(_Binding.NONE)
        self._expect("")
        return root

    def _refuse(self, cause: str, at: int | None = None) -> NoReturn:
        """Raise an error that points at token ``at``, or else at the next one."""
        place = self._tokens[self._at if at is None else at].place
        begin = max(0, place - _QUOTED_BEFORE)
        shown = re.sub(r"\s", " ", self._text[begin : place + _QUOTED_AFTER])
        raise InputError(
            f"The formula cannot be read at character {place + 1}: {cause}\n  {shown}\n  {' ' * (place - begin)}^"
        )

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead].text

    def _next(self) -> str:
        self._at += 1
        return self._peek(-1)

    def _take(self, sign: str) -> bool:
        """Move past the next token if it is this sign, and return whether it was."""
        found = self._peek() == sign
        if found:
            self._at += 1
        return found

    def _expect(self, sign: str) -> None:
        """Move past this sign, or refuse the formula with the likeliest cause. The end is the empty sign."""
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
        """Read an expression, up to the first operator that binds no more tightly than ``floor``."""
        is_level = floor in (_Binding.NONE, _Binding.PREFIX)  # in brackets, or after a sign or a power
        self._nest(1, is_level)
        left = self._prefixed() if self._peek() in _PREFIXES else self._atom()
        compared = None  # the right side of a comparison just before, as x is in a < x < b
        while self._peek() in _INFIX:
            binding, name = _INFIX[self._peek()]
            if binding <= floor:
                break
            at = self._at
            self._at += 1
            # A power groups from the right, and its exponent may have a sign.
            right = self._expression(_Binding.PREFIX if name == "power" else binding)
            if name == "power" and left is symbol("e") and not _is_number(right):
                self._refuse("e is a parameter here, not 2.718. Write exp(...).", at - 1)
            is_comparison = binding == _Binding.COMPARISON
            if is_comparison and compared is not None:
                left = self._operate("logical_and", at, left, self._operate(name, at, compared, right))
            else:
                left = self._operate(name, at, left, right)
            compared = right if is_comparison else None
        self._nest(-1, is_level)
        return left

    def _prefixed(self) -> Any:
        at = self._at
        name = _PREFIXES[self._peek()]
        self._at += 1
        return self._operate(name, at, self._expression(_Binding.PREFIX))

    def _operate(self, name: str, at: int, *args: Any) -> Any:
        try:
            return apply(name, args, {})
        except Untraceable:
            self._refuse("this is not defined for complex numbers.", at)

    def _atom(self) -> Any:
        """Read a number, a name, a call, or an expression in brackets."""
        kind, token, _ = self._tokens[self._at]
        if self._take("("):
            inner = self._expression(_Binding.NONE)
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
        return self._named(token)

    def _named(self, token: str) -> Node:
        """Return the constant, the defined graph or the symbol of the name that was just read."""
        if token in _CONSTANTS:
            return const(_CONSTANTS[token])
        if "." in token:
            self._refuse(f"{token} is no constant. A parameter's name has no module before it.", self._at - 1)
        if token in self._defined:
            return self._defined[token]
        if self._peek() == "[" and self._peek(1).isdecimal() and self._peek(2) == "]":
            token += self._next() + self._next() + self._next()  # this is one data set's or one bin's parameter
        self.names[token] = None
        return symbol(token)

    def _argument(self) -> Any:
        """Read an expression, or a list of them in brackets."""
        if not self._take("["):
            return self._expression(_Binding.NONE)
        self._nest(1)
        items = [self._argument()]
        while self._take(","):
            items.append(self._argument())
        self._expect("]")
        self._nest(-1)
        return items

    def _word(self) -> Any:
        """Read a setting, such as the shape of peaks: a word with or without quotes, or else any argument."""
        is_quoted = self._peek() in ("'", '"')
        first = self._tokens[self._at + 1 if is_quoted else self._at]
        if first.kind != "name":
            return self._argument()
        quote = self._next() if is_quoted else None
        word = self._next()
        if quote:
            self._expect(quote)
        return {"True": True, "False": False}.get(word, word)

    def _call(self, name: str, at: int) -> Any:
        """Read the arguments of the function or the shape whose name is token ``at``, and return its graph."""
        if name not in NAMES and name not in CONSTRUCTORS:
            self._refuse(f"{name} is not a function. {_advice_on_unknown(name)}", at)
        args, options = self._arguments(takes_words=name in _WORDY)
        try:
            result = self._shape(name, args, options) if name in CONSTRUCTORS else _function(name, args, options)
        except (TypeError, AttributeError, ValueError) as error:
            cause = str(error).split("() ")[-1].rstrip(".")  # Python names the function before it
            self._refuse(f"{name} cannot take these arguments ({cause}).", at)
        if not isinstance(result, Node | Complex):
            self._refuse(f"{name} cannot take a list there.", at)
        return result

    def _arguments(self, takes_words: bool) -> tuple[list[Any], dict[str, Any]]:
        """Read the positional and the named arguments of a call, and its closing bracket."""
        args = []
        options = {}
        while self._peek() != ")":
            if self._tokens[self._at].kind == "name" and self._peek(1) == "=":
                key = self._next()
                self._expect("=")
                options[key] = self._word() if takes_words and key != "of" else self._argument()
            else:
                args.append(self._word() if takes_words else self._argument())
            if not self._take(","):
                break
        self._expect(")")
        return args, options

    def _shape(self, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        named = {key: _for_constructor(value) for key, value in options.items()}
        root = CONSTRUCTORS[name](*map(_for_constructor, args), **named).node
        if name in _WORDY:
            symbols = [node for node in walk([root]) if node.op is Op.SYMBOL and node is not THE_VARIABLE]
            self.names |= dict.fromkeys(node.name for node in symbols)
        return root


def _function(name: str, args: list[Any], options: dict[str, Any]) -> Any:
    if any(isinstance(arg, list) for arg in args) != (name in _TAKING_LISTS):
        raise TypeError("a list in [brackets] is missing or does not belong")
    return apply(name, args, options)


def _is_number(argument: Any) -> bool:
    return isinstance(argument, Node) and argument.op is Op.CONST


def _for_constructor(argument: Any) -> Any:
    """Return an argument as the constructor of a shape takes it from a user: as an expression, a setting or a list."""
    if isinstance(argument, list):
        return [item.number if _is_number(item) else _for_constructor(item) for item in argument]
    return argument if isinstance(argument, str | bool) else Expression(argument)


def _advice_on_unknown(name: str) -> str:
    meant = _OTHER_NAMES.get(name.lower(), name.lower())
    close = difflib.get_close_matches(meant, [*sorted(NAMES), *CONSTRUCTORS], 1, _LIKE_A_FUNCTION)
    return f"Did you mean {close[0]}?" if close else f"Write a product as {name}*(...)."


_OTHER_NAMES = {
    "gauss": "normal",
    "gaus": "normal",
    "gaussian": "normal",
    "lorentzian": "cauchy",
    "max": "maximum",
    "min": "minimum",
}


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
    """Refuse a formula that is only a model's name. It would be a constant, which nobody means by 'linear'."""
    examples = {name: formula for names, formula in _MODELS_BY_NAME.items() for name in names.split()}
    stem = re.sub(r"[_\d]*(fit|model|curve|function)?\d*$", "", word.lower())
    close = difflib.get_close_matches(stem, examples, 1, _LIKE_A_MODEL if len(stem) > _SHORT_NAME else 1)
    if close or (len(word) > _PARAMETER_NAME and word in CONSTRUCTORS):
        example = examples[close[0]] if close else f"a*{word}(...)"
        raise InputError(
            f"{word!r} would be fitted as a constant of that name. Write the model out, such as '{example}'; or for"
            f" a constant, '{word} + 0*x'."
        )
