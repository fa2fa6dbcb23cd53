#!/usr/bin/env bash
# Provides the clients that talk to the endpoint in the tests: a Python environment with
# mini-swe-agent and OpenAI's package, under tmp/agents in Cargo's target folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/venv.sh
requirements=tests/peers/agents.txt
folder="$(tool_folder agents)"

is_whole "$folder" requirements.txt "$requirements" && exit
rm -rf "$folder"
python3 -m venv "$folder"
pip_install "$folder" -r "$requirements"
# The sandbox cannot write here, so what each episode imports is compiled now.
LITELLM_LOCAL_MODEL_COST_MAP=True MSWEA_SILENT_STARTUP=1 MSWEA_GLOBAL_CONFIG_DIR="$folder/config" \
  "$folder/bin/python" -I -c \
  'import minisweagent.run.mini, minisweagent.models.litellm_model, openai.resources.chat'
# What a container must see to run it. An image has a /usr of its own.
"$folder/bin/python" -I -c 'import json, sys
print(json.dumps([path for path in (sys.prefix, sys.base_prefix) if path != "/usr"]))' \
  >"$folder/readable.json"
cp "$requirements" "$folder/requirements.txt"
