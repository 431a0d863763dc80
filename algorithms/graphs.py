"""An update as a CUDA graph: one launch in place of hundreds, which cost more than the arithmetic.

A replay repeats the kernels and none of the Python. So an update that is replayed must read nothing
back from the GPU, and take all that changes from its arguments, from tensors or through `fed`.
"""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs.body import Array

REHEARSALS = 3
"""Plain calls with the same shapes before a recording. They also set up cuBLAS and cuDNN."""
MOST_GRAPHS = 8
"""Each keeps its memory, and batches with robots' steps come in ever new sizes."""

Feed = tuple[Callable[[], Array], Tensor]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    feeds: list[Feed]
    result: Any

    @torch.inference_mode()
    def replay(self, inputs: Sequence[Tensor]) -> Any:
        for own, new in zip(self.inputs, inputs, strict=True):
            own.copy_(new)
        for source, own in self.feeds:
            own.copy_(torch.from_numpy(source()), non_blocking=True)
        self.graph.replay()
        return self.result


class Graphs:
    """On a CPU, or unless `wanted`, this only calls what it is given."""

    def __init__(self, device: torch.device, wanted: bool) -> None:
        self._device, self._on = device, wanted and device.type == "cuda"
        self._stream = torch.cuda.Stream() if self._on else None
        self._calls: Counter[Hashable] = Counter()
        self._feeds: list[Feed] = []
        self._rehearsed: Iterator[Feed] | None = None
        self._feeds_of: dict[Hashable, list[Feed]] = {}
        self.recordings: dict[Hashable, _Recording] = {}

    def fed(self, source: Callable[[], Array]) -> Tensor:
        """What `source` gives, such as random numbers. Each replay calls it anew."""
        if self._rehearsed:
            return next(self._rehearsed)[1]
        value = torch.from_numpy(source()).to(self._device)
        if self._on:
            self._feeds.append((source, value))
        return value

    def number(self, source: Callable[[], float]) -> Tensor | float:
        """The same for a number, which only a replay needs as a tensor."""
        return self.fed(lambda: np.array(source(), np.float32)) if self._on else source()

    def run(self, update: Callable[..., Any], inputs: Sequence[Tensor], branch: bool = True) -> Any:
        """`update(*inputs)`, whose result lasts until the next call.

        `branch` tells apart calls in which the Python takes different paths.
        """
        if self._stream is None:
            return update(*inputs)
        key = (branch, *(x.shape for x in inputs))
        self._calls[key] += 1
        if self._calls[key] == REHEARSALS + 1 and len(self.recordings) < MOST_GRAPHS:
            self.recordings[key] = self._record(update, inputs, self._feeds_of[key])
        if recording := self.recordings.get(key):
            return recording.replay(inputs)
        self._feeds = self._feeds_of[key] = []
        # Autograd remembers streams, so even a plain call is made on the one that records.
        self._stream.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = update(*inputs)
        main.wait_stream(self._stream)
        self._feeds = []
        return result

    def _record(
        self, update: Callable[..., Any], inputs: Sequence[Tensor], feeds: list[Feed]
    ) -> _Recording:
        graph, own = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
        self._rehearsed = iter(feeds)
        # To free an old learner's graph would spoil the recording.
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                result = update(*own)
        finally:
            gc.enable()
            self._rehearsed = None
        return _Recording(graph, own, feeds, result)
