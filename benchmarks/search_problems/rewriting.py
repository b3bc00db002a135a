"""These functions write a model in another way that has the same values.

A model is a formula, a function of x, or a mapping from the names of templates to the formulas that scale them.
"""

import ast
import inspect
import re

import keenfit as kf


def _parsed(formula):
    return ast.parse(formula.replace("^", "**"), mode="eval").body


def _is_sum(node):
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _signed_terms(formula):
    """Return the sign and the tree of each top-level term, from the last to the first."""
    node = _parsed(formula)
    terms = []
    while _is_sum(node):
        sign = "+" if isinstance(node.op, ast.Add) else "-"
        terms.append((sign, node.right))
        node = node.left
    terms.append(("+", node))
    return terms


def _parameters_of(function):
    return list(inspect.signature(function).parameters)[1:]


def yields_of(formula):
    """Return the names that multiply the terms of a density, or none unless every term begins with one."""
    names = []
    for _, term in _signed_terms(formula):
        factor = term
        while isinstance(factor, ast.BinOp) and isinstance(factor.op, ast.Mult):
            factor = factor.left
        if not isinstance(factor, ast.Name):
            return []
        names.append(factor.id)
    return names[::-1]


def with_terms_reversed(model):
    """Return a formula with its top-level terms in the opposite order, and any other model as it is."""
    if not isinstance(model, str):
        return model
    pieces = []
    for sign, term in _signed_terms(model):
        text = ast.unparse(term)
        pieces.append(f"{sign} ({text})" if _is_sum(term) else f"{sign} {text}")
    return " ".join(pieces).removeprefix("+ ")


def with_origin(model, origin):
    """Return the model as a function of x − origin."""
    if callable(model):
        return kf.model(lambda x, *values: model(x - origin, *values), _parameters_of(model))
    tree = _parsed(model)
    for node in ast.walk(tree):
        # A shape does not name its variable, so there would be no x in it to replace.
        if isinstance(node, ast.Call) and node.func.id in kf.__all__:
            node.keywords.append(ast.keyword("of", ast.Name("x")))
    return re.sub(r"\bx\b", f"(x - {origin})", ast.unparse(tree))


def with_number(model, name, value):
    """Return the model with a number in the place of one parameter."""
    if isinstance(model, str):
        return re.sub(rf"\b{name}\b", f"({value!r})", model)
    if isinstance(model, dict):
        return {template: with_number(formula, name, value) for template, formula in model.items()}
    names = _parameters_of(model)
    place = names.index(name)
    names.remove(name)
    return kf.model(lambda x, *values: model(x, *values[:place], value, *values[place:]), names)
