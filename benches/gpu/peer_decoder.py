"""Qwen2 with LoRA and random weights, laid out as an inference engine would.

QKV and gate-up are joined, the element-wise work is compiled, and a decoding step reads nothing
from the host, so that it can be a CUDA graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from peer_device import DTYPE, quantize, weights
from torch import Tensor
from torch.nn import functional
from workload import Workload


class Linear:
    """Matrices of the same input, joined. Their LoRA terms take two products in all."""

    def __init__(
        self, device: torch.device, nf4: bool, rank: int, inputs: int, *outputs: int
    ) -> None:
        matrix = weights(device, sum(outputs), inputs)
        # Only QKV has one.
        bias = weights(device, sum(outputs)) if len(outputs) == 3 else None
        self.product = partial(functional.linear, weight=matrix, bias=bias)
        if nf4:
            from bitsandbytes import matmul_4bit  # type: ignore[import-not-found]

            codes, state = quantize(matrix)
            self.product = partial(matmul_4bit, B=codes, quant_state=state, bias=bias)
        self.lora_a = weights(device, rank * len(outputs), inputs)
        self.lora_b = torch.block_diag(*(weights(device, width, rank) for width in outputs))

    def __call__(self, rows: Tensor) -> Tensor:
        return self.product(rows).addmm_(rows @ self.lora_a.T, self.lora_b.T)


@dataclass
class Layer:
    qkv: Linear
    output: Linear
    gate_up: Linear
    down: Linear
    # [completions, positions, key heads and then value heads, head size]
    cache: Tensor


def add_norm(residual: Tensor, update: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    residual = residual + update
    return residual, functional.rms_norm(residual, scale.shape, scale, 1e-6)


def rope(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(DTYPE)


def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return functional.silu(gate) * up


class Decoder:
    """`fast` compiles the element-wise work and decodes with flash attention. It needs a GPU."""

    def __init__(self, work: Workload, device: torch.device, nf4: bool, fast: bool) -> None:
        self.work = work
        self.fast = fast
        self.capacity = work.prompt_tokens + work.completion_tokens
        linear = partial(Linear, device, nf4, work.rank)
        key_width = work.key_heads * work.head_size
        cache_shape = (work.completions, self.capacity, 2 * work.key_heads, work.head_size)
        self.layers = [
            Layer(
                qkv=linear(work.hidden, work.hidden, key_width, key_width),
                output=linear(work.hidden, work.hidden),
                gate_up=linear(work.hidden, work.intermediate, work.intermediate),
                down=linear(work.intermediate, work.hidden),
                cache=torch.zeros(cache_shape, dtype=DTYPE, device=device),
            )
            for _ in range(work.layers)
        ]
        self.embedding = weights(device, work.vocabulary, work.hidden)
        self.head = weights(device, work.vocabulary, work.hidden)
        self.scale = torch.ones(work.hidden, dtype=DTYPE, device=device)

        self.positions = torch.arange(self.capacity, device=device)
        rates = 1e6 ** -(torch.arange(0, work.head_size, 2, device=device) / work.head_size)
        # Value heads turn by no angle, so that one kernel takes all of QKV.
        turning = work.query_heads + work.key_heads
        turns = torch.arange(turning + work.key_heads, device=device) < turning
        self.angles = self.positions[:, None, None] * turns[:, None] * rates
        self.query_starts = torch.arange(work.completions + 1, dtype=torch.int32, device=device)
        self.key_starts = self.query_starts * self.capacity
        self.eager = (add_norm, rope, swiglu)
        self.compiled = tuple(
            torch.compile(each, dynamic=False) if fast else each for each in self.eager
        )

    def prefill(self, ids: Tensor, copies: int) -> Tensor:
        """[prompts, tokens] to their hidden states. Each fills `copies` rows of the cache."""
        prompts, length = ids.shape

        def attend(queries: Tensor, keys_values: Tensor, cache: Tensor) -> Tensor:
            cache[: prompts * copies, :length] = keys_values.repeat_interleave(copies, 0)
            keys, values = keys_values.transpose(1, 2).chunk(2, 1)
            return functional.scaled_dot_product_attention(
                queries.transpose(1, 2), keys, values, is_causal=True, enable_gqa=True
            ).transpose(1, 2)

        return self._forward(ids, self.positions[:length], attend, self.eager)

    def decode(self, ids: Tensor, position: Tensor) -> Tensor:
        """[completions] tokens, all at `position`, to their hidden states."""
        work = self.work
        lengths = (position + 1).int().repeat(work.completions)
        visible = (self.positions <= position).view(1, 1, 1, -1)

        def attend(queries: Tensor, keys_values: Tensor, cache: Tensor) -> Tensor:
            cache.index_copy_(1, position, keys_values)
            if self.fast:
                return self._flash(queries[:, 0], cache, lengths)
            keys, values = cache.transpose(1, 2).chunk(2, 1)
            # The heads that share keys stand as one head's queries.
            grouped = queries.reshape(work.completions, work.key_heads, -1, work.head_size)
            return functional.scaled_dot_product_attention(grouped, keys, values, visible)

        return self._forward(ids[:, None], position, attend, self.compiled)[:, 0]

    def _flash(self, queries: Tensor, cache: Tensor, lengths: Tensor) -> Tensor:
        """FlashAttention 2's decoding, which reads the keys' lengths on the GPU."""
        keys, values = cache.flatten(0, 1).chunk(2, 1)
        return torch.ops.aten._flash_attention_forward(
            queries,
            keys,
            values,
            cum_seq_q=self.query_starts,
            cum_seq_k=self.key_starts,
            max_q=1,
            max_k=self.capacity,
            dropout_p=0.0,
            is_causal=False,
            return_debug_mask=False,
            seqused_k=lengths,
        )[0]

    def _forward(
        self,
        ids: Tensor,
        positions: Tensor,
        attend: Callable[[Tensor, Tensor, Tensor], Tensor],
        element_wise: tuple[Callable[..., Tensor], ...],
    ) -> Tensor:
        norm, turn, activate = element_wise
        work = self.work
        angles = self.angles[positions]
        cos, sin = angles.cos(), angles.sin()
        residual = self.embedding[ids.flatten()]
        update = torch.zeros_like(residual)
        for layer in self.layers:
            residual, hidden = norm(residual, update, self.scale)
            heads = turn(layer.qkv(hidden).view(*ids.shape, -1, work.head_size), cos, sin)
            queries, keys_values = heads.split([work.query_heads, 2 * work.key_heads], 2)
            attended = attend(queries, keys_values, layer.cache).reshape(-1, work.hidden)
            residual, hidden = norm(residual, layer.output(attended), self.scale)
            update = layer.down(activate(layer.gate_up(hidden)))
        return norm(residual, update, self.scale)[1].view(*ids.shape, -1)
