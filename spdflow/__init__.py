"""Filter, cluster and estimate positive-definite matrices over scenes too large for memory."""

from importlib import import_module
from importlib.metadata import version

import lazy_loader
import wrapt

# The names in `__init__.pyi` are imported on first use, so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("spdflow")
wrapt.register_post_import_hook(lambda _: import_module("spdflow.accessor"), "xarray")
