"""The commands and their flags."""

from __future__ import annotations

import argparse
import contextlib
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from bayesreg._cli.options import DESIGN, GRIDS, OPTIONS, READING, SAMPLING, SEED, SOURCE, Option
from bayesreg._cli.parts import families, families_by_setting, read_value
from bayesreg._core.errors import InputError, suggestion
from bayesreg._version import __version__

_COMMANDS = {
    "fit": "find the mode, or draw from the posterior",
    "crosscheck": "set the mode beside the posterior, and test that both belong to the model",
    "sensitivity": "show how far the answers move with the prior and the likelihood",
    "report": "write one self-contained HTML page about the model",
    "predict": "predict new rows from a fit that was saved with fit --out",
    "compile": "compile every model ahead of need, as for a container image",
}
_EPILOG = """examples:
  bayesreg crosscheck data.csv --response y --prior laplace --alpha 1
  bayesreg fit model.toml --posterior --out fit.nc
  bayesreg predict fit.nc new.csv

exit status: 0 pass, 1 fail or inconclusive, 2 bad input"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could become ambiguous with the next flag.
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        # As from Python 3.14, so that -0.4,0 and -1e-3 are values and not flags.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


class _Setting(argparse.Action):
    """Gathers the name and the settings of the prior, or of the likelihood, in one dictionary."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option_string: str | None = None) -> None:
        settings = getattr(namespace, self.dest) or {}
        earlier, value = settings.get(self.const), text if self.const == "name" else read_value(text)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        setattr(namespace, self.dest, settings | {self.const: value})


def parse(argv: Sequence[str]) -> argparse.Namespace | str:
    """The arguments, in which None is a flag that was not given; or else the text of --help or --version."""
    parser = _Parser(prog="bayesreg", description="Regression in which every penalty is a prior.", epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"bayesreg {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()}
    _add_flags(commands)
    if argv and not argv[0].startswith("-") and argv[0] not in commands:
        raise InputError(f"There is no command {argv[0]!r}. {suggestion(argv[0], commands)}")
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            arguments, unknown = parser.parse_known_args(argv)
    except SystemExit:
        return printed.getvalue()
    command = commands[arguments.command]
    for word in unknown:
        flag = word.partition("=")[0]
        hint = suggestion(flag, command._option_string_actions) if flag.startswith("-") else ""
        remedy = hint if hint.endswith("?") else f"See '{command.prog} --help'."
        raise InputError(f"{arguments.command} does not take {flag!r}. {remedy}")
    return arguments


def _add_flags(commands: Mapping[str, argparse.ArgumentParser]) -> None:
    fit, crosscheck, sensitivity, report, predict, compiling = commands.values()
    fit.add_argument("--posterior", action="store_true", help="draw from the posterior instead of finding the mode")
    crosscheck.add_argument("--reference", action="store_true", help="compare the draws with PyMC's too (slow)")
    _add_options(sensitivity, GRIDS)
    for flag, metavar, text in (
        ("--priors", "PRIOR", "priors to try, as in: horseshoe 'laplace(alpha=1)', or by label: 'vague=flat'"),
        ("--likelihoods", "LIKELIHOOD", "likelihoods to try, as in: gaussian 'student-t(nu=3)'"),
    ):
        sensitivity.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=text)
    sensitivity.add_argument("--contrast", action="append", metavar="a=1,b=-1", help="follow this combination too")
    report.add_argument("--title", metavar="TEXT", help="the page's heading")
    report.add_argument("--skip", nargs="+", action="extend", metavar="SECTION", help="leave these sections out")
    report.add_argument("--out", metavar="FILE.html", help="the page (default: SOURCE's name, ending in -report.html)")

    predict.add_argument("fit", metavar="FIT.nc", help="a saved fit")
    predict.add_argument("table", metavar="TABLE", help="the new rows, as a CSV, xlsx, Parquet, Stata or SAS file")
    predict.add_argument("--out", metavar="FILE.csv", help="write the predictions here, not to standard output")
    predict.add_argument("--keep", nargs="+", action="extend", metavar="COLUMN", help="copy these columns, such as IDs")
    predict.add_argument(
        "--offset", metavar="COLUMN", help="in place of the fit's: a column, an expression or a number"
    )
    predict.add_argument("--times", nargs="+", type=float, metavar="T", help="under Cox, survival to these times")
    _add_options(predict, {"missing": DESIGN["missing"], **READING})

    compiling.add_argument("--jobs", type=int, default=-1, metavar="N", help="processes to use (default: all cores)")
    for command in (sensitivity, report):
        command.add_argument("--jobs", type=int, default=1, metavar="N", help="refits to run at once; -1 for all cores")
    for command in (fit, sensitivity, predict):
        command.add_argument("--prob", type=float, metavar="P", help="the probability of each interval (default 0.95)")
    for command in (fit, predict):
        command.add_argument("--adjust", metavar="sandwich", help="intervals that hold if the likelihood is wrong")
    for command in (fit, crosscheck):
        command.add_argument("--paper", metavar="FILE.md", help="write a table for a paper, as Markdown or as .tex")
    for command in (fit, crosscheck, sensitivity):
        command.add_argument("--effects", metavar="KIND", help="give effects on the outcome: ratio or marginal")
        command.add_argument("--out", metavar="FILE.nc", help="save the result, for predict or bayesreg.load")
        command.add_argument("--without-rows", action="store_true", help="leave the training rows out of that file")
        command.add_argument("--csv", metavar="FILE.csv", help="write the result's table")
        command.add_argument("--plot", metavar="FILE.png", help="draw the result, as PNG, SVG or PDF")
    for command in commands.values():
        command.add_argument("--json", action="store_true", help="print only JSON on standard output")
    for command in (fit, crosscheck, sensitivity, report, predict):
        command.add_argument("--trust", action="store_true", help="let a formula from a file run any Python code")
    for command in (fit, crosscheck, sensitivity, report):
        command.usage = "%(prog)s SOURCE [options]"
        command.add_argument(
            "source", metavar="SOURCE", help="a .toml model file, or a table: CSV, xlsx, Parquet, Stata, SAS"
        )
        _add_options(command.add_argument_group("data"), DESIGN | READING | SOURCE)
        for kind in ("likelihood", "prior"):  # Where both have a setting, as with nu, the plain flag is the first's.
            _add_part(command, kind)
        sampling = SAMPLING if command in (fit, crosscheck) else {"draws": SAMPLING["draws"]}
        _add_options(command.add_argument_group("sampling"), SEED | sampling)


def _add_options(group: Any, options: Mapping[str, Option]) -> None:
    for name, (kind, metavar, text) in options.items():
        if kind is bool:
            group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=text)
        elif kind is list:
            group.add_argument(f"--{name}", nargs="+", action="extend", metavar=metavar, help=text)
        else:
            group.add_argument(f"--{name}", type=kind, metavar=metavar, help=text)


def _add_part(command: argparse.ArgumentParser, kind: str) -> None:
    group, names = command.add_argument_group(kind), ", ".join(families(kind))
    shared: dict[str, Any] = {"action": _Setting, "dest": kind}
    group.add_argument(f"--{kind}", const="name", metavar="NAME", help=f"{names} (default gaussian)", **shared)
    for setting, takers in families_by_setting(kind).items():
        flag = setting.replace("_", "-")
        if setting in (*OPTIONS, "prob") or f"--{flag}" in command._option_string_actions:
            flag = f"{kind}-{flag}"
        group.add_argument(f"--{flag}", const=setting, metavar="VALUE", help=f"for {', '.join(takers)}", **shared)
    if kind == "prior":
        text = "a term's own prior, as in 'treated=informative(mean=0, sd=0.35)' or, shared, 'a + b=horseshoe'"
        text += "; with no =, the term whose prior is varied" * command.prog.endswith("sensitivity")
        group.add_argument("--term", action="append", metavar="TERM=PRIOR", help=text)
