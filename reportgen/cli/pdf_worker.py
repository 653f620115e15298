"""A worker process that imports WeasyPrint while the parent reads input, then renders the PDF.

That import takes as long as the rest of a small run.
"""

import contextlib
import gc
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from reportgen.errors import InputError
from reportgen.render.outputs.typesetting import (
    CompressedAttachment,
    PdfRenderer,
    RenderedPdf,
    convert_html_to_pdf,
    load_weasyprint,
)


@contextlib.contextmanager
def start_pdf_worker() -> Iterator[PdfRenderer]:
    """Start the worker, and yield a function that renders one PDF in it.

    Enter this context before any thread starts, because it may fork.
    """
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    connection, worker_connection = context.Pipe()

    def render_pdf(
        html: str, attachment: Callable[[], CompressedAttachment], date: datetime, is_one_page: bool
    ) -> RenderedPdf:
        try:
            connection.send((html, date, is_one_page))
            connection.send(attachment())  # built while the worker lays out the pages
            result: RenderedPdf | Exception = connection.recv()
        except EOFError, ConnectionError:
            raise InputError("The process that renders the PDF was terminated.") from None
        if isinstance(result, Exception):
            raise result
        return result

    try:
        temp_directory = tempfile.mkdtemp()
    except OSError as error:
        raise InputError(f"A PDF needs a temporary directory ({error.strerror}).") from None
    worker = context.Process(target=_serve, args=(worker_connection, temp_directory), daemon=True)
    worker.start()
    worker_connection.close()
    try:
        yield render_pdf
    finally:
        worker.kill()
        worker.join()
        shutil.rmtree(temp_directory, ignore_errors=True)


def _serve(connection: Connection, temp_directory: str) -> None:
    """Receive one request on `connection`, and reply with the PDF or with an exception."""
    # A signal to the process group terminates the parent, whose exit terminates this process.
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(temp_directory,)).start()
    gc.disable()
    tempfile.tempdir = temp_directory
    # WeasyPrint prints a banner if its import fails. The request below raises the error again.
    with contextlib.suppress(InputError), contextlib.redirect_stdout(None):
        load_weasyprint()
    with contextlib.suppress(EOFError, OSError), contextlib.redirect_stdout(None):
        html, date, is_one_page = connection.recv()
        receive_attachment = cache(connection.recv)
        result: RenderedPdf | Exception
        try:
            result = convert_html_to_pdf(html, receive_attachment, date, is_one_page)
        except InputError as error:
            result = error
        except Exception:  # may not be picklable
            result = RuntimeError(traceback.format_exc())
        receive_attachment()  # otherwise the parent would block while sending it
        connection.send(result)


def _exit_with_parent(temp_directory: str) -> None:
    """Wait for the parent process to exit, then delete `temp_directory` and exit too."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    shutil.rmtree(temp_directory, ignore_errors=True)
    os._exit(1)
