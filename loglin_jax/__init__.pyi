from .formats.nbest import read_references as read_references
from .inference.state import State as State
from .models.loading import load as load
from .models.mixing import mix as mix
from .models.model import Model as Model
from .models.table_model import TableModel as TableModel
from .runtime.errors import InputError as InputError, InputWarning as InputWarning
from .settings.config import (
    Baseline as Baseline,
    Config as Config,
    Data as Data,
    Dense as Dense,
    Loss as Loss,
    Optim as Optim,
    Reg as Reg,
    Softmax as Softmax,
)
from .settings.fingerprints import accept_edit as accept_edit
from .settings.registry import (
    encoder as encoder,
    feature as feature,
    loss as loss,
    optimizer as optimizer,
    penalty as penalty,
    tokenizer as tokenizer,
)
from .settings.templates import Features as Features, Template as Template
from .settings.terms import Table as Table
from .training.pipeline import adapt as adapt, prepare as prepare, train as train
from .training.tasks.batch import Batch as Batch
from .training.tasks.task import Task as Task
