"""The JSON Schema, as an editor would use it."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "codegen/src/ops.schema.json").read_text())
SPECS = [ROOT / "ops.yaml", ROOT / "codegen/tests/spec/tour.yaml"]
SPECS += [
    spec for folder in ("examples", "src", "tests") for spec in (ROOT / folder).rglob("*.yaml")
]
ENTRY = {"op": "relu", "args": "(Tensor x)", "output": "Tensor", "kernel": {"func": "relu"}}


@pytest.mark.parametrize("spec", SPECS, ids=lambda it: str(it.relative_to(ROOT)))
def test_it_takes_every_spec_of_the_project(spec):
    jsonschema.validate(yaml.safe_load(spec.read_text()), SCHEMA)


@pytest.mark.parametrize("fault", [{"kernal": {}}, {"kernel": {"function": "relu"}}, {"args": 3}])
def test_it_finds_a_wrong_key_or_type(fault):
    entry = ENTRY | {"infer_meta": {"func": "unchanged"}}
    jsonschema.validate([entry], SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate([entry | fault], SCHEMA)
