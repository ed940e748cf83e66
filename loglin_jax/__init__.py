"""Log-linear (maximum-entropy) language models in JAX. `docs/python.md` lists what is public."""

from typing import TYPE_CHECKING

from loglin_jax.lazy import attributes_from

if TYPE_CHECKING:
    from loglin_jax.config import Baseline, Config, Data, Dense, Loss, Optim, Reg, Softmax
    from loglin_jax.errors import InputError, InputWarning
    from loglin_jax.feature_config import Features, Template
    from loglin_jax.fingerprints import accept_edit
    from loglin_jax.inference.state import State
    from loglin_jax.models.loading import load
    from loglin_jax.models.mixing import mix
    from loglin_jax.models.model import Model
    from loglin_jax.registry import encoder, feature, loss, optimizer, penalty, tokenizer
    from loglin_jax.text.nbest import read_references
    from loglin_jax.training.indexed_corpus import Batch
    from loglin_jax.training.pipeline import adapt, train
    from loglin_jax.training.preparing import prepare
    from loglin_jax.training.task import Task

__all__ = [
    "Baseline",
    "Batch",
    "Config",
    "Data",
    "Dense",
    "Features",
    "InputError",
    "InputWarning",
    "Loss",
    "Model",
    "Optim",
    "Reg",
    "Softmax",
    "State",
    "Task",
    "Template",
    "accept_edit",
    "adapt",
    "encoder",
    "feature",
    "load",
    "loss",
    "mix",
    "optimizer",
    "penalty",
    "prepare",
    "read_references",
    "tokenizer",
    "train",
]

__getattr__, __dir__ = attributes_from(
    __name__,
    {
        "config": "Baseline Config Data Dense Loss Optim Reg Softmax",
        "feature_config": "Features Template",
        "errors": "InputError InputWarning",
        "fingerprints": "accept_edit",
        "inference.state": "State",
        "models.loading": "load",
        "models.mixing": "mix",
        "models.model": "Model",
        "registry": "encoder feature loss optimizer penalty tokenizer",
        "text.nbest": "read_references",
        "training.indexed_corpus": "Batch",
        "training.pipeline": "adapt train",
        "training.preparing": "prepare",
        "training.task": "Task",
    },
)
