"""Arguments, exit status and errors."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import numbact
from numbact.cli import check, listings, precompile
from numbact.cli.display import print_lines, printable
from numbact.cli.errors import USAGE_ERROR, format_error

INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it may quote a file name that a wildcard brought in


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="numbact", description=numbact.__doc__)
    parser.add_argument("--version", action="version", version=f"numbact {numbact.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check.add_arguments(
        commands.add_parser(
            "gradcheck",
            help="hold gradients against finite differences",
            epilog="Exit status: 0 pass, 1 fail, 2 usage or load error, 3 inconclusive.",
        )
    )
    precompile.add_arguments(commands.add_parser("compile", help="fill the cache ahead of time"))
    listing = commands.add_parser("list", help="functions, parameters and slopes at kinks")
    listing.set_defaults(run=listings.functions)
    info = commands.add_parser("info", help="versions, CPU features, threads, cache and CUDA")
    info.set_defaults(run=listings.info)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:
        print_lines(*format_error(error), stderr=True)
        return USAGE_ERROR
