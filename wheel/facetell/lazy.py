"""Modules that are imported on first use, so that `--help` and CPU workers do not wait for torch or pandas."""

from importlib import import_module
from typing import Any


class LazyModule:
    """Stands in for a module. Import the real one under `TYPE_CHECKING`, for the type checker and the import linter."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # tools that inspect or pickle a namespace must not set the import off
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


def lazy_modules(package: str, names: str) -> list[Any]:
    return [LazyModule(f"{package}.{name}") for name in names.split()]
