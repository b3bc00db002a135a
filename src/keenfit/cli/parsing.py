"""The rules that hold for every option of every command, so that none is dropped unseen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from typer.core import TyperCommand

from keenfit.errors import InputError


class StrictCommand(TyperCommand):
    """A command that refuses the words which its parser would otherwise pass over."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments as usual, once no option is repeated, contradicted or without its value."""
        values, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        options = [one for one in self.get_params(ctx) if one.param_type_name == "option"]
        spellings = {word for option in options for word in (*option.opts, *option.secondary_opts)}
        uses = Counter(one.name for one in occurrences)
        for option in options:
            if not uses[option.name]:
                continue
            if getattr(option, "is_flag", False):
                _refuse_both_forms(option, args)
                continue
            _refuse_missing_value(option, values[option.name], spellings)
            if uses[option.name] > 1 and not option.multiple:
                raise InputError(f"{option.opts[0]} is given {uses[option.name]} times. Keep only one.")
        return super().parse_args(ctx, args)


def _refuse_both_forms(flag: Any, words: Sequence[str]) -> None:
    """Refuse a flag beside its opposite, of which the parser would keep the last."""
    for opposite in flag.secondary_opts:
        if opposite in words and flag.opts[0] in words:
            raise InputError(f"{flag.opts[0]} and {opposite} contradict each other. Keep one.")


def _refuse_missing_value(option: Any, value: str | Sequence[str], spellings: set[str]) -> None:
    """Refuse an empty value, as from a shell variable that is not set, and a value that is itself an option."""
    for word in [value] if isinstance(value, str) else value:
        if not word:
            raise InputError(f"The value of {option.opts[0]} is empty. Give one, or leave the option out.")
        if word in spellings:
            raise InputError(f"{option.opts[0]} needs a value, but the option {word} follows it.")


def refuse_idle(options: Mapping[str, Any], circumstance: str) -> None:
    """Refuse the first of these options that was given, since none has an effect in this circumstance.

    ``options`` maps each option to its value, which is None or False if it was not given.
    """
    for option, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"{option} has no effect {circumstance}. Change that, or leave it out.")
