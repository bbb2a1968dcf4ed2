"""The exports that need no framework: `node` and `scan` are written directly, and `file` is a project's own."""

import onnx

from conformance.exporters.base import Exporter, ModelSource


class NodeExporter(Exporter):
    def export(self, source: ModelSource) -> onnx.ModelProto:
        return source.graph("node")


class ScanExporter(Exporter):
    def export(self, source: ModelSource) -> onnx.ModelProto:
        return source.graph("scan")


class ShippedFile(Exporter):
    def export(self, source: ModelSource) -> onnx.ModelProto:
        return source.shipped()
