"""What the manual shows stays where it is: commands, flags, and the names that programs use."""

import inspect
import pkgutil
from dataclasses import fields
from importlib import metadata
from pathlib import Path

import click
import pytest

import conformance
from conformance.cli import main
from conformance.runtimes import base, registry

UNPACKING = "cell hidden_size input_size layers bidirectional modules reset_after activations raw_dtype"
PARAMETERS = {  # positional, then keyword only
    "run": (
        "",
        "providers runtimes exports pattern strict models golden known_deviations shipped_deviations provider_options "
        "optimization shard jobs timeout progress where kernel convention",
    ),
    "diagnose": ("model inputs outputs", f"fix against convention runtime provider sizes seed batch_first {UNPACKING}"),
    "convert": ("weights out", f"source target {UNPACKING}"),
    "assert_conforms": ("torch_module example_inputs onnx_model", ""),
}
FIELDS = {  # in order, then other attributes
    "conformance:Report": (
        "results environment features asked stale flags strict partial seconds changes checks",
        "conforms counts is_failure objections to_json",
    ),
    "conformance:Result": ("diagnosis fixed repair elsewhere", "causes conforms to_json verdict"),
    "conformance:Conversion": ("arrays path layers error unused notes", ""),
    "conformance.runtimes.base:Target": ("runtime provider tf32 cudnn device options optimization", ""),
}
PATHS = {
    "conformance": "ConformanceError",
    "conformance.runtimes.base": "Runtime Session Target Capabilities refusals "
    "DeviceFaultError RuntimeFailedError RefusedError UnavailableError",
    "conformance.diagnosis.convert": "convert",
}
TARGETS = "--provider --runtime --provider-option --optimization --known --shipped-known --no-shipped-known --timeout"
WEIGHTS = (
    "--cell --hidden-size --input-size --layers --bidirectional --no-bidirectional --module --reset --activations "
    "--raw-dtype"
)
FLAGS = {
    "run": f"{TARGETS} --export -k --strict --models --golden --shard -j --jobs --json --junit --markdown --html "
    "--baseline --reproducers --outputs --where --kernel --convention -v --verbose",
    "list": "-k --where --models --long --json",
    "regenerate-golden": "--check -k --models --golden --prune -j --jobs",
    "selftest": "-k --models --golden -j --jobs -v --verbose",
    "diagnose": "--inputs --outputs --against --convention --fix --json --html --runtime --provider --size --seed "
    f"--batch-first --time-first {WEIGHTS}",
    "convert": f"--from --to {WEIGHTS}",
    "conventions": "",
    "export": "-k --where --board --catalogue --export --convention --models --golden",
    "fuzz": f"{TARGETS} --export --seconds --seed --save",
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_functions_keep_their_parameters_and_need_no_new_one(name):
    positional, keywords = (names.split() for names in PARAMETERS[name])
    parameters = inspect.signature(getattr(conformance, name)).parameters
    assert name in conformance.__all__
    assert list(parameters)[: len(positional)] == positional
    assert set(keywords) <= set(parameters)
    needed = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
    assert needed <= {"model", "weights", "source", "target", "torch_module", "example_inputs"}


@pytest.mark.parametrize("path", FIELDS)
def test_classes_keep_their_fields(path):
    kind, (ordered, others) = pkgutil.resolve_name(path), (names.split() for names in FIELDS[path])
    assert [field.name for field in fields(kind)][: len(ordered)] == ordered
    assert [name for name in others if not hasattr(kind, name)] == []


@pytest.mark.parametrize("module", PATHS)
def test_names_stay_where_they_were(module):
    for name in PATHS[module].split():
        pkgutil.resolve_name(f"{module}:{name}")


@pytest.mark.parametrize("name", FLAGS)
def test_commands_keep_their_flags(name):
    options = [option for option in main.get_command(None, name).params if isinstance(option, click.Option)]
    assert set(FLAGS[name].split()) <= {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def test_an_adapter_needs_no_further_method():
    assert base.Runtime.__abstractmethods__ == {"describe", "load"}
    assert base.Session.__abstractmethods__ == {"run"}


def test_a_runtime_is_found_through_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "mine-1.0.dist-info").mkdir()
    (tmp_path / "mine-1.0.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    entry = "[conformance.runtimes]\nmine = tests.faulty_backends:Sound\n"
    (tmp_path / "mine-1.0.dist-info" / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)
    assert isinstance(registry.open_runtime(base.Target("mine")), base.Runtime)


def test_the_script_and_the_templates_stay_where_they_were():
    (script,) = metadata.entry_points(group="console_scripts", name="conformance")
    assert script.value == "conformance.cli:main"
    assert Path(conformance.__file__).with_name("reports").joinpath("templates/runtimes/tract.py.jinja").is_file()
