"""Reduces a completion to the program that EvalPlus's sanitiser would keep.

Standard input has the entry point's name on its first line, and then the completion.
"""

import ast
import sys
import warnings


def longest_program(lines: list[str]) -> str:
    """The run of two lines or more that parses and has the most lines with text."""
    filled = [0]
    for line in lines:
        filled.append(filled[-1] + bool(line.strip()))
    best, most = lines[0], 0
    for start in range(len(lines)):
        end = len(lines)
        while end > start + 1 and filled[end] - filled[start] > most:
            source = "\n".join(lines[start:end])
            try:
                ast.parse(source)
            except SyntaxError as error:
                # No run that goes on past the error can parse.
                end = min(end - 1, start + (error.lineno or end))
            except (ValueError, RecursionError, MemoryError):
                end -= 1
            else:
                best, most = source, filled[end] - filled[start]
    return best


def defined_name(node: ast.stmt) -> str | None:
    """Like EvalPlus, it overlooks what is decorated, and a function with no `return`."""
    match node:
        case ast.ClassDef(decorator_list=[]):
            return node.name
        case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
            returns = any(isinstance(inner, ast.Return) for inner in ast.walk(node))
            return node.name if returns else None
        case ast.Assign(targets=[ast.Name(id=name), *_]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def mentioned_names(node: ast.stmt) -> set[str]:
    fields = ("id", "attr", "arg", "name")
    values = (getattr(inner, field, None) for inner in ast.walk(node) for field in fields)
    return {value for value in values if isinstance(value, str)}


def is_import(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module != "__future__"
    return isinstance(node, ast.Import)


def sanitize(completion: str, entry_point: str) -> str:
    """The imports, and the first definition of each name that the entry point leads to."""
    source = longest_program(completion.replace("\t", "    ").split("\n"))
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return source
    definitions: dict[str, ast.stmt] = {}
    for node in body:
        if name := defined_name(node):
            definitions.setdefault(name, node)
    needed: set[str] = set()
    wanted = {entry_point} if entry_point else set(definitions)
    while wanted := wanted & definitions.keys() - needed:
        needed |= wanted
        wanted = {other for name in wanted for other in mentioned_names(definitions[name])}
    kept = [node for node in body if is_import(node)]
    kept += [node for name, node in definitions.items() if name in needed]
    return "\n".join(ast.get_source_segment(source, node) or "" for node in kept) or source


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first_line, _, rest = sys.stdin.buffer.read().decode().partition("\n")
    sys.stdout.buffer.write(sanitize(rest, first_line).encode())
