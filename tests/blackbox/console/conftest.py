"""A headless Chromium for the tests beside this file. `mod.rs` sets up their cluster, and starts them."""

import os
import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from visitor import PATIENCE_MS, Visit, Visitor

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    program = os.environ.get("PHASELINE_TEST_CHROMIUM") or shutil.which("chromium")
    assert program, "there is no chromium on the path; install it, or set PHASELINE_TEST_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser: Browser) -> Iterator[Visit]:
    """Opens the console, signed in with a role's token. Whatever the browser objects to fails the test."""
    visitors: list[Visitor] = []

    def signed_in(role: str) -> Visitor:
        visitors.append(Visitor(browser))
        visitors[-1].sign_in(os.environ[f"{role.upper()}_TOKEN"])
        return visitors[-1]

    yield signed_in
    for visitor in visitors:
        visitor.page.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []
