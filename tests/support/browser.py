"""Launch the system's browsers: Chromium through Playwright, and Firefox through Marionette."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_CHROMIUM_COMMANDS = ("chromium", "chromium-browser", "google-chrome")
_MACOS_CHROME_PATH = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"


@contextmanager
def launch_chromium():
    """Yield a Playwright browser. Set CHROMIUM to the executable if it is not on PATH."""
    path = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, _CHROMIUM_COMMANDS)), _MACOS_CHROME_PATH
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield browser
        browser.close()


@contextmanager
def launch_firefox(profile_directory):
    """Yield a function that sends a WebDriver command. Playwright needs its patched Firefox."""
    path = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or "firefox"
    (profile_directory / "user.js").write_text('user_pref("marionette.port", 0);')
    arguments = [path, "--headless", "--marionette", "--profile", profile_directory]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            port_file = profile_directory / "MarionetteActivePort"
            while process.poll() is None and not (port_file.exists() and port_file.read_text()):
                time.sleep(0.1)
            address = ("127.0.0.1", int(port_file.read_text()))
            with socket.create_connection(address, timeout=60) as connection:
                yield _start_marionette_session(connection.makefile("rwb"))
        finally:
            process.terminate()


def _start_marionette_session(stream):
    """Start a session on `stream`, and return a function that sends a command to it."""

    def receive_message():
        length = int(b"".join(iter(lambda: stream.read(1) or b":", b":")))  # frames are LENGTH:JSON
        return json.loads(stream.read(length))

    def send_command(command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        stream.write(b"%d:%s" % (len(message), message))
        stream.flush()
        *_, error, result = receive_message()
        assert error is None, error
        return result.get("value", result) if isinstance(result, dict) else result

    receive_message()
    send_command("NewSession")
    return send_command
