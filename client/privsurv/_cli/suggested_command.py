"""A command whose input errors end with the corrected command line."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import click

from privsurv._errors import InputError
from privsurv._options import format_option, quote_shell_argument

_ARGUMENTS_KEY = "privsurv.arguments"


class SuggestingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS_KEY] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            from privsurv._sources.suggestions import DiagnosisError

            if isinstance(error, DiagnosisError):
                words = self._merge_arguments(ctx.meta[_ARGUMENTS_KEY], error.changed_options)
                report = str(error).removesuffix(error.keyword_line)
                error.args = (f"{report}privsurv {self.name} {' '.join(words)}",)
            raise

    def _merge_arguments(self, arguments: list[str], changed: Mapping[str, Any]) -> Iterator[str]:
        """Yield the user's arguments, quoted, with the `changed` options replaced or added."""
        options = {
            flag: param
            for param in self.params
            if isinstance(param, click.Option)
            for flag in param.opts
        }
        end = arguments.index("--") if "--" in arguments else len(arguments)
        remaining = iter(arguments[:end])
        for argument in remaining:
            flag, has_value, value = argument.partition("=")
            if (option := options.get(flag)) is None:
                yield quote_shell_argument(argument)
                continue
            values = [value] if has_value else []
            values += islice(remaining, 0 if option.is_flag else option.nargs - len(values))
            if option.name not in changed:
                yield from (flag, *map(quote_shell_argument, values))
        yield from (
            format_option(key, value) for key, value in changed.items() if value is not None
        )
        if positional := arguments[end + 1 :]:
            yield from ("--", *map(quote_shell_argument, positional))
