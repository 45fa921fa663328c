"""The chart against a real API server, which has no controllers and no nodes."""

import base64
import json
import os
import re
import shlex
import uuid
from pathlib import Path
from typing import Any

import pytest
from release import CHART, HELM, KUBECTL, LEAST, MOST, ROOT, refusal, render, succeeds

PLAIN = [*LEAST, "--set", "tls.secretName=,tls.allowPlaintext=true,ipv6=true,networkPolicy.clients=null"]


def create(namespace: str, *objects: Any) -> None:
    succeeds(*KUBECTL, "create", "-n", namespace, "-f", "-", stdin="\n".join(map(json.dumps, objects)))


def stand_in(group: str, version: str, kind: str) -> Any:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


@pytest.fixture(scope="module", autouse=True)
def operators() -> None:
    if folder := os.environ.get("PHASELINE_TEST_CRDS"):
        succeeds(*KUBECTL, "create", "-f", folder)
    else:
        monitoring = [stand_in("monitoring.coreos.com", "v1", kind) for kind in ["PodMonitor", "PrometheusRule"]]
        create("default", stand_in("keda.sh", "v1alpha1", "ScaledObject"), *monitoring)
    succeeds(*KUBECTL, "wait", "--for=condition=Established", "crd", "--all")


@pytest.fixture
def namespace() -> str:
    name = f"test-{uuid.uuid4().hex[:8]}"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
    create(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    return name


def pods(namespace: str) -> list[Any]:
    """One from each Deployment, as its controller would make it."""
    deployments = json.loads(succeeds(*KUBECTL, "get", "deployments", "-n", namespace, "-o", "json"))["items"]
    templates = [deployment["spec"]["template"] for deployment in deployments]
    for template in templates:
        template["metadata"]["generateName"] = "pod-"
        template["metadata"]["labels"]["pod-template-hash"] = "1"
    return [{"apiVersion": "v1", "kind": "Pod", **template} for template in templates]


@pytest.mark.parametrize("values", [LEAST, MOST, PLAIN])
def test_lint(values: list[str]) -> None:
    succeeds(*HELM, "lint", "--strict", CHART, *values)


def test_install_and_upgrades_give_restricted_pods_with_no_warning(namespace: str) -> None:
    for values, deployments in [(LEAST, 2), (MOST, 4), (PLAIN, 2)]:
        notes = succeeds(*HELM, "upgrade", "--install", "phaseline", CHART, "-n", namespace, *values)
        assert "The Secret phaseline does not exist yet" in notes
        made = pods(namespace)
        assert len(made) == deployments
        create(namespace, *made)
    for pod in json.loads(succeeds(*KUBECTL, "get", "pods", "-n", namespace, "-o", "json"))["items"]:
        assert pod["spec"]["enableServiceLinks"] is False
        assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert "serviceAccountToken" not in json.dumps(pod["spec"].get("volumes"))

    del made[0]["spec"]["securityContext"]
    assert "restricted" in refusal(*KUBECTL, "create", "-n", namespace, "-f", "-", stdin=json.dumps(made[0]))


def test_the_manual_installs_and_renews_its_certificate(tmp_path: Path) -> None:
    manual = (ROOT / "docs/kubernetes.md").read_text()
    install, _first_job, values = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    setting = f"""cd "$1"; exec 2>&1; helm() {{ {shlex.join(HELM)} "$@"; }}; kubectl() {{ command {shlex.join(KUBECTL)} "$@"; }}
        DATABASE_URL=a AMQP_URL=b DATA_URL=c IMAGE=registry.example.com/phaseline"""
    assert "does not exist" not in succeeds("bash", "-ec", f"{setting}\n{install}", "manual", str(tmp_path))
    succeeds(*HELM, "upgrade", "phaseline", CHART, "-n", "phaseline", "--reuse-values", "-f", "-", stdin=values)
    [tag] = re.findall(r'docker push "\$IMAGE:(.*?)"', manual)
    images = [pod["spec"]["containers"][0]["image"] for pod in pods("phaseline")]
    assert images == [f"registry.example.com/phaseline:{tag}"] * 3

    def certificates_after(*commands: str) -> list[str]:
        succeeds("bash", "-ec", "\n".join([setting, *commands]), "manual", str(tmp_path))
        held = json.loads(succeeds(*KUBECTL, "get", "secret", "phaseline-tls", "-n", "phaseline", "-o", "json"))["data"]
        return [base64.b64decode(held[key]).decode() for key in ["tls.crt", "ca.crt"]]

    keep, join, trust, show = re.findall(r"`((?:cp|cat|kubectl) [^`]*ca\.crt[^`]*)`", manual.split("## Renewing")[1])
    [make] = re.findall(r"openssl req.*?-out tls.crt", install, re.DOTALL)
    old = (tmp_path / "tls.crt").read_text()
    trusting = certificates_after(keep, make, join, trust)
    new = (tmp_path / "tls.crt").read_text()
    assert old != new
    assert trusting == [old, old + new]
    assert certificates_after(show) == [new, old + new]
    for made in ["tls.key", "tls.crt", "ca.crt"]:
        succeeds("git", "-C", str(ROOT), "check-ignore", made)


def test_workers_can_be_held_back_in_an_upgrade_and_stopped_for_a_restore(namespace: str) -> None:
    release = ["phaseline", CHART, "-n", namespace, *MOST]
    upgrade = [*HELM, "upgrade", *release]
    selector = "app.kubernetes.io/instance=phaseline,app.kubernetes.io/component=worker"
    workers = ["deployment", "-n", namespace, "-l", selector]

    def of_workers(field: str) -> list[Any]:
        found = json.loads(succeeds(*KUBECTL, "get", *workers, "-o", "json"))["items"]
        return [deployment["spec"].get(field) for deployment in found]

    succeeds(*HELM, "install", *release)
    succeeds(*KUBECTL, "rollout", "pause", *workers)
    succeeds(*upgrade, "--set", "image.tag=next")
    assert of_workers("paused") == [True] * 3
    succeeds(*KUBECTL, "rollout", "resume", *workers)

    # As an autoscaler would.
    succeeds(*KUBECTL, "scale", "deployment/phaseline-worker-default", "-n", namespace, "--replicas", "5")
    succeeds(*upgrade, "--set", "worker.replicas=0,worker.autoscaling.enabled=false")
    assert of_workers("replicas") == [0] * 3
    assert not succeeds(*KUBECTL, "get", "scaledobjects", "-n", namespace, "-o", "name")


def test_the_longest_names_fit(namespace: str) -> None:
    pools = f"pools.{'p' * 63}_.slots=1,pools.{'p' * 63}-.slots=1"
    succeeds(*HELM, "install", "r" * 53, CHART, "-n", namespace, *MOST, "--set", pools)
    create(namespace, *pods(namespace))


def test_a_secret_without_a_key_is_refused(namespace: str) -> None:
    secret = {"metadata": {"name": "phaseline-tls"}, "stringData": {"tls.crt": "x", "tls.key": "x"}}
    create(namespace, {"apiVersion": "v1", "kind": "Secret", **secret})
    message = refusal(*HELM, "install", "phaseline", CHART, "-n", namespace, *LEAST)
    assert "the Secret phaseline-tls has no key ca.crt" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("image.repository=", "image.repository is required"),
        ("image.repository=example.com:5000/phaseline:1", "put that in image.tag"),
        ("secrets.name=", "secrets.name is required"),
        ("secrets.adminToken=hunter2", "adminToken"),
        ("tls.secretName=", "set tls.allowPlaintext=true"),
        ("tls.allowPlaintext=true", "choose one"),
        ("tls.secretname=x", "secretname"),
        ("cordinator.replicas=3", "cordinator"),
        ("pools.night.slot=3", "slot"),
        ("pools.night.slots=0", "slots"),
        ("pools.a b.slots=1", "a pool's name"),
        ("worker.scratch.size=10GB", "size"),
        ("worker.autoscaling.enabled=true", "monitoring.prometheus.url"),
        ("worker.autoscaling.enabled=true,worker.autoscaling.minReplicas=11", "above maxReplicas"),
        ("worker.env[0].name=PHASELINE_SLOTS,worker.env[0].value=x", "the chart sets it"),
        ("worker.resources.requests.memory=6Gi", "above resources.limits.memory"),
        ("coordinator.resources.limits.cpu=0.2", "above resources.limits.cpu"),
        ("pools.a.resources.requests.memory=1Gi,pools.a.resources.limits.memory=1G", "phaseline-worker-a is above"),
        ("service.type=LoadBalancer", "{ipBlock: {cidr: "),
        ("service.type=NodePort,networkPolicy.clients=null", "{ipBlock: {cidr: "),
        ("monitoring.podMonitor.enabled=true", "networkPolicy.prometheus is required"),
        ("monitoring.alerts.enabled=true", "monitoring.podMonitor.enabled=true"),
        ("monitoring.alerts.without={JobsFail}", "PhaselineJobsFail"),
        ("networkPolicy.clients[0].podSelector.matchLabel.app=x", "matchLabel"),
    ],
)
def test_missing_and_misspelt_values_are_refused(change: str, message: str) -> None:
    refused = refusal(*HELM, "install", "phaseline", CHART, *LEAST, "--set", change)
    assert message in refused
    assert "hunter2" not in refused


def test_workers_get_only_their_own_secrets() -> None:
    worker = json.dumps(render("Deployment", *MOST)["phaseline-worker-default"])
    for private in ["postgres-app", "postgres-tls", "phaseline-tls", "secret-key", "admin-token"]:
        assert private not in worker
    volumes = render("Deployment", *LEAST)["phaseline-worker-default"]["spec"]["template"]["spec"]["volumes"]
    assert [volume["secret"]["items"] for volume in volumes[1:]] == [[{"key": "ca.crt", "path": "ca.crt"}]]


def test_a_pool_overrides_the_defaults_with_zero_and_false_too() -> None:
    deployments, scaled = render("Deployment", *MOST), render("ScaledObject", *MOST)
    assert deployments["phaseline-worker-parked"]["spec"]["replicas"] == 0
    assert sorted(found["spec"]["minReplicaCount"] for found in scaled.values()) == [0, 1]
    for found in scaled.values():
        assert "replicas" not in deployments[found["spec"]["scaleTargetRef"]["name"]]["spec"]
    assert "phaseline-worker-default" not in render("Deployment", *MOST, "--set", "pools.default=null")


def test_an_empty_list_of_peers_lets_nobody_in() -> None:
    policies = render("NetworkPolicy", *PLAIN)
    assert not policies["phaseline-worker"]["spec"]["ingress"]
    [rule] = policies["phaseline-coordinator"]["spec"]["ingress"]
    assert rule["from"] == [{"podSelector": policies["phaseline-worker"]["spec"]["podSelector"]}]
