"""A kind of template that the library lacks, written as docs/contributing.md says."""

import numpy as np

from loglin_jax.features.cutoffs import ALWAYS
from loglin_jax.features.templates.table import Table
from loglin_jax.runtime.errors import InputError


class OpeningTable(Table):
    """Has one feature, which fires for the word that opened the line, if that is in the window."""

    has_fixed_features = True

    def __len__(self):
        return 1

    @classmethod
    def check_template(cls, template):
        if template.context:
            raise InputError("it takes no context.")

    def learn(self, tokens, known):
        self.stored["names"] = ["the opening word again"]
        return np.array([ALWAYS], np.int32)

    def emitter(self, tokens, known):
        def emit(chunk, first):
            place = tokens.place[chunk.positions]
            slot = self.outputs.slot_of[tokens.ids[chunk.positions - place]]
            is_rival = (chunk.low <= slot) & (slot < chunk.high)
            fires = is_rival & (place > 0) & (place <= self.template.window)
            weight, cell, value = chunk.entries.add(fires.sum())
            weight[:], cell[:], value[:] = first, (chunk.base + slot)[fires], 1

        return emit

    def describe(self, features):
        return np.array(self.stored["names"], object)[features]
