"""The recogniser: finds RNN, GRU and LSTM cells that are made of primitive operators, and lifts them to nodes.

It goes by what a graph computes, and not by patterns of nodes, since exporters and optimisers spell one cell in
countless ways. It would rather miss a cell than lift a wrong one. `lifting.lift` is the way in, and does this:

1. Screen (`screening`). A model with no activation of a product of two varying values has no cell, and is left alone.
2. Trace (`tracing`). Free axes get small made-up sizes. Every element of every tensor that is fed, stored or computed
   gets a number, and operators that only move elements are run on those numbers. So an element stays the same element
   however it is split, joined or transposed. Whatever depends on no input's values is computed. A Loop or Scan whose
   trips come from shapes is followed round, as if unrolled. Any other is *sealed*: its body is traced once, and stands
   for every iteration.
3. Find the steps (`reading.steps`). A chain of elementwise operators is an activation if its values fit a known one.
   A value that mixes activations is multiplied out, and is the end of a step if that polynomial is a GRU's or an
   LSTM's. This gives each gate its role. Each gate's argument is then taken apart into stored matrices times
   operands, and biases. Any other activation of a product may be an RNN's step.
4. Link them into passes (`reading.passes`). A step follows another if it has the same weights and takes that one's new
   state, directly or through a mask. This says which operand is h. For a step that stands alone, the model's inputs
   and outputs say it. The weights are accepted only if the reference, run with them on random values, gives what the
   step's own operators give.
5. Rewrite (`rewriting`). Each pass becomes a node, and a forward and a backward pass over one sequence become one.
   X, the first states and the lengths are fetched from tensors that the graph has, and whatever used a step's result
   now takes it from the node. If the old operators are still needed after that, the pass has failed.
6. Check other sizes (`tracing.other_sizes`). A loop over the last 32 steps looks like a loop over all of them at a
   length of 3. So 2 to 5 are repeated with longer axes, and have to give the very same model.
7. On a failure in 5 or 6, ask for less and try again: seal the loop and lift the step inside it, or lift unrolled
   steps one by one. Each round seals a loop or splits a pass, so this ends. If that fails too, nothing is lifted.

A recurrence that is not lifted, such as a cell with a layer norm inside, is reported as an `OtherCell`. A lifted node
carries a `CellOrigin`, so that a repair can write it back in the form that it had.
"""
