//! What a program cannot reach.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Command;

use crate::{printed, rerun};

async fn assert_refused(statements: &[String]) {
    for statement in statements {
        let code = format!(
            "import fcntl, os, resource, socket\ntry:\n    {statement}\n\
             except (PermissionError, ProcessLookupError):\n    print('refused')"
        );
        assert_eq!(printed(&code).await, "refused", "{statement}");
    }
}

#[tokio::test]
async fn there_is_no_network() {
    let folder = tempfile::tempdir().unwrap();
    let (stream_path, datagram_path) = (folder.path().join("s"), folder.path().join("d"));
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _unix = (UnixListener::bind(&stream_path).unwrap(), UnixDatagram::bind(&datagram_path));
    let (tcp_port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
    assert_refused(&[
        format!("socket.socket().connect(('127.0.0.1', {tcp_port}))"),
        format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"),
        format!("socket.socket(socket.AF_UNIX).connect({stream_path:?})"),
        format!("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {datagram_path:?})"),
    ])
    .await;
    tcp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn an_installation_reaches_only_the_services_that_are_named() {
    let [named, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, other_port] = [&named, &other].map(|one| one.local_addr().unwrap().port());
    let mut spec = rlcore::SandboxSpec::default();
    (spec.host_network, spec.services) = (true, vec![format!("http://127.0.0.1:{port}/simple")]);
    let python = crate::PYTHON.installation().await.unwrap();
    spec.readable = python.readable;
    let workspace = crate::sandbox().open(&spec).await.unwrap();
    let code = format!(
        r"import os, socket
proxy = ('127.0.0.1', int(os.environ['https_proxy'].rpartition(':')[2]))
def ask(line):
    with socket.create_connection(proxy) as through:
        through.sendall(f'{{line}} HTTP/1.1\r\n\r\n'.encode())
        return through.recv(12)[9:].decode()
print(*[socket.socket().connect_ex(('127.0.0.1', port)) == 0 for port in ({port}, {other_port})])
print(ask('CONNECT 127.0.0.1:{port}'))
for host in '127.0.0.1', 'localhost', '0x7f000001', '[::ffff:127.0.0.1]', '0.0.0.0':
    print(ask(f'CONNECT {{host}}:{other_port}'), ask(f'GET http://{{host}}:{other_port}/'))
socket.socket(socket.AF_UNIX)"
    );
    let program = python.path[0].join("python3").display().to_string();
    let command = rlcore::Command::new([&program, "-c", &code], &Default::default());
    let ran = workspace.exec(&command).await.unwrap();
    let (printed, said) =
        (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    assert_eq!(printed, format!("True False\n200\n{}", "403 403\n".repeat(5)), "{said}");
    assert!(said.contains("PermissionError"), "{said}");
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn files_outside_cannot_be_read_or_changed() {
    // The second is most often under the home folder, as the interpreter may be.
    for parent in [std::env::temp_dir(), rerun::private_folder()] {
        let folder = tempfile::tempdir_in(parent).unwrap();
        let (folder, file) = (folder.path(), folder.path().join("secret"));
        std::fs::write(&file, "secret").unwrap();
        assert_refused(&[
            format!("open({file:?})"),
            format!("open({file:?}, 'a')"),
            format!("open({:?}, 'w')", folder.join("new")),
            format!("os.listdir({folder:?})"),
            format!("os.symlink({file:?}, 'link'); open('link')"),
            format!("os.remove({file:?})"),
            format!("os.truncate({file:?}, 0)"),
            format!("os.chmod({file:?}, 0o777)"),
            format!("os.utime({file:?}, (0, 0))"),
        ])
        .await;
        assert_eq!(std::fs::read_to_string(file).unwrap(), "secret");
    }
}

#[tokio::test]
async fn other_processes_cannot_be_touched() {
    let mut bystander = Command::new("sleep").arg("30").env("KEY", "secret").spawn().unwrap();
    let pid = bystander.id();
    assert_refused(&[
        format!("os.kill({pid}, 9)"),
        format!("open('/proc/{pid}/environ')"),
        format!("resource.prlimit({pid}, resource.RLIMIT_NOFILE, (0, 0))"),
        format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"),
        format!("fcntl.fcntl(1, fcntl.F_SETOWN, {pid})"),
    ])
    .await;
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

#[tokio::test]
async fn nothing_is_inherited() {
    // Python sets `LC_CTYPE` itself.
    let names = printed("import os\nprint(*sorted(os.environ.keys() - {'LC_CTYPE'}))").await;
    assert_eq!(names, "HOME PATH PYTHONHASHSEED TMPDIR TZ");
    let code = "import os\nprint([fd for fd in range(256) if os.path.exists(fd)])";
    assert_eq!(printed(code).await, "[0, 1, 2]");
    // A session of its own has no terminal, and so no Ctrl-C.
    assert_eq!(printed("import os\nprint(os.getsid(0) == os.getpid())").await, "True");
    assert_refused(&["os.setgroups([])".into(), "open('/dev/stderr')".into()]).await;
}

#[tokio::test]
async fn ordinary_programs_still_work() {
    let code = "\
import asyncio, decimal, hashlib, subprocess, tempfile, threading
thread = threading.Thread(target=print, args=['thread'])
thread.start()
thread.join()
asyncio.run(asyncio.sleep(0))
with tempfile.TemporaryDirectory() as folder:
    open(folder + '/file', 'w').write('file')
    print(subprocess.check_output(['cat', folder + '/file'], text=True))
child = subprocess.Popen(['sleep', '20'], start_new_session=True)
child.kill()
print(child.wait(), flush=True)
open('/dev/stdout', 'w').write('end')";
    assert_eq!(printed(code).await, "thread\nfile\n-9\nend");
}

#[tokio::test]
async fn a_fork_is_as_confined_as_a_fresh_start_and_a_lost_server_costs_no_verdict() {
    if crate::rerun::role().as_deref() != Some("alone") {
        return crate::rerun::assert_passes(&mut crate::rerun::this_test("alone"));
    }
    let code = "\
import ctypes, os, resource, sys
prctl = ctypes.CDLL(None).prctl
print('temper_forks' in sys.modules, prctl(39, 0, 0, 0, 0), prctl(21), os.getsid(0) == os.getpid())
print([resource.getrlimit(n) for n in range(8)], os.environ['HOME'] == os.getcwd(), os.listdir())
print(os.readlink('/proc/self/ns/net'), sys.stdin.seekable(), sys.stdout.seekable(), sys.argv)";
    let (sandbox, limits) = (crate::sandbox(), rlcore::Limits::default());
    let run = async || crate::PYTHON.exec(&*sandbox, code, b"", &limits).await.unwrap().stdout;
    let forked = run().await;
    assert!(forked.starts_with("True 1 2 True\n"), "{forked}");
    let [server] = crate::endurance::children()[..] else { panic!("no one server") };
    assert!(
        Command::new("sh").args(["-c", &format!("kill -9 {server}")]).status().unwrap().success()
    );
    assert_eq!(run().await, forked.replacen("True", "False", 1));
    let forks = "import sys\ndef f(): return 'temper_forks' in sys.modules";
    for tests in [crate::calls(&[("[]", "true")]), crate::asserts("assert f()")] {
        crate::check(forks, &tests, rlcore::Status::Ok, 1).await;
    }
}
