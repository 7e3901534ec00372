"""A SavedModel's message and folder."""

import os
from collections.abc import Iterable, Mapping

from graphfold.errors import GraphfoldError
from graphfold.formats import files, wire
from graphfold.formats.checkpoint import Checkpoint
from graphfold.formats.files import Content
from graphfold.formats.metagraph import MetaGraph
from graphfold.formats.sources import GRAPH_DEF, META_GRAPH, MODEL_FILES, SAVED_MODEL, Source
from graphfold.formats.wire import Piece

Contents = dict[str, Content | None]  # By path within the folder; None is a subfolder.

VARIABLES = os.path.join("variables", "variables")
ASSETS = ("assets", "assets.extra")
METADATA = ("keras_metadata.pb", "tfhub_module.pb")
_PARTS = {*MODEL_FILES, *ASSETS, *METADATA, "variables", "fingerprint.pb", "debug"}
_SCHEMA_VERSION, _META_GRAPH = 1, 2


def meta_graphs(source: Source) -> list[MetaGraph]:
    """A GraphDef counts as a MetaGraph that has nothing else."""
    if source.kind == GRAPH_DEF:
        return [MetaGraph.around(source.data)]
    if source.kind == META_GRAPH:
        return [MetaGraph(source.data)]
    parts = [part for tag, part, _ in wire.fields(source.data) if tag == _META_GRAPH << 3 | 2]
    if not parts:
        raise wire.WireError("it holds no graph")
    return [MetaGraph(part) for part in parts]


def encode(graphs: Iterable[list[Piece]]) -> list[Piece]:
    nested = [piece for graph in graphs for piece in wire.nest(_META_GRAPH, graph)]
    return [wire.number_field(_SCHEMA_VERSION, 1), *nested]


def own_prefix(source: Source) -> str:
    """Where a model's own checkpoint would be."""
    if source.kind == META_GRAPH:
        return os.path.splitext(source.path)[0]
    return os.path.join(os.path.dirname(source.path), VARIABLES)


def own_checkpoint(source: Source) -> Checkpoint | None:
    prefix = own_prefix(source)
    is_there = source.path and source.kind != GRAPH_DEF and os.path.exists(f"{prefix}.index")
    return Checkpoint(prefix) if is_there else None


def check_asset_names(meta: MetaGraph, source: Source) -> None:
    for name in meta.assets().values():
        steps = name.replace("\\", "/").split("/")
        if os.pardir in steps or (name and not steps[0]) or steps[0].endswith(":"):
            raise GraphfoldError(
                f"in {source.label}, the asset {name!r} leads outside the model's folder. "
                "Export the model again, or do not trust it."
            )


def copies(source: Source, names: Iterable[str]) -> Contents:
    """Those of the named files and subfolders that the model has, with all that is in them."""
    if source.kind != SAVED_MODEL or not source.path:
        return {}
    folder = os.path.dirname(source.path)
    # In a download cache, every file is a link into one other folder.
    roots = [os.path.realpath(folder), os.path.dirname(os.path.realpath(source.path))]
    pending = [name for name in names if os.path.exists(os.path.join(folder, name))]
    found: Contents = {}
    folders = set(roots)
    for name in pending:
        path = os.path.join(folder, name)
        real = os.path.realpath(path)
        is_inside = any(real.startswith(os.path.join(root, "")) for root in roots)
        if is_inside and os.path.isfile(real):
            found[name] = files.copy_of(real)
        elif is_inside and os.path.isdir(real) and real not in folders:
            folders.add(real)
            found[name] = None
            pending += [os.path.join(name, entry) for entry in files.list_folder(real)]
        else:
            raise GraphfoldError(
                f"{path!r} is no plain file or folder within the model's folder. "
                "If it is a link, put a copy of its target in its place."
            )
    return found


def total_size(contents: Mapping[str, Content | None]) -> int:
    return sum(content.size for content in contents.values() if content)


def write(path: str, message: list[Piece], others: Mapping[str, Content | None]) -> None:
    present = files.list_folder(path)
    is_free = not os.path.lexists(path.rstrip(os.sep)) or (os.path.isdir(path) and not present)
    if not path or not (is_free or any(name in present for name in MODEL_FILES)):
        raise GraphfoldError(
            f"{path!r} is neither a new folder nor a SavedModel, so it is left alone. "
            "Give another OUT; a file's name must end in .pb, .pbtxt or .meta."
        )
    model = Content(wire.length(message), lambda: message)
    files.write_folder(path, {MODEL_FILES[0]: model, "variables": None, **others}, _PARTS)
