"""Names the class of each kind of template, and imports it only when a template needs it."""

import pkgutil
from typing import Any

from loglin_jax.runtime.errors import InputError, suggest

KINDS = {
    "pairs": "loglin_jax.features.templates.pair_table:PairTable",
    "cache": "loglin_jax.features.templates.cache_table:CacheTable",
    "function": "loglin_jax.features.templates.function_table:FunctionTable",
}


def table_class(kind: str) -> Any:
    """Returns the subclass of `Table` that implements this kind of template."""
    if kind not in KINDS:
        raise InputError(f"{kind} is not a kind of template. {suggest(kind, KINDS)}")
    return pkgutil.resolve_name(KINDS[kind])
