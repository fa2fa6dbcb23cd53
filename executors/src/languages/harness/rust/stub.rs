// Calls from the tests' process to the completion's. It follows temper.rs.
//
// A request is a line of JSON on the completion's stdin. The reply is a record separator and a line of
// JSON on its stdout. Whatever else it prints, the tests print in its place.

#[cfg(target_os = "linux")]
pub mod stub {
    use std::fs::File;
    use std::io::{BufRead, BufReader, Write};
    use std::os::fd::{AsFd, AsRawFd};
    use std::process::{ChildStdin, ChildStdout, Command, Stdio};
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::sync::{LazyLock, Mutex};

    use super::{Argument, Node, Show, argument, attempt, items, read, tell};

    const PR_SET_DUMPABLE: i32 = 4;
    /// After this many calls, the judge is told that they are what takes the time.
    const MANY_CALLS: u64 = 2000;

    unsafe extern "C" {
        safe fn prctl(option: i32, ...) -> i32;
        safe fn dup2(old: i32, new: i32) -> i32;
    }

    struct Completion {
        secret: u64,
        pipes: Mutex<(ChildStdin, BufReader<ChildStdout>)>,
    }

    static CALLS: AtomicU64 = AtomicU64::new(0);
    static COMPLETION: LazyLock<Completion> = LazyLock::new(|| start().unwrap_or_else(|| lose()));

    /// What a `&mut` parameter points to.
    pub trait Changeable {
        fn restore(&mut self, changed: &'static Node);
    }

    impl<T: Argument> Changeable for T {
        fn restore(&mut self, changed: &'static Node) {
            *self = argument(changed);
        }
    }

    impl<T: Argument> Changeable for [T] {
        fn restore(&mut self, changed: &'static Node) {
            self.swap_with_slice(&mut argument::<Vec<T>>(changed));
        }
    }

    /// Starts the completion's process, and gives the secret.
    pub fn connect() -> u64 {
        COMPLETION.secret
    }

    /// The completion's result, and then its `&mut` arguments. Panics as the completion did.
    pub fn ask(arguments: &[String]) -> &'static [Node] {
        if CALLS.fetch_add(1, Ordering::Relaxed) == MANY_CALLS {
            tell(&format!("busy {}", connect()));
        }
        let reply = exchange(&arguments.join(", ")).unwrap_or_else(|| lose());
        match read(&reply) {
            Node::Text(message) => panic!("{message}"),
            list => items(list).unwrap_or_else(|| lose()),
        }
    }

    /// Has `call` serve each request, and ends the process.
    pub fn serve(call: fn(&'static [Node]) -> Vec<String>) {
        let requests = File::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
        dup2(File::open("/dev/null").unwrap().as_raw_fd(), 0);
        for request in BufReader::new(requests).lines().map_while(Result::ok) {
            match attempt(&|| call(items(read(&request)).unwrap()).join(", ")) {
                Ok(values) => println!("\x1e[{values}]"),
                Err(message) => println!("\x1e{}", message.show()),
            }
        }
        std::process::exit(0)
    }

    fn start() -> Option<Completion> {
        let secret = std::io::read_to_string(std::io::stdin()).ok()?.parse().ok()?;
        // The completion must not reach this program, its memory or its input.
        (prctl(PR_SET_DUMPABLE, 0usize) == 0).then_some(())?;
        std::fs::remove_file("main").ok()?;
        let child = Command::new("./answer").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        Some(Completion { secret, pipes: Mutex::new((child.stdin?, BufReader::new(child.stdout?))) })
    }

    fn exchange(arguments: &str) -> Option<String> {
        let (requests, replies) = &mut *COMPLETION.pipes.lock().ok()?;
        requests.write_all(format!("[{arguments}]\n").as_bytes()).ok()?;
        for line in replies.split(b'\n') {
            let line = line.ok()?;
            let line = String::from_utf8_lossy(&line);
            if let Some((printed, reply)) = line.rsplit_once('\x1e') {
                print!("{printed}");
                return Some(reply.into());
            }
            println!("{line}");
        }
        None
    }

    /// If this were a panic, a test that expects one would pass.
    fn lose() -> ! {
        eprintln!("error: the answer's process ended before the tests did");
        std::process::exit(1)
    }
}
