"""Validates the InferenceService against the schema in KServe's own Python package.

That package has a class for each type of KServe's API, generated from its OpenAPI schema. The classes for Kubernetes'
own types come from the official client.
"""

import ast
import copy
import re

import kubernetes.client
import pytest
from support import build, linear, rows

from tritonbuild.host.wheels import unpacked_wheel
from tritonbuild.kubernetes import manifests

KSERVE = "kserve==0.21.0"
SCALARS = {"str": str, "int": int, "bool": bool}


@pytest.fixture(scope="module")
def kserve_types():
    """The source of each of KServe's classes. They are only parsed, because importing them needs the whole SDK."""
    folder = unpacked_wheel(KSERVE, "3.11", "x86_64") / "kserve/models"
    modules = [ast.parse(file.read_text()) for file in folder.glob("v1beta1_*.py")]
    return {node.name: node for module in modules for node in module.body if isinstance(node, ast.ClassDef)}


def schema_of(kind, kserve_types):
    """Return the type of each field by its name in JSON, and the names of the required fields."""
    if kind in kserve_types:
        node = kserve_types[kind]
        tables = {
            own.targets[0].id: ast.literal_eval(own.value) for own in node.body if isinstance(own, ast.Assign)
        }
        types, names = tables["openapi_types"], tables["attribute_map"]
        required = re.findall(r"Invalid value for `(\w+)`, must not be `None`", ast.unparse(node))
    else:
        model = getattr(kubernetes.client, kind)
        types, names = model.openapi_types, model.attribute_map
        required = [name for name, field in getattr(model, "model_fields", {}).items() if field.is_required()]
    return {names[name]: own for name, own in types.items()}, {names[name] for name in required}


def violations(value, kind, kserve_types, path=""):
    if items := re.fullmatch(r"(?i)list\[(.*)\]", kind):
        if not isinstance(value, list):
            return [f"{path} is not a list"]
        children = [(f"{path}[{n}]", item, items[1]) for n, item in enumerate(value)]
    elif kind in SCALARS or kind == "object":  # The type "object" is a number or a text, as in a port.
        return (
            []
            if isinstance(value, SCALARS.get(kind, (int, str)))
            else [f"{path} has a type other than {kind}"]
        )
    elif not isinstance(value, dict):
        return [f"{path} is not an object"]
    elif items := re.fullmatch(r"(?i)dict[(\[]str, (.*)[)\]]", kind):
        children = [(f"{path}.{key}", item, items[1]) for key, item in value.items()]
    else:
        types, required = schema_of(kind, kserve_types)
        if wrong := (value.keys() - types.keys()) | (required - value.keys()):
            return [f"{path}.{key} is {'unknown' if key in value else 'missing'}" for key in wrong]
        children = [(f"{path}.{key}", item, types[key]) for key, item in value.items()]
    return [found for place, item, own in children for found in violations(item, own, kserve_types, place)]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """An InferenceService with every optional part."""
    folder = tmp_path_factory.mktemp("kserve")
    build(linear(folder / "linear.onnx"), folder / "models", examples=[rows(2)])
    repo = build(lambda x: x * 2, folder / "models", name="signed", examples=[rows(2)])
    options = {
        **{"namespace": "search", "replicas": 2, "max_replicas": 4, "gpus": 1, "memory": "2Gi"},
        **{"environment": {"A": "b"}, "args": ["--log-verbose=1"], "node_selector": {"pool": "gpu"}},
        **{"api_key_secret": "key", "pull_secrets": ["registry"], "env_secrets": ["hub"]},
    }
    (found,) = manifests(repo, "ranker:1", kserve=True, **options)
    return found


def test_the_inference_service_matches_kserves_schema(service, kserve_types):
    assert (service["apiVersion"], service["kind"]) == ("serving.kserve.io/v1beta1", "InferenceService")
    assert violations(service, "V1beta1InferenceService", kserve_types) == []
    predictor = service["spec"]["predictor"]
    assert (predictor["minReplicas"], predictor["maxReplicas"]) == (2, 4)
    assert [own["name"] for own in predictor["containers"]] == ["kserve-container"]


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda spec: spec.pop("predictor"), "predictor is missing"),
        (lambda spec: spec["predictor"].update(replicas=2), "predictor.replicas is unknown"),
        (
            lambda spec: spec["predictor"].update(minReplicas="2"),
            "predictor.minReplicas has a type other than int",
        ),
        (
            lambda spec: spec["predictor"]["volumes"][0].update(memory=1),
            "predictor.volumes[0].memory is unknown",
        ),
    ],
)
def test_the_check_finds_a_bad_manifest(service, kserve_types, damage, expected):
    damaged = copy.deepcopy(service)
    damage(damaged["spec"])
    assert violations(damaged, "V1beta1InferenceService", kserve_types) == [f".spec.{expected}"]
