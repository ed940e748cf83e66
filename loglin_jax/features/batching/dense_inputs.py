"""Lays out what the dense term needs to know of some tokens: their histories and their rivals."""

import numpy as np

from loglin_jax.core.definition import Array
from loglin_jax.core.dense import Inputs, Members, TextSegments, Tiles
from loglin_jax.core.general import Chunk
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.unpadded_chunks import Outputs
from loglin_jax.settings.config import Dense
from loglin_jax.text.vocabulary import EOS_ID, Tokens, count_within

TILE_HEIGHT, TILE_WIDTH = 16, 32


def padded(
    tokens: Tokens,
    positions: np.ndarray,
    settings: Dense,
    outputs: Outputs,
    chunk: Chunk,
    packer: Packer,
    rows: int | None = None,
) -> Inputs:
    """Returns the inputs for the chunk's tokens. Unless `rows` is given, it grows as needed."""
    read = segments(tokens, positions, settings.window, settings.across_lines)
    cover = tiles(tokens.ids[positions], outputs, packer.chunk_size)
    rows = rows or packer.padded_length("dense rows", len(read.words), 1.2)
    count = packer.padded_length("tiles", len(cover.words), 1.08) if outputs.classes > 1 else 1
    return Inputs(
        TextSegments(*map(filled, read, (rows, rows, packer.chunk_size))),
        Tiles(*map(filled, cover, (count, count, len(chunk.owner)))),
        members(outputs),
    )


def members(outputs: Outputs) -> Members:
    return Members(outputs.class_of, np.diff(outputs.first_slot))


def filled(array: Array, size: int) -> np.ndarray:
    return np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))


def segments(
    tokens: Tokens, positions: np.ndarray, window: int, across_lines: bool
) -> TextSegments:
    """Returns the words that the encoder reads, with `</s>` for `<s>`. Neighbours share rows."""
    reach = np.minimum(tokens.reach(across_lines)[positions], window - 1)
    follows = np.diff(positions, prepend=-2) == 1
    if tokens.excluded is not None:
        follows &= (tokens.place[positions] > 0) | ~tokens.excluded[positions - 1]
    sizes = np.where(follows, 1, reach + 1)
    behind = np.repeat(sizes - 1, sizes) - count_within(sizes)
    places = tokens.history_index.earlier(np.repeat(positions, sizes), behind)
    words = np.where(tokens.place[places] > 0, tokens.ids[places - 1], EOS_ID)
    if not tokens.bos:
        words[tokens.depth[places] == 0] = tokens.bos_id
    depth = np.repeat(reach, sizes) - behind
    return TextSegments(*(x.astype(np.int32) for x in (words, depth, np.cumsum(sizes) - 1)))


def tiles(words: np.ndarray, outputs: Outputs, chunk_size: int) -> Tiles:
    """Returns tiles that cover the cells, which form a staircase when sorted by class."""
    height, width = TILE_HEIGHT, TILE_WIDTH
    if outputs.classes == 1:
        height, width = chunk_size, len(outputs.word_in)
    classes = outputs.class_of[words]
    low, high = outputs.first_slot[classes], outputs.first_slot[classes + 1]
    order = np.argsort(classes, kind="stable")
    bands = np.pad(order, (0, -len(order) % height), "edge").reshape(-1, height)
    first, counts = low[bands[:, 0]], -((low[bands[:, 0]] - high[bands[:, -1]]) // width)
    slots = np.add.outer(np.repeat(first, counts) + width * count_within(counts), np.arange(width))
    band, row = np.divmod(np.argsort(order), height)
    across = count_within(high - low) + np.repeat(low - first[band], high - low)
    corner = ((np.cumsum(counts) - counts)[band] * height + row) * width
    place = np.repeat(corner, high - low) + across // width * (height * width) + across % width
    found = np.repeat(bands, counts, axis=0), outputs.word_in.take(slots, mode="clip"), place
    return Tiles(*(x.astype(np.int32) for x in found))
