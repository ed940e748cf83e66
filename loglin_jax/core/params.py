"""Names the parameters of a model, as a pytree."""

from typing import Any, TypeAlias

# "sparse" holds a weight for each feature, and "dense" the parameters of any dense term. A loop may
# keep parameters of its own beside them.
Params: TypeAlias = dict[str, Any]
