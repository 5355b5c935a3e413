"""The published schema, and the promise that stored scripts keep loading."""

import json
from importlib import resources
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from ptc_emulator.demo import SCRIPT as DEMO
from ptc_emulator.scripts.loading import ScriptError, load_file, parse_scripts, script_files
from ptc_emulator.scripts.schema import script_schema
from tests.support.commands import EXAMPLES

PUBLISHED = json.loads((resources.files("ptc_emulator.scripts") / "script.schema.json").read_text())
VALIDATOR = jsonschema_rs.validator_for(PUBLISHED)
VERSION_1 = Path(__file__).with_name("data") / "version-1.yaml"

SHAPES = ["a", "slow", 7, 1.5, True, None, {}, {"text": 7, "cite": 7}, {"query": 7}, {"name": 7}]
SHAPES += [{"type": "slow"}, {"txt": "a"}]


def loads(data):
    try:
        parse_scripts(data)
    except ScriptError:
        return False
    return True


def test_the_published_schema_is_current():
    assert script_schema() == PUBLISHED, "run `make schema`"
    jsonschema_rs.meta.validate(PUBLISHED)


@pytest.mark.parametrize("field", PUBLISHED["$defs"]["Step"]["properties"])
def test_the_schema_and_the_loader_agree_on_every_shorthand(field):
    values = [*SHAPES, *([shape] for shape in SHAPES)]
    scripts = [{"steps": [{"bash": "true", field: value}]} for value in values]
    accepted = [script for script in scripts if loads(script)]
    assert accepted
    assert [script for script in scripts if VALIDATOR.is_valid(script)] == accepted


@pytest.mark.parametrize("script", [{}, {"steps": []}, {"steps": [{}]}, [{"step": []}]])
def test_the_schema_refuses_what_is_not_a_script(script):
    assert not VALIDATOR.is_valid(script)


@pytest.mark.parametrize(
    "file", [VERSION_1, DEMO, *script_files(EXAMPLES / "scripts")], ids=lambda file: file.name
)
def test_real_scripts_fit_the_schema_alone_and_in_a_list(file):
    script = yaml.safe_load(file.read_bytes())
    VALIDATOR.validate(script)
    VALIDATOR.validate([script, script])


def test_a_stored_script_of_version_1_still_means_the_same():
    (script,) = load_file(VERSION_1)
    assert script.as_json() == json.loads(VERSION_1.with_suffix(".json").read_text())
    assert load_file(VERSION_1.with_suffix(".json"))[0].as_json() == script.as_json()
    assert script.steps[1].actions == ("bash", "editor")
