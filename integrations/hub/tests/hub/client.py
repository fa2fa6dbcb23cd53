"""The real huggingface_hub, as `upload|download dataset|model ID FOLDER` against HF_ENDPOINT."""

import json
import os
import sys
from pathlib import Path

from huggingface_hub import HfApi, RepoCard

action, kind, repo, folder = sys.argv[1:]
api = HfApi(endpoint=os.environ["HF_ENDPOINT"])
assert api.endpoint.startswith("http://127.0.0.1:")
if action == "upload":
    api.create_repo(repo, repo_type=kind, private=True)
    api.upload_folder(repo_id=repo, repo_type=kind, folder_path=folder)
    print("{}")
else:
    api.snapshot_download(repo, repo_type=kind, local_dir=folder)
    card = RepoCard.load(Path(folder, "README.md"))
    private = api.repo_info(repo, repo_type=kind).private
    print(json.dumps({"card": card.data.to_dict(), "private": private}))
