"""An agent on OpenAI's own client. It takes three turns, of which it streams the second."""

import os

import openai

client = openai.OpenAI(max_retries=0)
messages = [{"role": "user", "content": os.environ["TEMPER_TASK"]}]
for stream in [False, True, False]:
    reply = client.chat.completions.create(model="policy", messages=messages, stream=stream)
    if stream:
        text = "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    else:
        text = reply.choices[0].message.content
    messages += [{"role": "assistant", "content": text}, {"role": "user", "content": "Go on."}]
