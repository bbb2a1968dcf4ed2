"""What the tests and the benchmarks share: models, faults to plant in them, one port and one scorer.

`port` computes the other side, and `scoring` says whether a diagnosis told the truth about it. `kernel` is a second
implementation on purpose: a whole ONNX backend, cut into steps that its bugs replace. Only the two modules called
`trial` import the package under test, and nothing here imports `tests` or `benchmarks`.
"""
