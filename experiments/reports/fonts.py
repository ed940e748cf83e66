"""Finds installed fonts for letters that matplotlib's usual font lacks, such as Chinese."""

import contextlib
import functools

from matplotlib import font_manager

from loglin_jax.runtime.errors import warn

USUAL = "DejaVu Sans"


def families_for(text: str) -> list[str]:
    """Returns the usual font, and then the others that this text needs."""
    lacking = {ord(x) for x in text if not x.isspace()} - _letters(font_manager.findfont(USUAL))
    families = [USUAL]
    # Matplotlib's own list of fonts would miss any that were installed after it first ran.
    paths = sorted(font_manager.findSystemFonts(), key=_preference) if lacking else []
    for path in paths:
        if lacking and lacking & _letters(path):
            lacking -= _letters(path)
            font_manager.fontManager.addfont(path)
            families.append(font_manager.get_font(path).family_name)
    if lacking:
        warn(
            f"No installed font has {''.join(map(chr, sorted(lacking)[:5]))}, so the plots show "
            "boxes. For Chinese, install Noto Sans CJK (Debian's fonts-noto-cjk) and report again."
        )
    return families


def _preference(path: str) -> tuple[bool, bool, str]:
    name = path.lower()
    return "sans" not in name, "regular" not in name, name


@functools.cache
def _letters(path: str) -> frozenset[int]:
    with contextlib.suppress(RuntimeError, OSError):  # a file that is no font
        font = font_manager.get_font(path)
        if font.scalable and "last resort" not in font.family_name.lower():
            return frozenset(font.get_charmap())
    return frozenset()
