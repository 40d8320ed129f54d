"""The settings of a class, read from its source, because importing it would take seconds.

Whatever the source does not state plainly is given as None, which means unknown.
"""

import ast
import builtins
import dataclasses
import importlib
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PACKAGES_TO_READ = ("giemsa", "lightning")
_MODULES_TO_IMPORT = ("typing", "collections.abc")
_PARTS_OF_A_TYPE = (ast.Name, ast.Constant, ast.Subscript, ast.Tuple, ast.BinOp, ast.BitOr, ast.Load)


@dataclass(frozen=True)
class Source:
    """A piece of code, and the module in which its names are looked up."""

    module: str
    node: ast.AST | None


def parameters_of(class_path: str) -> dict[str, Source] | None:
    """The annotation of each argument of the class, with those that it hands on to its base class."""
    parameters: dict[str, Source] = {}
    for module, definition in _lineage(class_path):
        if definition.decorator_list:
            return None
        methods = {node.name: node for node in definition.body if isinstance(node, ast.FunctionDef)}
        if (init := methods.get("__init__")) is None:
            continue
        for argument in [*init.args.args[1:], *init.args.kwonlyargs]:
            parameters.setdefault(argument.arg, Source(module, argument.annotation))
        if init.args.vararg is None and init.args.kwarg is None:
            return parameters
        if not _only_hands_on_keywords(init):
            return None
    return None


def extends(class_path: str, base_path: str) -> bool:
    return any(base in _lineage(class_path) for base in _lineage(base_path)[:1])


def exported_by(package: str) -> list[str]:
    names = _definition(package, "__all__")
    return ast.literal_eval(names.node) if isinstance(names.node, ast.List) else []


def plain_type(annotation: Source) -> Any:
    """The type, if it is made of built-in types, choices and dataclasses of those."""
    node = annotation.node
    if isinstance(node, ast.ClassDef):
        return _plain_dataclass(annotation.module, node)
    if not isinstance(node, ast.expr) or not all(isinstance(part, _PARTS_OF_A_TYPE) for part in ast.walk(node)):
        return None
    names = {part.id: _named_type(annotation.module, part.id) for part in ast.walk(node) if isinstance(part, ast.Name)}
    if not names or None in names.values():
        return None
    return eval(compile(ast.Expression(node), annotation.module, "eval"), names)


def _named_type(module: str, name: str) -> Any:
    source = _definition(module, name)
    if source.module in _MODULES_TO_IMPORT:
        return getattr(importlib.import_module(source.module), name, None)
    return getattr(builtins, name, None) if source.node is None else plain_type(source)


@cache
def _plain_dataclass(module: str, definition: ast.ClassDef) -> type | None:
    if definition.bases or [ast.unparse(decorator) for decorator in definition.decorator_list] != ["dataclass"]:
        return None
    fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
    types = {ast.unparse(field.target): plain_type(Source(module, field.annotation)) for field in fields}
    if None in types.values():
        return None
    # No field is required, since an earlier config may have given it.
    stand_in = dataclasses.make_dataclass(definition.name, [(name, kind, None) for name, kind in types.items()])
    # jsonargparse imports a class by its path.
    stand_in.__module__, globals()[definition.name] = __name__, stand_in
    return stand_in


def _only_hands_on_keywords(init: ast.FunctionDef) -> bool:
    if init.args.vararg is not None or init.args.kwarg is None:
        return False
    name, nodes = init.args.kwarg.arg, list(ast.walk(init))
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "super().__init__"]
    uses = sum(isinstance(node, ast.Name) and node.id == name for node in nodes)
    return uses == 1 and any(ast.unparse(keyword) == f"**{name}" for call in calls for keyword in call.keywords)


def _lineage(class_path: str) -> list[tuple[str, ast.ClassDef]]:
    """The class, its first base class, and so on, as far as they are of the same package."""
    module, _, name = class_path.rpartition(".")
    package, lineage = module.partition(".")[0], []
    while isinstance((source := _definition(module, name, (package,))).node, ast.ClassDef):
        lineage.append((source.module, source.node))
        module, name = source.module, ast.unparse(source.node.bases[0]).partition("[")[0] if source.node.bases else ""
    return lineage


def _definition(module: str, name: str, packages: tuple[str, ...] = _PACKAGES_TO_READ) -> Source:
    """Where a name of the module is defined, following its imports within the packages."""
    for node in reversed(_statements(module) if module.partition(".")[0] in packages else []):
        if isinstance(node, ast.ClassDef) and node.name == name:
            return Source(module, node)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return Source(module, node.value)
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _definition(node.module, alias.name, packages)
    return Source(module, None)


@cache
def _statements(module: str) -> list[ast.stmt]:
    package, *parts = module.split(".")
    # Of a module within a package, `find_spec` would import the package.
    spec = find_spec(package) if package in _PACKAGES_TO_READ else None
    if spec is None or spec.origin is None:
        return []
    path = Path(spec.origin).parent.joinpath(*parts)
    files = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
    return ast.parse(files[0].read_bytes()).body if files else []
