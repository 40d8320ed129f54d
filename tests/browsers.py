"""Chromium and Firefox behind the few actions that the review's tests need. Neither resolves any host name."""

import shutil
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

_FIREFOX_KEYS = {
    "Backspace": Keys.BACK_SPACE,
    "Delete": Keys.DELETE,
    "Enter": Keys.RETURN,
    "Escape": Keys.ESCAPE,
    "ArrowLeft": Keys.ARROW_LEFT,
    "ArrowRight": Keys.ARROW_RIGHT,
    "PageDown": Keys.PAGE_DOWN,
}


class Window:
    def centre(self, selector):
        return self.run(
            f"(element => (element.scrollIntoView({{block: 'nearest'}}), (box => [box.x + box.width / 2, "
            f"box.y + box.height / 2])(element.getBoundingClientRect())))(document.querySelector({selector!r}))"
        )

    def click(self, selector, count=1):
        self.click_at(*self.centre(selector), count)

    def text(self, selector):
        return self.run(f"document.querySelector({selector!r}).innerText")

    def wait_for(self, expression):
        deadline = time.monotonic() + 20
        while not self.run(expression):
            assert time.monotonic() < deadline, expression
            time.sleep(0.05)


class Chromium(Window):
    def __init__(self, browser):
        self._page, self.errors = browser.new_page(has_touch=True), []
        self._page.on("pageerror", self.errors.append)

    def open(self, address, size=(1200, 800)):
        self._page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        self._page.goto("about:blank")
        self._page.goto(address)

    def run(self, expression):
        return self._page.evaluate(expression)

    def press(self, *keys):
        for key in keys:
            self._page.keyboard.press(key)

    def hold(self, key):
        for _ in range(5):
            self._page.keyboard.down(key)
        self._page.keyboard.up(key)

    def click_at(self, x, y, count=1):
        self._page.mouse.click(x, y, click_count=count)

    def tap(self, x, y):
        self._page.touchscreen.tap(x, y)

    def drag(self, start, end):
        mouse = self._page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=3)
        mouse.up()

    def download(self, selector, target):
        with self._page.expect_download() as download:
            self.click(selector)
        download.value.save_as(target)


class Firefox(Window):
    def __init__(self, driver, downloads):
        self._driver, self._downloads, self.errors = driver, downloads, []

    def open(self, address, size=(1200, 800)):
        self._driver.navigate("about:blank")
        self._driver.set_window_rect(width=size[0], height=size[1])
        self._driver.navigate(address)

    def run(self, expression):
        return self._driver.execute_script(f"return {expression}", sandbox=None)

    def press(self, *keys):
        sequence = self._driver.actions.sequence("key", "keyboard")
        for key in keys:
            sequence.key_down(_FIREFOX_KEYS.get(key, key)).key_up(_FIREFOX_KEYS.get(key, key))
        sequence.perform()

    def hold(self, key):
        sequence = self._driver.actions.sequence("key", "keyboard")
        for _ in range(5):
            sequence.key_down(key)
        sequence.key_up(key).perform()

    def click_at(self, x, y, count=1):
        sequence = self._pointer(x, y)
        for _ in range(count):
            sequence.click()
        sequence.perform()
        # Or the next click would be the second of a double one.
        self._driver.actions.release()

    def tap(self, x, y):
        self.click_at(x, y)

    def drag(self, start, end):
        self._pointer(*start).pointer_down().pointer_move(*map(round, end), duration=50).pointer_up().perform()
        self._driver.actions.release()

    def download(self, selector, target):
        self.click(selector)
        file, deadline = self._downloads / "corrections.csv", time.monotonic() + 20
        while not (file.exists() and file.stat().st_size) or list(self._downloads.glob("*.part")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        shutil.move(file, target)

    def _pointer(self, x, y):
        return self._driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"}).pointer_move(
            round(x), round(y)
        )


@contextmanager
def firefox(folder):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on the PATH")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    preferences = {
        "network.dns.disabled": True,
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
    }
    driver = Marionette(port=port, bin=program, headless=True, prefs=preferences, gecko_log=str(Path(folder, "log")))
    try:
        driver.start_session()
        yield Firefox(driver, Path(folder))
    finally:
        driver.cleanup()
