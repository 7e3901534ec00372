"""Freeze a model: keep only what inference needs, with variables as constants."""

from graphfold.conversions.graph import OptimizedGraph
from graphfold.conversions.results import OptimizedMetaGraph, OptimizedSavedModel
from graphfold.conversions.run import Optimized, Run
from graphfold.conversions.signatures import Interface, choose_graphs, keep_one_signature
from graphfold.errors import GraphfoldError
from graphfold.formats import checkpoint_writer, graphdef, saved_model, wire
from graphfold.formats.checkpoint import Checkpoint, find_prefix
from graphfold.formats.metagraph import MetaGraph
from graphfold.formats.sources import GRAPH_DEF, META_GRAPH, SAVED_MODEL
from graphfold.formats.wire import Piece
from graphfold.ir.graph import PLACEHOLDERS, Graph, Node, ancestors
from graphfold.passes import protect
from graphfold.passes.ends import unread_nodes
from graphfold.passes.feeds import optional_feeds
from graphfold.passes.finish import drop_recorded_shapes
from graphfold.passes.freeze import bypass_load_variables, drop_unused_functions, freeze_variables
from graphfold.passes.handles import INITIALIZED_CHECKS, Flow, Flows, is_variable, state_name
from graphfold.passes.offload import offload_constants
from graphfold.passes.rename import rename_ends
from graphfold.passes.restore import Restorer, SavedValues, Stored
from graphfold.passes.sink import sink_constants

_USE_A_FOLDER = "Write a SavedModel instead: give a folder as OUT, and --freeze."
_HOUSEKEEPING = ("Assign", "Apply", "ResourceApply", "Save", "Restore", *INITIALIZED_CHECKS)
_TABLE_LOADERS = ("InitializeTable", "LookupTableImport")
# TensorFlow's parsers stop a little short of protobuf's limit.
_SPARE_SHARE = 2048


def freeze_model(run: Run, kind: str) -> Optimized:
    checkpoint = _checkpoint(run)
    (meta,) = choose_graphs(run, just_one=True)
    run.bytes_before += checkpoint.size() if checkpoint else 0
    if run.source.kind != SAVED_MODEL and run.request.outputs and not run.request.signatures:
        meta.keep_signatures(())
    renames = kind == GRAPH_DEF and run.source.kind == SAVED_MODEL
    if renames:
        keep_one_signature(run, meta, "a GraphDef holds one signature")
    freezing = _Freezing(run, meta, kind, checkpoint)
    if renames and meta.signatures:
        freezing.name_after_keys()
    freezing.optimize()
    return freezing.as_saved_model() if kind == SAVED_MODEL else freezing.as_one_file()


def _checkpoint(run: Run) -> Checkpoint | None:
    request, source = run.request, run.source
    if request.keep_all and (request.freeze or request.checkpoint or source.kind == SAVED_MODEL):
        raise GraphfoldError(
            "--keep-all would keep the nodes that assign the variables, so none could be frozen. "
            "Drop it, or freeze first and then optimize the result with it."
        )
    if request.checkpoint is not None:
        return Checkpoint(find_prefix(request.checkpoint))
    checkpoint = saved_model.own_checkpoint(source)
    if checkpoint is None and request.freeze and source.kind != SAVED_MODEL:
        raise GraphfoldError(
            f"--freeze: {source.label} holds no values of variables. Give them with --checkpoint."
        )
    return checkpoint


def _likely_outputs(graph: Graph) -> list[Node]:
    """The nodes that nothing reads, but for those that initialize, train, save or restore."""
    busy: set[Node] = set()
    for node in graph.sort():
        if node.op.startswith(_HOUSEKEEPING) or not busy.isdisjoint(node.sources()):
            busy.add(node)
    reads = ("Identity", "ReadVariableOp")
    return [
        node
        for node in unread_nodes(graph)
        if node not in busy and node.inputs
        if not (node.op in reads and is_variable(node.inputs[0].node))
    ]


class _Freezing:
    def __init__(self, run: Run, meta: MetaGraph, kind: str, checkpoint: Checkpoint | None) -> None:
        self._run, self._meta, self._kind = run, meta, kind
        self._program = program = run.take_in(run.source.decode(meta.graph_data))
        graph = program.graph
        protect.check_exclusions(program, run.settings, run.journal)
        self._interface = interface = Interface(run, meta, program)
        is_guessing = checkpoint and not meta.signatures and not run.request.outputs
        interface.prepare_narrowed(_likely_outputs(graph) if is_guessing else ())
        self._ends, lookup = interface.ends, interface.lookup
        self._outputs = [lookup.node(name, "--outputs") for name in self._ends.outputs]
        self._inits = [lookup.node(name, "the init op") for name in meta.init_ops()]
        self._assets = {lookup.node(name, "an asset"): name for name in meta.assets()}
        restore = lookup.nodes.get(meta.saver.restore.partition(":")[0]) if meta.saver else None
        self._release_placeholders(restore)
        if kind != GRAPH_DEF and not meta.signatures:
            self._add_signature()
        elif kind == GRAPH_DEF and run.source.kind != SAVED_MODEL:
            self._inits = []  # Whoever runs a GraphDef names its init op among the outputs.
        self._saved = SavedValues(program, checkpoint, restore, meta.partitions())
        self._restorer = Restorer(graph)

    def _release_placeholders(self, restore: Node | None) -> None:
        """Those of the saver, or of other signatures, go unless the outputs need them."""
        graph, inputs = self._program.graph, set(self._ends.inputs)
        if not self._meta.signatures:
            inputs -= {
                value.name for node in ancestors(filter(None, [restore])) for value in node.outputs
            }
            inputs -= set(self._assets.values())
        needed = ancestors(self._outputs)
        for node in graph:
            if node.op in PLACEHOLDERS and node.outputs and not self._run.request.keep_all:
                node.kept = node.output.kept = node.output.name in inputs or node in needed
        nodes = self._interface.lookup.nodes
        left = [
            name
            for name in self._ends.inputs
            if name in inputs or nodes[name.rpartition(":")[0]].kept
        ]
        self._ends = self._ends._replace(inputs=left)

    def _add_signature(self) -> None:
        lookup, request = self._interface.lookup, self._run.request
        for node in [node for node in self._outputs if not node.outputs]:
            if any(other.op.startswith(_TABLE_LOADERS) for other in ancestors([node])):
                self._inits.append(node)
            elif not self._ends.guessed and not request.keep_all:
                raise GraphfoldError(
                    f"--outputs: a signature cannot return {node.name!r}, which has no tensor. "
                    "Name tensors, and ops that initialize tables."
                )
        inputs = [lookup.value(name, "--inputs") for name in self._ends.inputs]
        if request.inputs is None:  # Whatever a signature lists has to be fed.
            inputs = [value for value in inputs if value.op != "PlaceholderWithDefault"]
        outputs = [lookup.value(name, "--outputs") for name in self._ends.outputs if ":" in name]
        if not outputs:
            raise GraphfoldError("a signature needs a tensor to return. Name one with --outputs.")
        self._outputs = [value.node for value in outputs]
        self._interface.add_signature(inputs, outputs)

    def name_after_keys(self) -> None:
        ((_, signature),) = self._meta.signatures.items()
        interface, graph = self._interface, self._program.graph
        inputs, outputs = (
            [(end.label, interface.lookup.value(end.tensor, "the signature")) for end in side]
            for side in signature
        )
        self._ends = rename_ends(graph, inputs, outputs, self._run.journal)
        nodes = graph.by_name()
        self._outputs = [nodes[name.removesuffix(":0")] for name in self._ends.outputs]
        interface.optional = []

    def optimize(self) -> None:
        run, program, saved = self._run, self._program, self._saved
        graph = program.graph
        if self._inits:
            init = graph.add("init_op", "NoOp")
            init.set_controls(self._inits)
            init.kept, self._inits = True, [init]
        for node in self._assets:
            node.pinned = True
        with optional_feeds(graph, self._interface.optional):
            state = self._restorer.adopt_loaders(program, saved)
            if state and self._kind != SAVED_MODEL:
                raise GraphfoldError(
                    f"the contents of {state[0].op} {state[0].name!r} are in the checkpoint, and "
                    f"one file cannot hold them. {_USE_A_FOLDER}"
                )
            self._prune()
            if self._inits:
                bypass_load_variables(program, self._outputs)
                self._prune()
            freeze_variables(program, saved.value_of, run.journal)
            sink_constants(program)
            run.optimize(program, self._meta.graph_data)
            # What assigned a variable may have been in a branch that is now gone.
            while freeze_variables(program, saved.value_of, run.journal):
                run.optimize(program, self._meta.graph_data)
        drop_recorded_shapes(program)

    def _prune(self) -> None:
        program = self._program
        self._run.journal.unneeded += [node for node in program.graph.prune() if not node.is_new]
        known = list(program.functions)
        drop_unused_functions(program)
        self._run.journal.dropped_functions += [f for f in known if f not in program.functions]
        for graph in program.graphs():
            protect.pin_nodes(graph, self._run.settings)

    def _check_values(self, flow: Flow) -> None:
        """A variable may lack a value only if the graph itself can give it one."""
        saved, source = self._saved, self._run.source
        for node in flow.variables:
            is_needed = flow.blocker is None or state_name(node) in saved.by_saver
            if saved.value_of(node) or not (is_needed or not saved.by_saver):
                continue
            if saved.checkpoint:
                raise saved.checkpoint.lacks(saved.key_of(node))
            where = f"{saved_model.own_prefix(source)}.index"
            raise GraphfoldError(
                f"the variable {node.name!r} has no value"
                + (f", since {where!r} is missing" if source.kind == SAVED_MODEL else "")
                + ". Give the values with --checkpoint."
            )

    def as_one_file(self) -> Optimized:
        program, run = self._program, self._run
        for flow in Flows(program).all:
            self._check_values(flow)
            user = flow.blocker or flow.variables[0]
            raise GraphfoldError(
                f"{user.op} {user.name!r} needs {flow.variables[0].name!r} to stay a variable, and "
                "one file cannot hold a variable's value. "
                + (
                    _USE_A_FOLDER
                    if self._meta.signatures
                    else "Choose --outputs that only read it, or give a folder as OUT."
                )
            )
        self._drop_idle_init()
        for node, name in self._assets.items():
            if node.alive and run.source.kind == SAVED_MODEL:
                raise GraphfoldError(
                    f"the model needs the asset {self._meta.assets()[name]!r}, which one file "
                    f"cannot hold. {_USE_A_FOLDER}"
                )
        if self._kind == META_GRAPH:
            return OptimizedMetaGraph(program, self._ends, self._encode())
        program.graph.settle_names()
        for init in self._inits:
            run.journal.warn(f"run the op {init.name!r} once in each session, to fill the tables.")
            self._ends = self._ends._replace(outputs=[*self._ends.outputs, init.name])
        return OptimizedGraph(program, self._ends, run.dense_limit)

    def _drop_idle_init(self) -> None:
        """An init op matters only through state that the outputs use."""
        program = self._program
        if not self._inits:
            return
        init, init.kept = self._inits[0], False
        bodies = [node for function in program.functions.values() for node in function.body.graph]
        if init.controls and any(map(_has_state, [*program.graph.needed(), *bodies])):
            init.kept = True
            return
        self._inits = []
        self._prune()

    def as_saved_model(self) -> Optimized:
        program, run, saved = self._program, self._run, self._saved
        flows, stored = Flows(program), []
        for flow in flows.all:
            self._check_values(flow)
            named = {state_name(node): node for node in flow.variables}
            for name, node in named.items():
                if tensor := saved.value_of(node):
                    twins = [other for other in flow.variables if state_name(other) == name]
                    is_alone = len(twins) == 1 and flows.graph_of[node] is program.graph
                    handle = node if is_alone and not node.controls else _twin(node, program.graph)
                    stored.append(Stored(handle, saved.key_of(node), tensor, handle is node))
        self._restorer.add_variables(stored)
        if run.source.kind != SAVED_MODEL:
            self._meta.tags = self._meta.tags or ["serve"]
        if self._inits and not self._inits[0].controls:
            program.graph.remove(self._inits.pop())
        others = saved_model.copies(run.source, saved_model.ASSETS)
        run.bytes_before += saved_model.total_size(others)
        pieces = self._encode()
        room = wire.LARGEST_MESSAGE - wire.LARGEST_MESSAGE // _SPARE_SHARE
        if (excess := wire.length(saved_model.encode([pieces])) - room) > 0:
            count = offload_constants(program, self._restorer, excess)
            run.hints.append(
                f"A graph holds 2 GiB, so {count:,} constants are stored as variables."
            )
            pieces = self._encode()
        if self._restorer.tensors:
            others |= checkpoint_writer.encode(saved_model.VARIABLES, self._restorer.tensors)
        has_folder = run.source.kind == SAVED_MODEL and bool(run.source.path)
        lacks_files = bool(self._meta.assets()) and not has_folder
        return OptimizedSavedModel([program], self._ends, [pieces], others, lacks_files)

    def _encode(self) -> list[Piece]:
        program, meta = self._program, self._meta
        graph = graphdef.encode(program, self._run.dense_limit)
        assets = [name for node, name in self._assets.items() if node.alive]
        meta.strip(program.op_counts(), assets, self._inits[0].name if self._inits else None)
        if self._restorer.tensors:
            meta.set_saver(*self._restorer.names())
        self._interface.record_shapes()
        return meta.encode(graph)


def _has_state(node: Node) -> bool:
    return "shared_name" in (node.signature.kinds if node.signature else node.attrs)


def _twin(variable: Node, graph: Graph) -> Node:
    """Another handle of a variable."""
    attrs = variable.attrs.updated({"shared_name": state_name(variable)[1]})
    return graph.add_with(variable.name, variable.op, (), attrs.without("_class"))
