"""Provides log-linear (maximum-entropy) language models. `docs/python.md` lists what is public."""

import lazy_loader

# Each name of `__init__.pyi` is imported when it is first used, so that no command waits for more
# than it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
