"""`graphfold optimize`."""

import argparse
import sys

from graphfold.api import optimize
from graphfold.check import MismatchError
from graphfold.cli import MISMATCH, flags
from graphfold.cli.progress import progress
from graphfold.formats.sources import kind_for
from graphfold.report.terminal import check_text, printable, summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "out", metavar="OUT", help="a .pb, .pbtxt or .meta file, or else a SavedModel folder"
    )
    flags.add_optimize_flags(parser)
    group = parser.add_argument_group("checking and reporting")
    group.add_argument("--check", action="store_true", help="compare in TensorFlow before writing")
    flags.add_check_flags(group)
    report = "write a .json or .html report"
    group.add_argument("--report", action="append", default=[], metavar="FILE", help=report)


def run(parsed: argparse.Namespace) -> int:
    keywords = flags.keywords(parsed) | flags.check_keywords(parsed) | {"check": parsed.check}
    for path in parsed.report:
        from graphfold.report.files import check_report_path

        check_report_path(path, parsed.model)
    try:
        with progress() as say:
            kind = kind_for(parsed.out)
            result = optimize(parsed.model, format=kind, on_progress=say, **keywords)
            say("writing")
            result.save(parsed.out)
            for path in parsed.report:
                result.save_report(path)
    except MismatchError as error:
        print(f"{check_text(error.check)}\nNothing was written.", file=sys.stderr)
        return MISMATCH
    for warning in result.summary["warnings"]:
        print(f"graphfold: warning: {printable(warning)}", file=sys.stderr)
    written = printable(", ".join([parsed.out, *parsed.report]))
    print(f"{summary(result.summary)}\n\nWrote {written}")
    return 0
