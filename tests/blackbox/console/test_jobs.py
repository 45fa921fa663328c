"""Finding jobs and acting on them; and the workers and connections that they need."""

import zipfile

from playwright.sync_api import expect

from visitor import Visit, phaseline

AWAIT_FIRST_TRY = """
pre:
  - connection: warehouse
    sql: DO $$ BEGIN WHILE NOT (SELECT is_called FROM tries) LOOP PERFORM pg_sleep(0.1); END LOOP; END $$
"""


def test_a_job_is_cancelled_and_rerun(visit: Visit) -> None:
    runner = visit("runner")
    runner.open_flow("slow")
    runner.button("Run now").click()
    runner.sees_job("running")
    # Only the first try sleeps, so it must have begun.
    phaseline("submit", "file", "--wait", file=AWAIT_FIRST_TRY)
    runner.button("Cancel job").click()
    runner.sees_job("cancelled")
    runner.link("Rerun from…").click()
    runner.button("Rerun").click()
    runner.sees_job("succeeded")


def test_rejected_rows_come_as_a_workbook_without_formulas(visit: Visit) -> None:
    runner = visit("runner")
    runner.open_flow("rejects")
    runner.button("Run now").click()
    runner.sees_job("succeeded")
    with runner.page.expect_download() as download:
        runner.link("Rejected rows of load").click()
    assert download.value.suggested_filename.endswith(".xlsx")
    with zipfile.ZipFile(download.value.path()) as workbook:
        cells = "".join(workbook.read(part).decode() for part in workbook.namelist() if part.startswith("xl/"))
    assert "=1+1" in cells and "odd_n_check" in cells and "<f>" not in cells


def test_jobs_are_searched_filtered_and_paged(visit: Visit) -> None:
    viewer = visit("viewer")
    names = viewer.page.locator(".row-link")
    viewer.page.keyboard.press("/")
    viewer.page.keyboard.type("BATCH-\n")
    expect(names).to_have_text([f"batch-{n:02}" for n in range(54, 4, -1)])
    viewer.link("Next page").click()
    expect(names).to_have_text([f"batch-{n:02}" for n in range(4, -1, -1)])
    viewer.link("Failed").click()
    expect(names).to_have_text(["batch-00"])
    viewer.sees("22012")
    viewer.field("Flow").select_option(label="gate")
    viewer.button("Search").click()
    viewer.sees("No jobs match")


def test_work_with_no_worker_shows_as_it_comes_and_goes(visit: Visit) -> None:
    viewer = visit("viewer")
    viewer.link("Workers").click()
    viewer.sees("Live workers")
    job = phaseline("submit", "file", file="{pool: heavy, pre: [{connection: warehouse, sql: SELECT 1}]}").strip()
    viewer.sees("The pool heavy has 1 step waiting and no worker")
    phaseline("cancel", job)
    expect(viewer.main).not_to_contain_text("heavy")


def test_a_connection_is_tested(visit: Visit) -> None:
    runner = visit("runner")
    runner.link("Connections").click()
    expect(runner.button("Test private")).to_be_disabled()
    runner.button("Test warehouse").click()
    runner.sees("It works.")
    runner.button("Test absent").click()
    runner.sees("The test failed.")
    runner.sees("does not exist")
