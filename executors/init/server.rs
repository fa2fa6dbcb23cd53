//! The init's loop. It has one thread and forks only to start a command, so it can still kill and
//! reply when the container is at its limit of processes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::{self, Stdio};
use std::thread;
use std::time::Duration;

use crate::command::{CHUNK_BYTES, RunRequest, RunningCommand};
use crate::files::{self, Workdir};
use crate::users::{User, Users};
use crate::wire::{Header, INIT, Kind, encode};
use crate::{processes, services, sys};

/// Beyond this many, the oldest pipe that a background process holds is closed.
const MOST_LEFT_PIPES: usize = 256;

struct Server {
    output: File,
    /// As the image had them, so that a command cannot change who a later one runs as.
    users: Users,
    workdir: Workdir,
    commands: Vec<RunningCommand>,
    /// Pipes of commands that have ended. A background process would die of their closing.
    left_pipes: VecDeque<PipeReader>,
    /// The ancestor of the entry point's processes.
    keeper: Option<i32>,
}

pub(crate) fn serve() -> io::Result<()> {
    // Anywhere else, halting would signal processes that are not the container's.
    if process::id() != 1 {
        return Err(io::Error::other("this must be the first process of a container"));
    }
    sys::hide()?;
    sys::umask(0o022);
    let (mut input, output) = sys::channel();
    let mut endings = sys::endings()?;
    let mut server = Server {
        output,
        users: Users::read(),
        workdir: Workdir::default(),
        commands: Vec::new(),
        left_pipes: VecDeque::new(),
        keeper: None,
    };
    let listeners = services::listen()?;
    loop {
        let pipes = server.commands.iter().flat_map(|running| running.pipes.iter().flatten());
        let pipes = pipes.chain(&server.left_pipes).map(AsRawFd::as_raw_fd);
        let fds = [input.as_raw_fd(), endings.as_raw_fd()].into_iter().chain(pipes);
        let fds = fds.chain(listeners.iter().map(AsRawFd::as_raw_fd));
        let longest =
            server.commands.iter().map(RunningCommand::time_left).min().unwrap_or(Duration::MAX);
        if sys::wait(fds, longest)? {
            let header = match Header::read(&mut input) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                header => header?,
            };
            let mut body = (&input).take(header.body_bytes);
            let reply = server.handle(&header, &mut body);
            io::copy(&mut body, &mut io::sink())?;
            match reply {
                Ok(Some(fields)) => server.send(Kind::Done, header.id, &fields, &[])?,
                Ok(None) => {}
                Err(error) => server.send(Kind::Failed, header.id, &[error.to_string()], &[])?,
            }
        }
        for listener in &listeners {
            let _ = services::accept(listener);
        }
        let _ = endings.read(&mut [0; 1024]);
        server.reap()?;
        server.watch()?;
    }
}

impl Server {
    /// The fields of `Done`, unless that is to come later.
    fn handle(&mut self, header: &Header, body: &mut impl Read) -> io::Result<Option<Vec<String>>> {
        let invalid = || io::Error::from(ErrorKind::InvalidData);
        let id = header.id;
        let request = || RunRequest::parse(&header.fields).ok_or_else(invalid);
        match (header.kind, header.fields.as_slice()) {
            (Kind::Prepare, [user, path, folders @ ..]) => {
                self.workdir = Workdir::new(path.as_ref(), self.user(user)?)?;
                folders.iter().try_for_each(|folder| files::share(folder))?;
            }
            (Kind::Enter, _) => self.enter(request()?)?,
            (Kind::Run, _) => return self.run(id, &request()?, body),
            (Kind::Stop, _) => {
                self.commands
                    .iter_mut()
                    .filter(|running| running.id == id)
                    .for_each(|running| running.stop("stop"));
                return Ok(None);
            }
            (Kind::Put, [path, mode]) => {
                self.workdir.write(path, mode.parse().map_err(|_| invalid())?, body)?;
            }
            (Kind::Get, [path, limit]) => {
                return self.get(id, path, limit.parse().map_err(|_| invalid())?).map(Some);
            }
            (Kind::Halt, _) => self.halt()?,
            _ => return Err(invalid()),
        }
        Ok(Some(Vec::new()))
    }

    fn user(&self, name: &str) -> io::Result<User> {
        let found = self.users.find(name).or_else(|| Users::read().find(name));
        found.ok_or_else(|| io::Error::other(format!("the image has no user `{name}`")))
    }

    fn enter(&mut self, request: RunRequest) -> io::Result<()> {
        let argv = [&[INIT.into(), "keep".into()], request.argv].concat();
        let mut request = request;
        request.argv = &argv;
        let mut command = request.command(&self.workdir.owner, &self.workdir.path);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        self.keeper = Some(command.spawn()?.id() as i32);
        Ok(())
    }

    fn run(
        &mut self,
        id: u64,
        request: &RunRequest,
        body: &mut impl Read,
    ) -> io::Result<Option<Vec<String>>> {
        let user = self.user(request.user)?;
        let mut start = || {
            let mut input = sys::memory_file()?;
            io::copy(body, &mut input)?;
            input.rewind()?;
            self.workdir.restore()?;
            RunningCommand::start(id, request, &user, &self.workdir.path, input)
        };
        match start() {
            Ok(running) => {
                self.commands.push(running);
                Ok(None)
            }
            // An earlier command may be the cause, so this is an outcome, as in a shell.
            Err(error) => {
                let message = format!("cannot run `{}`: {error}\n", request.argv[0]);
                self.send(Kind::Stderr, id, &[], message.as_bytes())?;
                let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                Ok(Some(vec![String::new(), (code << 8).to_string()]))
            }
        }
    }

    fn get(&mut self, id: u64, path: &str, max_bytes: u64) -> io::Result<Vec<String>> {
        let Some(file) = self.workdir.read(path) else { return Ok(Vec::new()) };
        let (mut file, mut chunk) = (file.take(max_bytes), [0; CHUNK_BYTES]);
        while let Ok(count @ 1..) = file.read(&mut chunk) {
            self.send(Kind::Stdout, id, &[], &chunk[..count])?;
        }
        Ok(vec!["found".into()])
    }

    /// No fork escapes a signal to -1. And each stray tree has a child of ours at its root, which
    /// shows in `/proc` until we reap it, so a look that finds none has missed none.
    fn halt(&mut self) -> io::Result<()> {
        loop {
            sys::kill(-1, if self.keeper.is_some() { sys::SIGSTOP } else { sys::SIGKILL });
            let strays = processes::descendants(self.keeper)?;
            if strays.is_empty() {
                sys::kill(-1, sys::SIGCONT);
                return Ok(());
            }
            for pid in strays {
                sys::kill(pid, sys::SIGKILL);
            }
            thread::sleep(Duration::from_millis(1));
            self.reap()?;
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        // Orphans may end as fast as we reap them, and deadlines must still be looked at.
        for _ in 0..4096 {
            let Ok(Some(reaped)) = sys::reap() else { break };
            self.keeper.take_if(|keeper| *keeper == reaped.pid);
            if let Some(index) = self.commands.iter().position(|running| running.pid == reaped.pid)
            {
                let mut running = self.commands.swap_remove(index);
                running.finish(&reaped, &mut self.output)?;
                self.left_pipes.extend(running.pipes.into_iter().flatten());
                self.left_pipes.drain(..self.left_pipes.len().saturating_sub(MOST_LEFT_PIPES));
            }
        }
        Ok(())
    }

    fn watch(&mut self) -> io::Result<()> {
        for running in &mut self.commands {
            running.relay(&mut self.output)?;
            if running.time_left().is_zero() {
                running.stop("time");
            }
        }
        let mut chunk = [0; CHUNK_BYTES];
        self.left_pipes.retain_mut(|pipe| !matches!(pipe.read(&mut chunk), Ok(0)));
        Ok(())
    }

    fn send(&mut self, kind: Kind, id: u64, fields: &[String], body: &[u8]) -> io::Result<()> {
        self.output.write_all(&encode(kind, id, fields, body))
    }
}
