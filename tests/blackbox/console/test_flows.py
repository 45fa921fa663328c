"""Running flows, and keeping their scripts."""

import json
import re

from playwright.sync_api import expect

from visitor import Visit, Visitor, phaseline

SCRIPT = """
-- Note the run.
SELECT 1;
INSERT INTO {table} VALUES (${{region}} || '
' || concat_ws(' ', ${{day}}, ${{most}}, ${{dry}}::text, length(${{key}})));
"""


def write_script(editor: Visitor, sql: str, when: str = "After publish") -> None:
    editor.link("Add script").click()
    editor.field("SQL").fill(sql)
    editor.field("Connection").select_option(label="warehouse")
    editor.page.get_by_label(when).check()


def fill_parameters(editor: Visitor, most: str = "10") -> None:
    for name, value in {"region": "US", "day": "2027-03-01", "most": most, "key": "hunter2"}.items():
        editor.field(name).fill(value)
    editor.field("dry").select_option("true")


def test_a_flow_fails_is_mended_and_succeeds(visit: Visit) -> None:
    editor, watcher = visit("editor"), visit("viewer")
    editor.open_flow("nightly")
    editor.sees("phaseline flow run nightly")
    write_script(editor, SCRIPT.format(table="lgo"))
    editor.button("Save").click()
    editor.sees("Saved script_1.")

    expect(editor.field("key")).to_have_attribute("type", "password")
    fill_parameters(editor, most="many")
    editor.button("Run now").click()
    expect(editor.page.get_by_role("alert")).to_contain_text("most")
    expect(editor.field("region")).to_have_value("US")
    assert "hunter2" not in editor.page.content()

    fill_parameters(editor)
    editor.button("Run now").click()
    editor.sees_job("running")
    watcher.page.goto("/workers")
    busy = watcher.page.locator(".tiles dd").nth(1)
    expect(busy).to_have_text("1 of 4")
    phaseline("flow", "run", "gate")
    editor.sees_job("failed")
    editor.sees('relation "lgo" does not exist')
    expect(editor.page.locator("mark").first).to_have_attribute("data-line", "4")
    expect(editor.page.locator("mark").first).to_contain_text("INSERT INTO lgo")
    expect(busy).to_have_text("0 of 4")

    editor.open_flow("nightly")
    editor.sees("The last run failed")
    editor.link("Edit").click()
    expect(editor.field("SQL")).to_have_value(SCRIPT.format(table="lgo"))
    editor.field("SQL").fill(SCRIPT.format(table="log"))
    editor.button("Validate").click()
    editor.sees("No fault was found")
    editor.button("Save").click()
    editor.sees("Saved script_1.")
    fill_parameters(editor)
    # As a double click does, this sends the form twice.
    editor.button("Run now").evaluate(
        "it => fetch(it.form.action, {method: 'POST', body: new URLSearchParams(new FormData(it.form))})"
    )
    editor.button("Run now").click()
    editor.sees_job("succeeded")

    editor.open_flow("nightly")
    bars = editor.page.locator(".chart").get_by_role("link")
    expect(bars).to_have_count(2)
    expect(bars.first).to_have_accessible_name(re.compile("^failed"))
    bars.last.click()
    editor.sees_job("succeeded")
    editor.open_flow("nightly")
    editor.link("Job file and versions").click()
    editor.sees("INSERT INTO log")
    editor.link("Older").click()
    editor.sees("INSERT INTO lgo")


def test_a_faulty_script_comes_back_with_its_line_marked(visit: Visit) -> None:
    editor = visit("editor")
    for button, line in [("Validate", "SELEC 2;"), ("Validate", "SELECT 'open"), ("Save", "SELECT ${absent}")]:
        editor.open_flow("scripted")
        write_script(editor, f"\nSELECT 1;\n{line}\n")
        editor.page.get_by_label("Manual runs only").check()
        editor.button(button).click()
        expect(editor.page.locator("mark")).to_have_text(line)
        expect(editor.page.get_by_role("alert")).to_contain_text("Line 3")
        expect(editor.field("SQL")).to_have_value(f"\nSELECT 1;\n{line}\n")
        expect(editor.page.get_by_label("Manual runs only")).to_be_checked()
        expect(editor.page.get_by_label("After publish")).to_be_checked()
    expect(editor.field("Connection").get_by_role("option")).to_have_text(["Choose a database", "absent", "warehouse"])


def test_a_script_is_changed_with_care_and_deleted_when_confirmed(visit: Visit) -> None:
    sql = "SELECT 'a\r\nb';\r\n"
    add = ["script", "add", "scripted", "file", "--type", "pre", "--connection", "warehouse"]
    script = phaseline(*add, file=sql).strip()

    def saved() -> tuple[str, str]:
        found = json.loads(phaseline("script", "show", script, "--json"))
        return found["sql"], found["runs_on"]

    editor = visit("editor")
    editor.open_flow("scripted")
    editor.link("Edit").click()
    editor.page.get_by_label("Scheduled runs only").check()
    editor.button("Save").click()
    editor.sees("Saved script_")
    assert saved() == (sql, "scheduled")

    editor.link("Edit").click()
    editor.field("SQL").fill("SELECT 'mine'\n")
    phaseline("script", "change", script, "file", file="SELECT 'theirs'")
    editor.button("Save").click()
    editor.sees("after you opened it")
    assert saved()[0] == "SELECT 'theirs'"
    editor.button("Save").click()
    editor.sees("Saved script_")
    assert saved()[0] == "SELECT 'mine'\n"

    editor.link("Edit").click()
    editor.sees("Saved by")
    phaseline("script", "remove", script)
    editor.button("Save").click()
    editor.sees("has been deleted")
    editor.button("Save").click()
    editor.sees("Saved script_")
    editor.sees("SELECT 'mine'")

    phaseline("settings", "set", "sql-scripts", "off")
    editor.agrees = False
    editor.button("Delete").click()
    editor.page.reload()
    expect(editor.page.locator("#scripts")).to_contain_text("SQL scripts are turned off")
    expect(editor.link("Add script").or_(editor.link("Edit"))).to_have_count(0)
    phaseline("settings", "set", "sql-scripts", "on")
    editor.agrees = True
    editor.button("Delete").click()
    editor.sees("No scripts")


def test_a_schedule_is_paused_and_resumed(visit: Visit) -> None:
    phaseline("schedule", "set", "gate", "0 0 29 2 *")
    runner = visit("runner")
    runner.open_flow("gate")
    expect(runner.link("Add script")).to_have_count(0)
    runner.button("Pause").click()
    runner.sees("None while it is paused")
    runner.button("Resume").click()
    expect(runner.page.locator("#schedule time").first).to_have_attribute("datetime", re.compile("-02-29T00:00"))


def test_flows_are_paged(visit: Visit) -> None:
    owner = visit("owner")
    owner.link("Flows").click()
    expect(owner.link("gate")).to_be_visible()
    expect(owner.link("spare-24")).to_have_count(0)
    owner.link("Next page").click()
    expect(owner.link("spare-24")).to_be_visible()
    expect(owner.link("gate").or_(owner.link("Next page"))).to_have_count(0)


def test_the_main_path_needs_only_a_keyboard(visit: Visit) -> None:
    editor = visit("editor")
    keys = editor.page.keyboard
    for link in ["Flows", "scripted", "Add script"]:
        editor.key_in(editor.link(link))
    editor.tab_to(editor.field("SQL"))
    keys.type("INSERT INTO log VALUES ('keyed')")
    editor.tab_to(editor.field("Connection"))
    keys.type("w")
    editor.key_in(editor.button("Save"))
    editor.key_in(editor.button("Run now"))
    editor.sees_job("succeeded")
    editor.key_in(editor.button("Sign out"))
    expect(editor.field("Token")).to_be_focused()
