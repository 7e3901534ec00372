"""Models for the tests of commands."""

from pathlib import Path

from oracle import building

EXAMPLE = Path(__file__).parents[1] / "examples" / "digits.pb"


def graph_of(build, structured=False):
    with building(structured) as graph:
        build()
    return graph.as_graph_def()
