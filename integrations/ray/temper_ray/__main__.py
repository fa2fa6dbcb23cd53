"""The job's driver. It exits as `temper train` would."""

import asyncio
import fcntl
import secrets
import shutil
import signal
import sys
from pathlib import Path
from typing import IO

import ray

from .job import BAD_INPUT, Failure, Job
from .team import Member, Team, UrlsFile, log


def lock_and_stage(job: Job) -> IO[str]:
    """Fills the job's folder, which no other job can use while the result is open."""
    try:
        job.folder.mkdir(parents=True, exist_ok=True)
        lock = (job.folder / "lock").open("w")
    except OSError as error:
        raise Failure(f"the cluster cannot write beside --out: {error}", BAD_INPUT) from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise Failure(f"another job is writing to {job.out}", BAD_INPUT) from error
    except OSError as error:
        log(f"{job.folder} cannot be locked against a second job: {error}")
    # The learner cannot refuse this: it always resumes, since it may have been restarted.
    if not job.resume and (job.out / "config.toml").exists():
        advice = "Choose another folder with --out"
        raise Failure(
            f"{job.out} already holds a run, which --resume continues. {advice}", BAD_INPUT
        )
    # Ray's own copy has another path in each job, and goes with the job. The run's config must last.
    shutil.rmtree(job.folder / "files", ignore_errors=True)
    if Path("files").is_dir():
        shutil.copytree("files", job.folder / "files")
    (job.folder / "files").mkdir(exist_ok=True)
    for config in Path().glob("*.toml"):
        shutil.copyfile(config, job.folder / config.name)
    return lock


async def run(job: Job) -> None:
    """Keeps every process running until the learners are done, or the job is stopped."""
    tokens = {role.name: secrets.token_hex(32) for role in job.servers}
    cwd = job.folder / "files"
    members = [Member(job.learners, rank, tokens, None) for rank in range(job.learners.count)]
    learners = Team(members, cwd, is_learners=True)
    urls_files = [UrlsFile(job.folder / f"{role.name}s.txt") for role in job.servers]
    servers = [
        Team([Member(role, index, tokens, urls_file)], cwd, is_learners=False)
        for role, urls_file in zip(job.servers, urls_files)
        for index in range(role.count)
    ]

    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)

    async def fail_when_stopped() -> None:
        await stopped.wait()
        raise Failure("the job was stopped")

    work = [
        learners.supervise(urls_files),
        fail_when_stopped(),
        *(team.supervise([]) for team in servers),
    ]
    tasks = [asyncio.create_task(each) for each in work]
    ended, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in rest:
        task.cancel()
    # The learner may still need its servers.
    await learners.stop()
    await asyncio.gather(*(team.stop() for team in servers))
    next(task for task in tasks if task in ended).result()


def main() -> int:
    try:
        job = Job.read(Path("job.json"))
        with lock_and_stage(job):
            ray.init(log_to_driver=False, logging_level="warning")
            asyncio.run(run(job))
            shutil.rmtree(job.folder / "adapters", ignore_errors=True)
    except Failure as failure:
        log(f"error: {failure}")
        return failure.status
    return 0


if __name__ == "__main__":
    sys.exit(main())
