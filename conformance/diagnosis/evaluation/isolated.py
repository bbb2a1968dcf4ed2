"""onnxruntime as a second opinion. It runs in a worker, since some graphs make it abort."""

import atexit
import os
import threading
from functools import cache, partial

import onnx

from conformance.errors import RefusedError
from conformance.execution.observing import Observe, Refusal
from conformance.execution.pipeline import Pipeline
from conformance.execution.pool import Crash, Pool
from conformance.execution.script import single_call
from conformance.graphs.interpreting.node_evaluation import ComputeNode, Evaluator, from_a_library
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Target

TIMEOUT = 600.0  # seconds for one run of a user's model
_AS_WRITTEN = Pipeline(Target("onnxruntime", optimization="none"))
_ROUND_TRIP_MICROSECONDS = 2000
_IN_USE = threading.Lock()


@cache
def _pool_of(process: int) -> Pool:
    """Return this process's worker for onnxruntime.

    Started on first use and kept, as a start costs more than most runs. A forked process gets its own.
    """
    pool = Pool(1, TIMEOUT)
    atexit.register(pool.__exit__)
    return pool


def run_on_onnxruntime(model: onnx.ModelProto, inputs: Tensors) -> Tensors:
    """Run a model on the CPU, with no graph optimisation. Raises `RefusedError`, for a crash too."""
    job = Observe(_AS_WRITTEN, {"": model.SerializeToString()}, partial(single_call, inputs))
    with _IN_USE:
        pool = _pool_of(os.getpid())
        try:
            ((_, outcome),) = pool.run([job])
        except BaseException:  # the worker's answer would be taken for the next job's
            pool.__exit__()
            _pool_of.cache_clear()
            raise
    if isinstance(outcome, Refusal | Crash):
        raise RefusedError(outcome.message)
    return outcome.outputs


def _loaded(model: onnx.ModelProto) -> ComputeNode:
    def run(feed: Tensors) -> list[object]:
        outputs = run_on_onnxruntime(model, feed)
        return [outputs[value.name] for value in model.graph.output]

    return run


ONNXRUNTIME = Evaluator("onnxruntime", partial(from_a_library, _loaded), _ROUND_TRIP_MICROSECONDS)
