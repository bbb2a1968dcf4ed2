"""The `node` and `scan` exports, which are written directly and so need no framework."""

import onnx

from conformance.exporters.base import Exporter, ModelSource


class NodeExporter(Exporter):
    def export(self, source: ModelSource) -> onnx.ModelProto:
        return source.graph("node")


class ScanExporter(Exporter):
    def export(self, source: ModelSource) -> onnx.ModelProto:
        return source.graph("scan")
