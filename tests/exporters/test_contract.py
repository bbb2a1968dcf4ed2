"""What every exporter in the registry has to do."""

from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import conformance
from conformance.errors import UnavailableError
from conformance.exporters.registry import EXPORTERS, SHIPPED_FILE, open_exporter
from conformance.runtimes.base import Target
from conformance.suite import export_cache
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import judge
from conformance.suite.plan import exports_of

PLAIN = LayerCase(cell="lstm", opset=18, dynamo=True)


@pytest.mark.parametrize("name", [name for name in EXPORTERS if name != SHIPPED_FILE])
def test_it_writes_a_valid_model_with_the_sources_interface_and_meaning(name):
    try:
        exporter = open_exporter(name)
    except UnavailableError as error:
        pytest.skip(str(error))
    assert exports_of(PLAIN, [name]) == [name]
    golden = measured_golden(PLAIN)
    source = PLAIN.models(golden)[""]
    model, signature = exporter.export(source), source.network().signature
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == list(signature.example)
    assert [value.name for value in model.graph.output] == list(signature.outputs)
    check = Check(PLAIN, golden, Target("onnxruntime"), name)
    assert judge(replace(check, exported={"": model.SerializeToString()})).status == "pass"


@pytest.mark.parametrize("pattern", export_cache.SOURCES)
def test_the_cache_watches_files_that_exist(pattern):
    """A pattern that matched nothing would leave stale exports in the cache."""
    assert list(Path(conformance.__file__).parent.glob(pattern))
