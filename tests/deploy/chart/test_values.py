"""What values make of the rendered objects."""

import json
from typing import Any

import pytest
from release import LEAST, MOST, render


def worker(values: Any, pool: str = "default") -> Any:
    options = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
    return render("Deployment", *LEAST, *options)[f"phaseline-worker-{pool}"]["spec"]["template"]["spec"]


def test_the_default_slots_fit_beside_the_engine() -> None:
    [container] = worker({})["containers"]
    [slots] = [int(variable["value"]) for variable in container["env"] if variable["name"] == "PHASELINE_SLOTS"]
    assert 64 + 250 * slots <= int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 1024 / 2


@pytest.mark.parametrize(
    ("own", "name", "expected"),
    [
        ({"requests": {"memory": "16Gi"}}, "memory", ["16Gi", "16Gi"]),
        ({"requests": {"memory": "900Mi"}}, "memory", ["900Mi", "5Gi"]),
        ({"requests": {"memory": 6000000000}}, "memory", [6000000000, 6000000000]),
        ({"limits": {"memory": "4G"}}, "memory", ["4G", "4G"]),
        ({"limits": {"memory": "16Gi"}}, "memory", ["4Gi", "16Gi"]),
        ({"limits": {"cpu": "500m"}}, "cpu", ["500m", "500m"]),
        ({"limits": {"cpu": 1.5}}, "cpu", ["1", 1.5]),
    ],
)
def test_a_pool_may_set_only_a_request_or_only_a_limit(own: Any, name: str, expected: list[Any]) -> None:
    [container] = worker({"worker.resources.requests.memory": "4Gi", "pools.a.resources": own}, "a")["containers"]
    assert [container["resources"][side][name] for side in ["requests", "limits"]] == expected


def test_a_pool_adds_to_the_variables_of_worker() -> None:
    a, b = {"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}
    own_a, c = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "C", "value": "3"}
    values = {"worker.env": [a, b], "pools.a.env": [c, own_a]}
    for pool, expected in [("a", [own_a, b, c]), ("default", [a, b])]:
        [container] = worker(values, pool)["containers"]
        assert [variable for variable in container["env"] if "PHASELINE" not in variable["name"]] == expected


@pytest.mark.parametrize("opening", ["clients[0].ipBlock.cidr=10.0.0.0/16", "enabled=false"])
def test_a_load_balancer_is_made_where_callers_get_through(opening: str) -> None:
    services = render("Service", *LEAST, "--set", f"service.type=LoadBalancer,networkPolicy.{opening}")
    assert services["phaseline"]["spec"]["type"] == "LoadBalancer"


def test_openshift_can_assign_the_ids_and_answer_for_names() -> None:
    restricted = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert worker({})["securityContext"] == {**restricted, "runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532}
    assert worker({"podSecurityContext": None})["securityContext"] == restricted
    rules = render("NetworkPolicy", *MOST)["phaseline-worker"]["spec"]["egress"]
    assert any({"port": 5353, "protocol": "UDP"} in rule.get("ports", []) for rule in rules)
