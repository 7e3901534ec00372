"""`graphfold optimize`."""

import argparse
import sys

from graphfold.api import optimize
from graphfold.cli import flags
from graphfold.cli.progress import progress
from graphfold.formats.sources import kind_for
from graphfold.report.terminal import printable, summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "out", metavar="OUT", help="a .pb, .pbtxt or .meta file, or else a SavedModel folder"
    )
    flags.add_optimize_flags(parser)


def run(parsed: argparse.Namespace) -> int:
    keywords = flags.keywords(parsed)
    with progress() as say:
        result = optimize(parsed.model, format=kind_for(parsed.out), on_progress=say, **keywords)
        say("writing")
        result.save(parsed.out)
    for warning in result.report["warnings"]:
        print(f"graphfold: warning: {printable(warning)}", file=sys.stderr)
    print(f"{summary(result.report)}\n\nWrote {printable(parsed.out)}")
    return 0
