"""The library's advice, in the command's own options."""

from __future__ import annotations

import re

# Each pattern in a message is replaced by the words beside it, in this order.
_OPTIONS = [
    (r"Quote interval\([^)]*\)(?: instead)?", "Quote its interval from --intervals"),
    (r"\b(?:the profile )?intervals?\([^)]*\)", "--intervals"),
    (r", and test it with goodness\(\)", ""),
    (r"\bin plot\(\)", "with --plot"),
    (r"\bat plot\(\)", "at the figure from --plot"),
    (r"\bplot\(\)", "--plot"),
    (r"\bbootstrap\([^)]*\)", "--bootstrap"),
    (r"\bloss='(\w+)'", r"--loss \1"),
    (r"\bmethod=['\"]([\w-]+)['\"]", r"--method \1"),
    (r"\bmask what is wrong", "take out what is wrong"),
    (r"\blimits=\{'([^']+)': \(None, None\)\}", r"--limit \1=:"),
    (r"\b(?:pass )?search=False", "use --no-search"),
    (r"\bextended=True", "--extended"),
    (r"\bextended=False", "--not-extended"),
    (r"\blimits=(?!\S*\d)", "--limit"),
    (r"\bfixed=(?!\S*\d)", "--fix"),
    (r"\brange=(?:\(low, high\))?", "--range"),
    (r"\bNo yerr was given", "No errors were given"),
    (r"\bGive yerr\b", "Give --yerr or --sigma"),
    (r"Give \(down, up\) as two lengths, both above 0\.", "Give their size, as in --yerr 'abs(col6)' for column 6."),
    (r"^xerr needs yerr", "--xerr needs --yerr or --sigma"),
    (r"\ba Poisson fit \(Counts or Binned\)", "--poisson"),
    (r"; or use LeastSquares", "; or leave out --poisson"),
    (r" Correct it, or mask the points to leave out \(np\.ma\.masked_invalid\)\.", " Correct it, or leave it out."),
    (r" If it is a count, a charge or a tag, .* in place of its range\.", " A discrete variable needs Python."),
    (r"\b(separator|sheet|decimal|dayfirst|missing)=\S* \((--[^)]*)\)", r"\2"),
    (r"^relative is (\S+), which is (\S+)\. .*", r"An error of \2 is too large for a Gaussian."),
    (r"^start names", "--start names"),
    (r"^limits names", "--limit names"),
    (r"^fixed names", "--fix names"),
]


def in_options(message: str) -> str:
    """Return a message with the command's options in place of Python's arguments and methods."""
    if message.startswith("The formula cannot be read"):  # it quotes the user's own text
        return message
    for pattern, option in _OPTIONS:
        message = re.sub(pattern, option, message)
    return message
