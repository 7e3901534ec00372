"""`graphfold check`."""

import argparse
import json

from graphfold.api import parse_request
from graphfold.check.checker import parse_options
from graphfold.check.child import Child
from graphfold.check.verify import check_models
from graphfold.cli import MISMATCH, flags
from graphfold.cli.progress import progress
from graphfold.formats.sources import open_model
from graphfold.report.terminal import check_text

_FLAGS = ("outputs", "inputs", "input-shape", "set", "checkpoint", "signature", "tags")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("other", metavar="OTHER", help="the model that should give its results")
    flags.add_optimize_flags(parser, only=_FLAGS)
    flags.add_check_flags(parser)
    flags.add_json(parser)


def run(parsed: argparse.Namespace) -> int:
    request = parse_request(**flags.keywords(parsed))
    options = parse_options(**flags.check_keywords(parsed))
    with progress() as say, Child("`graphfold check`") as child:
        models = open_model(parsed.model), open_model(parsed.other)
        findings = check_models(child, *models, request, options, say)
    print(json.dumps(findings, indent=1) if parsed.json else check_text(findings))
    return MISMATCH if findings["verdict"] == "different" else 0
