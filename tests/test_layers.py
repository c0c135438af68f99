"""Imports point one way, as docs/architecture.md lists the layers."""

import ast
import re
from graphlib import TopologicalSorter

from tests.harness import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "wgan").rglob("*.py")
}
# The package itself defines `UserError` and imports the public functions on first use.
FACADES = {"wgan", "wgan.__main__"}


def imports(module):
    """Also those inside functions. `from a import b` imports a, and a.b if that is a module."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


GRAPH = {module: imports(module) & MODULES.keys() - FACADES for module in MODULES.keys() - FACADES}


def test_imports_have_no_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(GRAPH)


def test_no_module_imports_from_a_layer_above_it():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Layers")[1].split("##")[0]
    cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    order = re.findall(r"`(\w+)", " ".join(cells))
    upward = [
        (module, other)
        for module, others in GRAPH.items()
        for other in others
        if order.index(other.split(".")[1]) < order.index(module.split(".")[1])
    ]
    assert not upward


def test_hydras_private_modules_and_provenance_stay_inside_config():
    for module in (name for name in MODULES if not name.startswith("wgan.config")):
        assert not any(name.startswith("hydra._internal") for name in imports(module)), module
        assert "provenance" not in MODULES[module].read_text("utf-8"), module
