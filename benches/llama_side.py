"""llama.cpp's side of the decoding benchmark. It prints the tokens a second, and draws none.

Usage: llama_side.py GGUF BATCH TOKENS THREADS
"""

import sys
import time

import llama_cpp as llama


def main(path: str, sequences: int, tokens: int, threads: int) -> None:
    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max, settings.kv_unified = 4096, sequences, True
    settings.n_threads = settings.n_threads_batch = threads
    context = llama.llama_init_from_model(model, settings)
    batch = llama.llama_batch_init(sequences, 0, 1)
    batch.n_tokens = sequences

    def decode(position: int) -> None:
        for row in range(sequences):
            batch.token[row], batch.pos[row], batch.logits[row] = 1000 + row, position, True
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, row
        if llama.llama_decode(context, batch) != 0:
            sys.exit("llama.cpp could not decode")
        llama.llama_synchronize(context)

    # The first pass also reads the weights from their file.
    decode(0)
    start = time.perf_counter()
    for position in range(1, tokens + 1):
        decode(position)
    print(sequences * tokens / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
