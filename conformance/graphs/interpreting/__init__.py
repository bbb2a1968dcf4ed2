"""Running an ONNX graph in float64, as a program of recurrent calls.

`interpreter` cuts the graph at its recurrent nodes, and yields their calls to whoever drives it. The ordinary nodes in
between form `segments`, each of which runs again only when its inputs change. So a search that reruns a model with
other conventions computes its front end once. `node_evaluation` computes one node, mostly by the table in `operators`.
"""
