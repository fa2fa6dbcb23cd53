"""A peer sampler, which stands in for vLLM: a decoding step in a CUDA graph.

Each prompt is computed once. Tokens are drawn on the GPU, and the host waits only at the end.
"""

import argparse
import sys
from pathlib import Path

import torch
from peer_decoder import Decoder
from peer_device import emit, now, open_device, tokens
from torch import Tensor
from workload import Workload

# In nats. Rounding gives hundredths, and a decoder that is wrong gives about 1.
MOST_LOGPROB_GAP = 0.3


def draw(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens and their log-probs, by the exponential race that vLLM uses."""
    logprobs = logits.float().log_softmax(-1)
    ids = (logprobs.exp() / torch.empty_like(logprobs).exponential_()).argmax(-1, keepdim=True)
    return ids, logprobs.gather(1, ids)


class Sampler:
    def __init__(self, decoder: Decoder, device: torch.device) -> None:
        self.decoder = decoder
        shape = (decoder.work.completions, decoder.capacity)
        self.ids = torch.zeros(shape, dtype=torch.long, device=device)
        self.logprobs = torch.zeros(shape, device=device)
        # That of the newest token.
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.advance = self._advance
        # This compiles the kernels, which must precede the capture.
        self._advance()
        if device.type == "cuda":
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self._advance()
            self.advance = self.graph.replay

    def sample(self, prompts: Tensor, length: int) -> None:
        copies = self.decoder.work.group_size
        self.ids[:, : prompts.shape[1]] = prompts.repeat_interleave(copies, 0)
        self.position.fill_(prompts.shape[1] - 1)
        self._append(self.decoder.prefill(prompts, copies)[:, -1].repeat_interleave(copies, 0))
        for _ in range(length - 1):
            self.advance()

    def logprob_gap(self) -> float:
        """The mean difference from a pass over the whole of the last completion."""
        first = self.decoder.work.prompt_tokens
        hidden = self.decoder.prefill(self.ids[-1:], 1)[0, first - 1 : -1]
        logprobs = (hidden @ self.decoder.head.T).float().log_softmax(-1)
        expected = logprobs.gather(1, self.ids[-1, first:, None])[:, 0]
        return float((expected - self.logprobs[-1, first:]).abs().mean())

    def _advance(self) -> None:
        newest = self.ids.index_select(1, self.position)[:, 0]
        self._append(self.decoder.decode(newest, self.position))

    def _append(self, hidden: Tensor) -> None:
        ids, logprobs = draw(hidden @ self.decoder.head.T)
        self.position += 1
        self.ids.index_copy_(1, self.position, ids)
        self.logprobs.index_copy_(1, self.position, logprobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("weights", choices=("bf16", "nf4"))
    parser.add_argument("--plain", action="store_true", help="no compiled or flash kernels")
    flags = parser.parse_args()
    work = Workload.read(flags.model)
    device = open_device(work)
    torch.set_grad_enabled(False)
    fast = device.type == "cuda" and not flags.plain
    sampler = Sampler(Decoder(work, device, flags.weights == "nf4", fast), device)
    prompts = tokens(work.prompts, work.prompt_tokens).to(device)
    sampler.sample(prompts, 4)

    start = now(device)
    sampler.sample(prompts, work.completion_tokens)
    seconds = now(device) - start
    gap = sampler.logprob_gap()
    if not gap <= MOST_LOGPROB_GAP:
        sys.exit(f"its log-probs are {gap} from those of a whole pass")
    emit(sample_seconds=seconds, weights=flags.weights, compiled_and_flash=fast, logprob_gap=gap)


if __name__ == "__main__":
    main()
