"""Usage lines and help pages built from each parameter's `metavar` and `help`.

Typer's pages vary by version: some show `{RUN}` and `<list[str]>`, and others omit the arguments'
help.
"""

import inspect
from typing import Any

from typer.core import TyperCommand


class PlainCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._describe_parameters("argument"))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments, options = map(self._describe_parameters, ("argument", "option"))
        options.append(("-h, --help", "Show this message and exit."))
        for heading, rows in ("Arguments", arguments), ("Options", options):
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def _describe_parameters(self, parameter_type: str) -> list[tuple[str, str]]:
        """Return (syntax, help) for each parameter of `parameter_type`: argument or option."""
        assert self.callback
        signature = inspect.signature(self.callback)
        rows = []
        for parameter in self.params:
            if parameter.param_type_name == parameter_type:
                (info,) = signature.parameters[str(parameter.name)].annotation.__metadata__
                flags = sorted(parameter.opts, key=len) if parameter_type == "option" else []
                rows.append((f"{', '.join(flags)} {info.metavar or ''}".strip(), info.help))
        return rows
