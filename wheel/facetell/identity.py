"""Tell whether a user's function is still the one that it was."""

import hashlib
import inspect
import re
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

_DEPTH = 6


def code_identity(value: Any, depth: int = _DEPTH) -> str:
    """Text that changes with a callable's code and with the values that it uses.

    Unlike a pickle, it is the same in another process, another notebook cell and another folder.
    """
    inner = partial(code_identity, depth=depth - 1)
    if depth == 0:
        return ""
    if isinstance(value, FunctionType):
        return inner([_source(value), value.__defaults__, value.__kwdefaults__, _values_used(value)])
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return inner([value.__func__, value.__self__])
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return f"[{','.join(code_identity(part, depth) for part in value)}]"
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if inspect.ismodule(value) or inspect.isclass(value):
        return str(value.__name__)
    if type(value).__repr__ is object.__repr__:
        return inner([inspect.getattr_static(type(value), "__call__", None), getattr(value, "__dict__", None)])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _source(function: FunctionType) -> str:
    with suppress(OSError):
        if function.__name__ != "<lambda>":  # a lambda's source is the whole line that holds it
            return inspect.getsource(function)
    return repr([(code.co_code, code.co_names, _constants(code)) for code in _nested(function.__code__)])


def _values_used(function: FunctionType) -> dict[str, Any]:
    """What it closes over, and the globals that it names. Functions of other modules count as libraries."""
    names = sorted({name for code in _nested(function.__code__) for name in code.co_names} & set(function.__globals__))
    used = {name: function.__globals__[name] for name in names} | dict(inspect.getclosurevars(function).nonlocals)
    return {
        name: value
        for name, value in used.items()
        if not isinstance(value, FunctionType) or value.__module__ == function.__module__
    }


def _nested(code: CodeType) -> list[CodeType]:
    return [code, *(inner for part in code.co_consts if isinstance(part, CodeType) for inner in _nested(part))]


def _constants(code: CodeType) -> str:
    return code_identity([part for part in code.co_consts if not isinstance(part, CodeType)])
