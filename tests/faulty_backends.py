"""ONNX backends with a fault, made by editing the graph or the calls of the real onnxruntime."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Sound:
    def __init__(self, model):
        model = onnx.load_from_string(model.SerializeToString())
        for node in model.graph.node:
            self.edit(node, model.graph)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self.operators = {node.op_type for node in model.graph.node}
        self.last = None

    @classmethod
    def prepare(cls, model, device="CPU"):
        return cls(model)

    def edit(self, node, graph):
        pass

    def run(self, inputs):
        return self.session.run(None, {port.name: t for port, t in zip(self.session.get_inputs(), inputs, strict=True)})


class SwappedGates(Sound):
    def edit(self, node, graph):
        for tensor in graph.initializer if node.op_type == "GRU" else ():
            if tensor.name in node.input[1:4]:
                array = numpy_helper.to_array(tensor)
                order = [1, 0, 2, 4, 3, 5][: 6 if tensor.name == node.input[3] else 3]
                blocks = np.split(array, len(order), axis=1)
                tensor.CopyFrom(numpy_helper.from_array(np.concatenate([blocks[at] for at in order], 1), tensor.name))


class DroppedBias(Sound):
    def edit(self, node, graph):
        if node.op_type in ("RNN", "GRU", "LSTM") and len(node.input) > 3:
            node.input[3] = ""


class KeptState(Sound):
    def run(self, inputs):
        self.last = super().run([inputs[0], *self.last[1:]] if self.last and len(inputs) > 1 else inputs)
        return self.last


class ReshapedState(Sound):
    def run(self, inputs):
        x, state = inputs
        (result,) = super().run([x, state.reshape(2, len(x), -1).swapaxes(0, 1).copy()])
        return [result.swapaxes(0, 1).reshape(state.shape)]


class IgnoredMask(Sound):
    def edit(self, node, graph):
        if node.op_type == "Where":
            node.input[2] = node.input[1]


class WrongElu(Sound):
    def edit(self, node, graph):
        if node.op_type == "Elu":
            node.CopyFrom(helper.make_node("Relu", node.input, node.output))


class LateSlip(Sound):
    calls = 0

    def run(self, inputs):
        self.calls += 1
        return [output + np.float32(0.01 * (self.calls == 5)) for output in super().run(inputs)]


class NotANumber(Sound):
    def run(self, inputs):
        return [output * np.nan for output in super().run(inputs)]


class Widened(Sound):
    def run(self, inputs):
        return [output.astype(float) for output in super().run(inputs)]


class Omitting(Sound):
    """Loses the last output of a graph that has more than a recurrent node."""

    def run(self, inputs):
        outputs = super().run(inputs)
        return outputs[:-1] if len(self.operators) > 1 else outputs


class Killed(Sound):
    def run(self, inputs):
        if "GRU" in self.operators:
            self.misbehave()
        return super().run(inputs)

    def misbehave(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Talkative(Killed):
    def run(self, inputs):
        np.float32(0) / np.float32(0)  # NumPy warns of this
        print("last words" if "GRU" in self.operators else "an earlier warning", flush=True)
        return super().run(inputs)


class Hung(Killed):
    def misbehave(self):
        time.sleep(600)


class KilledByAnother(Killed):
    """Its GRU goes wrong only in a process that has run an RNN."""

    has_run_an_rnn = False

    def run(self, inputs):
        KilledByAnother.has_run_an_rnn |= "RNN" in self.operators
        return super().run(inputs) if self.has_run_an_rnn else Sound.run(self, inputs)


class HungByAnother(KilledByAnother, Hung):
    pass


class Flooding(Killed):
    def misbehave(self):
        for _ in range(200):
            print("x" * 100_000)
            print("x" * 100_000, file=sys.stderr)


class Interrupting(Killed):
    def misbehave(self):
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)


class Terminating(Killed):
    """Leaves a process behind that sends SIGTERM to the run again and again, until the run has gone."""

    def misbehave(self):
        again = f"while kill -TERM {os.getppid()} 2>/dev/null; do sleep 0.002; done"
        subprocess.Popen(
            ["timeout", "60", "sh", "-c", again],
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        time.sleep(600)


class Markup(Killed):
    def misbehave(self):
        raise RuntimeError("<script>document.title='run'</script> [bold]*x*[/bold] \x1b[31m ]]> é")


class Orphaning(Killed):
    """Starts a process of its own, notes both in the file $PIDS, and sends its parent the signal $SIGNAL."""

    def misbehave(self):
        helpers = [subprocess.Popen(["sleep", "600"]).pid] if os.environ["SIGNAL"] != "SIGKILL" else []
        Path(os.environ["PIDS"]).write_text(" ".join(map(str, [os.getpid(), *helpers])))
        os.kill(os.getppid(), getattr(signal, os.environ["SIGNAL"]))
        time.sleep(600)
