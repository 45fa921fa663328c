"""One person's browser window, which notes all that a page should never cause."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Browser, ConsoleMessage, Dialog, Locator, Request, expect

ORIGIN = os.environ["CONSOLE_URL"]
PATIENCE_MS = 60_000
MOST_TAB_STOPS = 200


def phaseline(*arguments: str, file: str = "") -> str:
    """Runs the command as the owner, beside a file named `file` with that text."""
    Path("file").write_bytes(file.encode())
    settings = {"PHASELINE_URL": os.environ["CLUSTER_URL"], "PHASELINE_TOKEN": os.environ["OWNER_TOKEN"]}
    settings["PHASELINE_HOME"] = os.getcwd()
    command = [os.environ["PHASELINE_BIN"], *arguments]
    return subprocess.run(command, env=settings, stdout=subprocess.PIPE, check=True, timeout=90).stdout.decode()


class Visitor:
    def __init__(self, browser: Browser) -> None:
        self.faults: list[str] = []
        self.agrees = True
        self.page = browser.new_context(base_url=ORIGIN).new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.on("console", self._hear)
        self.page.on("request", self._check_origin)
        self.page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error}"))
        self.page.on("dialog", self._answer)

    def _hear(self, message: ConsoleMessage) -> None:
        # Chromium reports a breach of the content policy here, and also the status of a form that was refused.
        is_refusal = any(f"status of {status} " in message.text for status in (400, 422))
        if message.type in ("error", "warning") and not is_refusal:
            self.faults.append(f"{self.page.url}: {message.text} {message.location}")

    def _answer(self, dialog: Dialog) -> None:
        if dialog.type != "confirm":
            self.faults.append(f"a dialog: {dialog.message}")
        (dialog.accept if self.agrees else dialog.dismiss)()

    def _check_origin(self, request: Request) -> None:
        if not request.url.startswith(f"{ORIGIN}/"):
            self.faults.append(f"a request for {request.url}")

    @property
    def main(self) -> Locator:
        return self.page.get_by_role("main")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, label: str) -> Locator:
        return self.page.get_by_label(label, exact=True)

    def sees(self, text: str) -> None:
        expect(self.main).to_contain_text(text)

    def sees_job(self, state: str) -> None:
        expect(self.page.locator(".page-head .badge")).to_have_text(state)

    def sign_in(self, token: str) -> None:
        self.page.goto("/")
        self.field("Token").fill(token)
        self.field("Token").press("Enter")
        expect(self.button("Sign out")).to_be_visible()

    def open_flow(self, name: str) -> None:
        self.page.goto("/flows")
        self.link(name).click()
        expect(self.page.get_by_role("heading", level=1)).to_contain_text(name)

    def tab_to(self, target: Locator) -> None:
        """Reaches it by keyboard alone, and checks that the focus shows."""
        target.wait_for()
        for _ in range(MOST_TAB_STOPS):
            if target.evaluate("it => it === document.activeElement"):
                expect(target).not_to_have_css("outline-style", "none")
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def key_in(self, target: Locator) -> None:
        self.tab_to(target)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")


Visit = Callable[[str], Visitor]
