"""The queries of the alerts, the autoscaler and the dashboard, against promtool and the binary's metrics."""

import json
import os
import re
import urllib.request
from pathlib import Path
from typing import Any

import pytest
from release import MOST, PROMTOOL, render, succeeds

JOB = "data/phaseline"
RULES = render("PrometheusRule", *MOST)["phaseline"]["spec"]
ALERTS = {rule["alert"]: rule for rule in RULES["groups"][0]["rules"]}
TRIGGERS = {
    trigger["name"]: trigger["metadata"]["query"]
    for trigger in render("ScaledObject", *MOST)["phaseline-worker-default"]["spec"]["triggers"]
}
[DASHBOARD] = render("ConfigMap", *MOST)["phaseline-dashboard"]["data"].values()
PANELS = [target["expr"] for panel in json.loads(DASHBOARD)["panels"] for target in panel["targets"]]
QUERIES = [*(rule["expr"] for rule in ALERTS.values()), *TRIGGERS.values(), *PANELS]

WORKER = 'pod="w", pool="default"'
# For each alert: series that are well for 10 minutes and then go wrong, and the labels that it takes from them.
TROUBLE: dict[str, tuple[dict[str, str], dict[str, str]]] = {
    "NoCoordinator": ({'ready{container="coordinator"}': "1x10 0x10", 'ready{container="worker"}': "1x20"}, {}),
    "StateDatabaseAway": ({'backlog_known{pod="a"}': "1x10 0x10", 'backlog_known{pod="b"}': "0x20"}, {}),
    "StepInDoubt": ({"steps_in_doubt_total{}": "3x5 0x5 1x10"}, {}),
    "PodDown": ({'up{pod="w"}': "1x10 0x10"}, {"pod": "w"}),
    "WorkerCutOff": (
        {'ready{pod="w"}': "0x20", f"worker_busy_slots{{{WORKER}}}": "1x10 0x10"},
        {"pod": "w", "pool": "default"},
    ),
    "WorkWaits": ({'backlog_age_seconds{pool="default"}': "200x10 400x10"}, {"pool": "default"}),
    "AttemptsLost": ({"attempts_lost_total{}": "0x10 1x10"}, {}),
    "JobsFail": (
        {'jobs_ended_total{state="failed"}': "0x10 1x10", 'jobs_ended_total{state="succeeded"}': "0+1x20"},
        {},
    ),
    "TicksRefused": ({"schedule_ticks_refused_total{}": "0x10 1x10"}, {}),
}


def promtool_test(folder: Path, interval: str, series: dict[str, str], **checks: Any) -> None:
    inputs = [
        {"series": re.sub(r"^(?!up\{)", "phaseline_", name).replace("{", f'{{job="{JOB}", '), "values": values}
        for name, values in series.items()
    ]
    tests = [{"interval": interval, "input_series": inputs, **checks}]
    (folder / "rules.yaml").write_text(json.dumps(RULES))
    (folder / "tests.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    succeeds(PROMTOOL, "test", "rules", str(folder / "tests.yaml"))


def test_the_rules_and_every_query_parse(tmp_path: Path) -> None:
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [*RULES["groups"], {"name": "all", "rules": rules}]}))
    succeeds(PROMTOOL, "check", "rules", str(tmp_path / "rules.yaml"))


def test_every_series_exists_in_the_binary() -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    scrape = direct.open(f"http://127.0.0.1:{os.environ['PHASELINE_TEST_METRICS_PORT']}/metrics").read().decode()
    selectors = re.findall(r"(phaseline_\w+)(?:\{(.*?)\})?", " ".join(QUERIES))
    assert len(selectors) >= len(QUERIES)
    for name, labels in selectors:
        assert f'job="{JOB}"' in labels, f"{name} would mix releases"
        own = [label for label in labels.split(", ") if not label.startswith(("job=", "container="))]
        lines = re.findall(rf"^{name}[ {{].*", scrape, re.MULTILINE)
        assert any(all(label in line for label in own) for line in lines), f"no {name}{{{labels}}}"


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_fires_only_in_trouble(name: str, tmp_path: Path) -> None:
    (series, labels), rule = TROUBLE[name.removeprefix("Phaseline")], ALERTS[name]
    summary = re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda found: labels[found[1]], rule["annotations"]["summary"])
    fired = {"exp_labels": rule["labels"] | labels, "exp_annotations": {"summary": summary}}
    checks = [
        {"alertname": name, "eval_time": at, "exp_alerts": alerts} for at, alerts in [("10m", []), ("20m", [fired])]
    ]
    promtool_test(tmp_path, "1m", series, alert_rule_test=checks)


TWO_COORDINATORS = {
    f'{name}{{pod="{pod}", pool="default"}}': f"{value}x8"
    for pod in "ab"
    for name, value in [("backlog_steps", 30), ("pool_busy_slots", 8)]
}


@pytest.mark.parametrize(
    ("trigger", "series", "expected"),
    [
        ("demand", TWO_COORDINATORS | {"backlog_known{}": "1x8"}, [38]),
        ("demand", {"backlog_known{}": "1x8", 'backlog_steps{pool="other"}': "5x8"}, [0]),
        ("demand", {"backlog_known{}": "0x8"}, []),
        ("long-step", {f"worker_busy_slots{{{WORKER}}}": "3x8", 'worker_busy_slots{pool="default"}': "0x8"}, [1]),
        ("long-step", {f"worker_busy_slots{{{WORKER}}}": "1x5 2 0 1"}, [0]),
        ("long-step", {'worker_busy_slots{pool="other"}': "1x8"}, [0]),
    ],
)
def test_what_the_autoscaler_reads(trigger: str, series: dict[str, str], expected: list[int], tmp_path: Path) -> None:
    samples = [{"labels": "{}", "value": value} for value in expected]
    check = {"expr": TRIGGERS[trigger], "eval_time": "2m", "exp_samples": samples}
    promtool_test(tmp_path, "15s", series, promql_expr_test=[check])
