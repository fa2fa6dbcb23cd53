"""Asks an endpoint in several ways with OpenAI's own client, and prints what came back."""

import json

import openai

client = openai.OpenAI(max_retries=0)
asked = {
    "model": client.models.list().data[0].id,
    "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
    "max_tokens": 24,
    "seed": 3,
}
whole = client.chat.completions.create(**asked)
chunks = list(
    client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
)


def refusal(client, **changes):
    try:
        client.chat.completions.create(**asked | changes)
    except openai.APIStatusError as error:
        return [error.status_code, error.code]
    return None


long = [{"role": "user", "content": "x" * 600}]
print(
    json.dumps(
        {
            "whole": whole.model_dump(),
            "chunks": [chunk.model_dump() for chunk in chunks],
            "stranger": refusal(client.with_options(api_key="another")),
            "long": refusal(client, messages=long),
            "long_stream": refusal(client, messages=long, stream=True),
            "several": client.chat.completions.create(**asked, n=3, logprobs=True).model_dump(),
        }
    )
)
