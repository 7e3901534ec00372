"""Make a graph smaller for as long as it fails in the same way."""

import ast

_STAND_INS = ["f32[n, 3]", "f32[2, 3]", "i32[n, 3]", "boolean[()]", "i32[()]"]


def shrink(source, still_fails):
    """`still_fails` takes a source, which need not be valid."""
    tried, start = {source}, 0
    while True:
        candidates = list(enumerate(_smaller(source)))
        # Going on from the last success saves trying much the same candidates again each time.
        for number, candidate in candidates[start:] + candidates[:start]:
            tidied = _tidy(candidate)
            if tidied not in tried:
                tried.add(tidied)
                if still_fails(tidied):
                    source, start = tidied, number
                    break
        else:
            return source


def _smaller(source):
    tree = ast.parse(source)
    head = ast.unparse(tree.body[:-1])
    for statement in tree.body:
        for name in _defined(statement):
            yield f"{head}\n{name}"
    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            items = value if isinstance(value, list) else [value]
            for index, item in enumerate(items):
                for replacement in _replacements(node, item):
                    changed = [*items[:index], *replacement, *items[index + 1 :]]
                    setattr(node, field, changed if isinstance(value, list) else changed[0])
                    text = ast.unparse(tree)
                    setattr(node, field, value)
                    yield text


def _replacements(parent, item):
    """Lists of nodes that could stand for `item`."""
    is_flags = isinstance(item, ast.Expr) and ast.unparse(item).startswith("flags")
    is_listed = isinstance(parent, ast.Tuple) and len(parent.elts) > 1 and item in parent.elts
    if is_flags or is_listed or isinstance(item, ast.keyword):
        yield []
    if isinstance(item, ast.Assign) and isinstance(item.value, ast.Call):
        yield from _opened(parent.body, item)
    if isinstance(item, ast.Call):
        for argument in item.args:
            for part in getattr(argument, "elts", [argument]):
                if isinstance(part, ast.Lambda):
                    yield [part.body]
                elif isinstance(part, ast.Name | ast.Call | ast.Subscript):
                    yield [part]
        if isinstance(parent, ast.Assign):
            yield from ([ast.parse(text, mode="eval").body] for text in _STAND_INS)


def _opened(block, statement):
    """The lines of a body, in place of the conditional, loop or call that runs it."""
    bodies = {other.name: other for other in block if isinstance(other, ast.FunctionDef)}
    call = statement.value
    for index, argument in enumerate(call.args):
        if body := bodies.get(getattr(argument, "id", None)):
            passed = call.args[index + 1 :]
            lines = [f"{a.arg} = {ast.unparse(b)}" for a, b in zip(body.args.args, passed)]
            lines += map(ast.unparse, body.body[:-1])
            results = getattr(body.body[-1].value, "elts", [body.body[-1].value])
            lines += [f"{a} = {ast.unparse(b)}" for a, b in zip(_defined(statement), results)]
            yield ast.parse("\n".join(lines)).body


def _defined(statement):
    targets = getattr(statement, "targets", ())
    return [
        node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)
    ]


def _tidy(source):
    """Drop second names for a tensor, and the definitions that nothing reads."""
    tree = ast.parse(source)
    while True:
        nodes = list(ast.walk(tree))
        aliases = {
            node.targets[0].id: node.value.id
            for node in nodes
            if isinstance(node, ast.Assign)
            if isinstance(node.targets[0], ast.Name) and isinstance(node.value, ast.Name)
        }
        names = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
        for name in names:
            name.id = aliases.get(name.id, name.id)
        read = {name.id for name in names}
        blocks = [node for node in nodes if isinstance(node, ast.Module | ast.FunctionDef)]
        count = sum(len(block.body) for block in blocks)
        for block in blocks:
            block.body = [statement for statement in block.body if _is_needed(statement, read)]
        if count == sum(len(block.body) for block in blocks):
            return ast.unparse(tree).replace("\n\n", "\n")


def _is_needed(statement, read):
    if isinstance(statement, ast.FunctionDef):
        return statement.name in read
    if not isinstance(statement, ast.Assign) or read.intersection(_defined(statement)):
        return True
    text = ast.unparse(statement.value)
    return "fetched(" in text or "shared(" in text
