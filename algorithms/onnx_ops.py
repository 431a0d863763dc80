"""`Ops` that record an ONNX graph, and the export of a policy through them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..envs.body import Array
from .ops import NORM_EPSILON
from .stored import StoredPolicy

OPSET, IR_VERSION = 17, 8


@dataclass(frozen=True)
class Value:
    """A tensor in the graph."""

    graph: "OnnxOps"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.graph.node("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.node("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.node("Mul", self, other)

    def __getitem__(self, index: tuple[slice, slice]) -> "Value":
        columns = index[1]
        stop = np.iinfo(np.int32).max if columns.stop is None else columns.stop
        bounds = ([columns.start or 0], [stop], [1])
        return self.graph.node("Slice", self, *map(self.graph.integers, bounds))


class OnnxOps:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> Value:
        names = [(x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        output = Value(self, name or f"{kind.lower()}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(kind, names, [output.name], **attributes))
        return output

    def constant(self, value: Any, dtype: Any = np.float32) -> Value:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return Value(self, name)

    def integers(self, values: Sequence[int]) -> Value:
        return self.constant(values, np.int64)

    def leading_to(self, outputs: Iterable[str]) -> list[onnx.NodeProto]:
        """The nodes that `outputs` need. Others may refer to a state that does not exist."""
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                kept.append(node)
        return kept[::-1]

    def linear(self, x: Value, weight: Array, bias: Array) -> Value:
        return self.node("Gemm", x, weight, bias)

    def convolve(self, x: Value, weight: Array, bias: Array) -> Value:
        return self.node("Conv", x, weight, bias, strides=[2, 2], pads=[1, 1, 1, 1])

    def activate(self, name: str, x: Value) -> Value:
        return x * self.node("Sigmoid", x) if name == "silu" else self.node(name.title(), x)

    def layer_norm(self, x: Value) -> Value:
        centred = x - self.node("ReduceMean", x, axes=[-1])
        variance = self.node("ReduceMean", centred * centred, axes=[-1])
        return self.node("Div", centred, self.node("Sqrt", variance + NORM_EPSILON))

    def clip(self, x: Value, low: Any, high: Any) -> Value:
        return self.node("Min", self.node("Max", x, low), high)

    def concat(self, parts: Sequence[Value]) -> Value:
        return self.node("Concat", *parts, axis=-1)

    def reshape(self, x: Value, shape: Sequence[int], name: str = "") -> Value:
        return self.node("Reshape", x, self.integers(shape), name=name)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return self.node("Transpose", x, perm=list(axes))

    def argmax(self, x: Value) -> Value:
        return self.node("Cast", self.node("ArgMax", x, axis=-1), to=onnx.TensorProto.FLOAT)


def to_onnx(policy: StoredPolicy, facts: dict[str, Any]) -> bytes:
    """The greedy policy as an ONNX model whose metadata holds `facts` and the layouts, as JSON."""
    (observations, actions), ops = policy.layouts, OnnxOps()
    obs = ops.reshape(Value(ops, "obs"), (-1, observations.size))
    action, state = policy.trace(ops, obs, Value(ops, "state"))
    ops.reshape(action, (-1, *actions.shape), "action")
    inputs, outputs = {"obs": observations.shape}, {"action": actions.shape}
    if policy.state_size:
        ops.node("Identity", state, name="next_state")
        inputs["state"] = outputs["next_state"] = (policy.state_size,)

    def declare(shapes: dict[str, tuple[int, ...]]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
            for name, shape in shapes.items()
        ]

    model = helper.make_model(
        helper.make_graph(
            ops.leading_to(outputs), "policy", declare(inputs), declare(outputs), ops.constants
        ),
        producer_name="rollyard",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    layouts = {
        "observation_parts": [asdict(part) for part in observations.parts],
        "action_parts": [asdict(part) for part in actions.parts],
    }
    helper.set_model_props(model, {k: json.dumps(v) for k, v in (facts | layouts).items()})
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())
