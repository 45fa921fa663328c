"""What holds on every page."""

import json
from collections.abc import Iterator

import pytest
from playwright.sync_api import expect

from visitor import Visit, phaseline

MARKUP = """</textarea></title>"><img src=x onerror=alert(1)><b id=injected>"""
# The least contrast, by WCAG's formula, between any text and the nearest opaque colour behind it.
WORST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (it) => {
    const colour = getComputedStyle(it).backgroundColor;
    return colour.startsWith("rgb(") ? colour : behind(it.parentElement);
  };
  const hasText = (it) => [...it.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((it) => hasText(it) && it.checkVisibility())
    .map((it) => [light(getComputedStyle(it).color) / light(behind(it)), it.outerHTML])
    .map(([ratio, html]) => [Math.max(ratio, 1 / ratio), html]).sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.fixture(scope="module")
def paths() -> Iterator[dict[str, str]]:
    """The pages of a failed flow with markup in its parameter, SQL, error and log, and of a job named with it."""
    file = json.dumps({"params": {"note": MARKUP}})
    phaseline("flow", "apply", "file", "--name", "marked", file=file)
    phaseline("flow", "share", "marked", "*", "--role", "editor")
    sql = f"DO $$ BEGIN RAISE NOTICE '{MARKUP}'; RAISE '{MARKUP}'; END $$"
    add = ["script", "add", "marked", "file", "--type", "pre", "--connection", "warehouse"]
    script = phaseline(*add, file=sql).strip()
    phaseline("schedule", "set", "marked", "0 0 29 2 *", "-p", f"note={MARKUP}")
    flow = f"/flows/{json.loads(phaseline('flow', 'show', 'marked', '--json'))['id']}"
    file = json.dumps({"name": MARKUP, "pre": [{"connection": "warehouse", "sql": sql}]})
    yield {
        "job": f"/jobs/{phaseline('flow', 'run', 'marked').strip()}",
        "named job": f"/jobs/{phaseline('submit', 'file', file=file).strip()}",
        "jobs": "/jobs",
        "flow": flow,
        "file": f"{flow}/file",
        "script": f"{flow}/scripts/{script}",
    }
    phaseline("flow", "delete", "marked")


def every_page(paths: dict[str, str]) -> list[str]:
    return [*paths.values(), "/flows", "/connections", "/workers"]


def test_markup_stays_text(visit: Visit, paths: dict[str, str]) -> None:
    editor = visit("editor")
    for job in ["job", "named job"]:
        editor.page.goto(paths[job])
        editor.sees_job("failed")
    for path in every_page(paths):
        editor.page.goto(path)
        if path in paths.values():
            editor.sees("<img src=x onerror=alert(1)>")
        expect(editor.page.locator("#injected, img")).to_have_count(0)
    editor.page.goto(paths["flow"])
    expect(editor.field("note")).to_have_value(MARKUP)


def test_a_viewer_has_no_buttons_and_cannot_do_without_them(visit: Visit, paths: dict[str, str]) -> None:
    viewer = visit("viewer")
    for path in every_page(paths):
        viewer.page.goto(path)
        assert set(viewer.page.get_by_role("button").all_inner_texts()) <= {"Sign out", "Search"}, path
        expect(viewer.link("Add script").or_(viewer.link("Edit"))).to_have_count(0)

    before = phaseline("audit", "--json")
    form: dict[str, str | float | bool] = {"paused": "true", "name": "warehouse", "sql": "SELECT 1", "base": ""}
    form |= {"connection": 1, "phase": 1, "runs_on": 0, "csrf": viewer.page.locator("[name=csrf]").input_value()}
    of_flow = [f"{paths['flow']}{action}" for action in ["", "/schedule", "/scripts/new"]]
    of_job = [f"{paths['job']}/{action}" for action in ["cancel", "rerun"]]
    for path in [*of_flow, *of_job, paths["script"], f"{paths['script']}/delete", "/connections"]:
        answer = viewer.page.request.post(path, form=form)
        assert answer.status == 403 and "out of date" not in answer.text(), path
    assert phaseline("audit", "--json") == before


def test_every_page_is_legible_in_both_themes_and_fits_a_phone(visit: Visit, paths: dict[str, str]) -> None:
    page = visit("editor").page
    for path in every_page(paths):
        page.set_viewport_size({"width": 1280, "height": 800})
        page.goto(path)
        backgrounds = set()
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
            contrast, element = page.evaluate(WORST_CONTRAST)
            assert contrast >= 4.5, (path, theme, element)
        assert len(backgrounds) == 2
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
