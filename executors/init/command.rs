//! One command, from its start to the end of its first process.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::fchown;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::processes;
use crate::sys::{self, Reaped};
use crate::users::User;
use crate::wire::{Kind, encode};

pub(crate) const CHUNK_BYTES: usize = 1 << 16;
/// The chunks in the largest pipe that a process can ask for.
const PIPE_CHUNKS: usize = 16;

/// The fields of a `Run`.
pub(crate) struct RunRequest<'a> {
    pub(crate) user: &'a str,
    time: Duration,
    max_bytes: usize,
    pub(crate) argv: &'a [String],
    env: &'a [String],
}

pub(crate) struct RunningCommand {
    pub(crate) id: u64,
    pub(crate) pid: i32,
    /// Stdout and stderr, until each is closed.
    pub(crate) pipes: [Option<PipeReader>; 2],
    room: [usize; 2],
    started: Instant,
    time: Duration,
    broken: Option<&'static str>,
    memory_kills: u64,
}

impl<'a> RunRequest<'a> {
    pub(crate) fn parse(fields: &'a [String]) -> Option<Self> {
        let [user, seconds, max_bytes, count, rest @ ..] = fields else { return None };
        let (argv, env) = rest.split_at_checked(count.parse().ok().filter(|&count| count > 0)?)?;
        let time = Duration::try_from_secs_f64(seconds.parse().ok()?).unwrap_or(Duration::MAX);
        Some(Self { user, time, max_bytes: max_bytes.parse().ok()?, argv, env })
    }

    pub(crate) fn command(&self, user: &User, folder: &Path) -> Command {
        let mut command = Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).current_dir(folder).env_clear().env("HOME", &user.home);
        command.envs(self.env.iter().filter_map(|pair| pair.split_once('=')));
        sys::start_as(&mut command, user.clone());
        command
    }
}

impl RunningCommand {
    pub(crate) fn start(
        id: u64,
        request: &RunRequest,
        user: &User,
        folder: &Path,
        input: File,
    ) -> io::Result<Self> {
        let ((stdout, their_stdout), (stderr, their_stderr)) = (pipe(user)?, pipe(user)?);
        let memory_kills = processes::memory_kills();
        let started = Instant::now();
        let mut command = request.command(user, folder);
        let pid = command.stdin(input).stdout(their_stdout).stderr(their_stderr).spawn()?.id();
        let (pipes, room) = ([Some(stdout), Some(stderr)], [request.max_bytes; 2]);
        let pid = pid as i32;
        let time = request.time;
        Ok(Self { id, pid, pipes, room, started, time, broken: None, memory_kills })
    }

    pub(crate) fn time_left(&self) -> Duration {
        match self.broken {
            Some(_) => Duration::MAX,
            None => self.time.saturating_sub(self.started.elapsed()),
        }
    }

    /// Kills its process group.
    pub(crate) fn stop(&mut self, reason: &'static str) {
        self.broken.get_or_insert(reason);
        sys::kill(-self.pid, sys::SIGKILL);
    }

    /// Passes on a chunk of each stream, and says whether there may be more.
    pub(crate) fn relay(&mut self, output: &mut File) -> io::Result<bool> {
        let (mut chunk, mut more) = ([0; CHUNK_BYTES], false);
        for (index, kind) in [Kind::Stdout, Kind::Stderr].into_iter().enumerate() {
            match self.pipes[index].as_mut().map(|pipe| pipe.read(&mut chunk)) {
                Some(Ok(0)) => self.pipes[index] = None,
                Some(Ok(count)) => {
                    let kept = count.min(self.room[index]);
                    self.room[index] -= kept;
                    if kept > 0 {
                        output.write_all(&encode(kind, self.id, &[], &chunk[..kept]))?;
                    }
                    if kept < count {
                        self.stop("output");
                    }
                    more = true;
                }
                _ => {}
            }
        }
        Ok(more)
    }

    /// Reports its end, without waiting for other processes that hold its pipes.
    pub(crate) fn finish(&mut self, reaped: &Reaped, output: &mut File) -> io::Result<()> {
        let seconds = self.started.elapsed().as_secs_f64();
        for _ in 0..=PIPE_CHUNKS {
            if !self.relay(output)? {
                break;
            }
        }
        let starved = reaped.status != 0 && processes::memory_kills() > self.memory_kills;
        let whose = || if processes::has_been_full() { "memory" } else { "machine" };
        let fields = [
            self.broken.or(starved.then(whose)).unwrap_or_default().into(),
            reaped.status.to_string(),
            seconds.to_string(),
            reaped.cpu_seconds.to_string(),
            reaped.peak_kib.to_string(),
        ];
        output.write_all(&encode(Kind::Done, self.id, &fields, &[]))
    }
}

fn pipe(user: &User) -> io::Result<(PipeReader, PipeWriter)> {
    let (read, write) = io::pipe()?;
    sys::unblock(&read)?;
    // Only its owner can open it again as `/dev/stdout`.
    fchown(&write, Some(user.uid), Some(user.gid))?;
    Ok((read, write))
}
