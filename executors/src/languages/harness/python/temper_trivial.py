"""Decides from its syntax whether a completion makes no attempt.

Code is inert if it runs straight through and nothing in it depends on the input. In doubt, it is
an attempt.
"""

import _ast as ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Calls that give the same result whenever their arguments are the same.
STEADY = {
    *("print", "exit", "quit", "sys.exit", "os._exit", "sys.stdout.write", "sys.stdout.flush"),
    *("bool", "int", "float", "str", "bytes", "list", "tuple", "set", "dict", "object"),
}


def is_trivial(tree: ast.Module, entry_points: "set[str] | None") -> bool:
    """With no entry points the program is a script. If they are not known, the set is empty."""
    try:
        definitions = dict(bindings(tree))
        analysis = Analysis(definitions)
        if entry_points is None:
            return analysis.inert(tree.body, set())
        names = entry_points & definitions.keys() if entry_points else definitions
        return all(analysis.stub(definitions[name]) for name in names)
    except RecursionError:
        return False


def children(node: ast.AST) -> "Iterator[ast.AST]":
    for field in node._fields:
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield child


def walk(root: ast.AST) -> "Iterator[ast.AST]":
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(children(node))


def bindings(node: ast.AST) -> "Iterator[tuple[str, ast.AST]]":
    """The names that a module defines, in order, each with its definition or its value."""
    if isinstance(node, DEFINITIONS):
        yield node.name, node
    elif isinstance(node, (ast.Assign, ast.AnnAssign)):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for name in walk(target):
                if isinstance(name, ast.Name) and node.value:
                    yield name.id, node.value
    elif not isinstance(node, ast.expr):
        for child in children(node):
            yield from bindings(child)


def dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


class Analysis:
    def __init__(self, definitions: dict[str, ast.AST]) -> None:
        self.definitions = definitions
        self.stubs: dict[ast.AST, bool] = {}

    def stub(self, node: ast.AST) -> bool:
        """Whether a function, class or value does nothing with its arguments."""
        if node not in self.stubs:
            # Recursion is an attempt.
            self.stubs[node] = False
            self.stubs[node] = self.decide_stub(node)
        return self.stubs[node]

    def decide_stub(self, node: ast.AST) -> bool:
        if isinstance(node, (*FUNCTIONS, ast.Lambda)):
            inputs = {each.arg for each in walk(node.args) if isinstance(each, ast.arg)}
            if isinstance(node.body, list):
                return self.inert(node.body, inputs)
            return self.constant(node.body, inputs)
        if isinstance(node, ast.ClassDef):
            methods = [each for each in node.body if isinstance(each, DEFINITIONS)]
            return not node.decorator_list and all(self.stub(method) for method in methods)
        if isinstance(node, (ast.Name, ast.Attribute)):
            # Another name for a function.
            return dotted(node) in self.definitions and self.stub(self.definitions[dotted(node)])
        return self.constant(node, set())

    def inert(self, body: list[ast.stmt], inputs: set[str]) -> bool:
        for statement in body:
            if isinstance(statement, ast.Raise):
                return True
            if isinstance(statement, ast.Return):
                return self.constant(statement, inputs)
            if not self.inert_statement(statement, inputs):
                return False
        return True

    def inert_statement(self, node: ast.stmt, inputs: set[str]) -> bool:
        if isinstance(node, (ast.Pass, ast.Global, *IMPORTS)):
            return True
        if isinstance(node, DEFINITIONS):
            # What looks like a stub may be a closure over the inputs.
            return self.stub(node) and all(self.constant(each, inputs) for each in reads(node))
        if isinstance(node, ast.If):
            branches = self.inert(node.body, inputs) and self.inert(node.orelse, inputs)
            return branches and self.constant(node.test, inputs)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Name):
            return True
        simple = (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Assert)
        return isinstance(node, simple) and self.constant(node, inputs)

    def constant(self, node: ast.AST, inputs: set[str]) -> bool:
        if dotted(node) in ("stdin", "sys.stdin") or isinstance(node, COMPREHENSIONS):
            return False
        if isinstance(node, ast.Name):
            return node.id not in inputs
        if isinstance(node, ast.Call):
            name = dotted(node.func)
            if name in self.definitions and name not in inputs:
                # A stub ignores what it is given, but working that out may be the attempt.
                given = [each for each in children(node) if not isinstance(each, ast.Name)]
                stub = self.stub(self.definitions[name])
                return stub and all(self.constant(each, inputs) for each in given)
            if name not in STEADY:
                return False
        return all(self.constant(child, inputs) for child in children(node))


def reads(definition: ast.AST) -> list[ast.AST]:
    return [node for node in walk(definition) if isinstance(node, ast.Name)]
