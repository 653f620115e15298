"""Process-wide settings that shorten the command's start-up. The Python API never applies them."""

import gc
import os
import signal
import sys
import threading
from importlib import import_module

lazy import chardet


def configure_process() -> None:
    """Configure the garbage collector, BLAS and Polars. Call this before numpy is imported."""
    # Imports allocate many objects but little garbage, and idle BLAS threads would busy-wait.
    gc.set_threshold(500_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars' default CSV chunk size takes twice the memory, and is no faster.
    os.environ.setdefault("POLARS_CSV_CHUNK_SIZE", str(2**20))


def preload_libraries() -> None:
    """Import the large libraries that every report needs, skipping the unused parts of SciPy."""
    # chardet decompresses its language models on the first call, which can overlap the imports.
    threading.Thread(target=chardet.detect, args=(b"text",)).start()
    import_module("numpy")
    import_module("polars")
    if sys.platform != "win32":
        # After Polars is imported, Ctrl-C would no longer interrupt a read of standard input.
        signal.siginterrupt(signal.SIGINT, True)
    _import_scipy_special()


def _import_scipy_special() -> None:
    """Import `scipy.special`, making the imports in SciPy's submodules lazy.

    Otherwise its array API layer loads every submodule of numpy, including f2py and testing. Other
    packages are left as they are, because they may depend on the side effects of an import.
    """
    mode, import_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).startswith("scipy."))
    sys.set_lazy_imports("all")
    try:
        import_module("scipy.special")
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)
