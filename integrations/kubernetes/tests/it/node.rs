//! A stand-in for the kubelet: it runs a pod's worker, under gVisor if its template says so.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rlcore::Json;
use serde_json::json;

use crate::cluster::{BIN, WORKER_TOKEN};
use crate::process::worker_binary;

/// Each ends with its input, and so with this process.
const PLAIN: &str = r#""$@" & exec >&-; read -r _; kill $!; wait"#;
/// The image is this machine's root under a layer in memory, so that nothing on it can change.
/// The "host" network is a namespace of the pod's own.
const GVISOR: &str = r#"ip link set lo up || exit
runsc() { "$0" --root=state --overlay --network=host --ignore-cgroups "$@"; }
runsc run "temper-$$" </dev/null & exec >&-; read -r _; runsc kill "temper-$$" KILL; wait"#;

/// Dropping it ends the worker.
pub struct Pod {
    pub url: String,
    process: Child,
}

impl Pod {
    pub fn start(spec: &Json, scratch: &Path) -> Self {
        let folder = tempfile::tempdir_in(scratch).unwrap().keep();
        let is_gvisor = spec["runtimeClassName"] == "gvisor";
        let mut command = Command::new(if is_gvisor { "unshare" } else { "sh" });
        if is_gvisor {
            let bundle = bundle(&spec["containers"][0]);
            std::fs::write(folder.join("config.json"), bundle.to_string()).unwrap();
            command.args(["--net", "sh", "-c", GVISOR, &format!("{BIN}/runsc")]);
        } else {
            command.args(["-c", PLAIN, "sh"]).arg(worker_binary());
            command.args(["--listen=127.0.0.1:0", "--grace-seconds=0"]);
            command.env("TEMPER_LOG", "warn");
        }
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut process, mut url) = (command.spawn().unwrap(), String::new());
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        if is_gvisor && !url.is_empty() {
            url = forward(process.id());
        }
        Self { url: url.trim().into(), process }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}

/// A URL on this loopback for the worker in the network namespace of `process`.
fn forward(process: u32) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            let stream = OwnedFd::from(stream);
            let mut relay = Command::new("nsenter");
            relay.arg(format!("--target={process}"));
            relay.arg("--net").arg(worker_binary()).arg("--relay=127.0.0.1:8888");
            relay.stdin(stream.try_clone().unwrap()).stdout(stream);
            std::thread::spawn(move || relay.status());
        }
    });
    url
}

/// The container's command, variables, user and capabilities, as an OCI runtime takes them.
fn bundle(container: &Json) -> Json {
    let list = |value: &Json| value.as_array().unwrap().clone();
    let args = list(&container["command"]).into_iter().map(|word| match word.as_str().unwrap() {
        "temper-worker" => json!(worker_binary()),
        _ => word,
    });
    let env = list(&container["env"]).into_iter().map(|variable| {
        let value = variable["value"].as_str().unwrap_or(WORKER_TOKEN);
        format!("{}={value}", variable["name"].as_str().unwrap())
    });
    let image =
        ["PATH=/usr/bin:/bin", "HOME=/root", "XDG_CACHE_HOME=/tmp/pod-cache", "TEMPER_LOG=warn"];
    let security = &container["securityContext"];
    let added = list(&security["capabilities"]["add"]).into_iter();
    let added = Vec::from_iter(added.map(|name| format!("CAP_{}", name.as_str().unwrap())));
    json!({
        "ociVersion": "1.0.0",
        "root": { "path": "/" },
        "process": {
            "args": Vec::from_iter(args),
            "env": Vec::from_iter(env.chain(image.map(String::from))),
            "cwd": "/",
            "user": { "uid": security["runAsUser"], "gid": 0 },
            "capabilities": { "bounding": added, "effective": added, "permitted": added },
        },
    })
}
