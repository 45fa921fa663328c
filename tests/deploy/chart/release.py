"""Runs helm, kubectl and promtool on the chart, and only ever against the API server that `run` starts."""

import os
import subprocess
from pathlib import Path
from typing import Any

import yaml

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
CHART = str(ROOT / "deploy/helm/phaseline")
LEAST = ["-f", str(HERE / "least.yaml")]
MOST = [*LEAST, "-f", str(HERE / "most.yaml")]
HELM = [os.environ["PHASELINE_TEST_HELM"], "--kubeconfig", os.environ["PHASELINE_TEST_KUBECONFIG"]]
KUBECTL = ["kubectl", "--kubeconfig", os.environ["PHASELINE_TEST_KUBECONFIG"]]
PROMTOOL = os.environ["PHASELINE_TEST_PROMTOOL"]


def succeeds(*command: str, stdin: str = "") -> str:
    """Its output. A warning counts as a failure."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def refusal(*command: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode != 0, done.stdout
    return done.stderr


def render(kind: str, *options: str) -> dict[str, Any]:
    """The objects of a kind, by name."""
    objects = yaml.safe_load_all(succeeds(*HELM, "template", "phaseline", CHART, "-n", "data", *options))
    return {found["metadata"]["name"]: found for found in objects if found and found["kind"] == kind}
