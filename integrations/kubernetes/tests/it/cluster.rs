//! One control plane on loopback for all tests, with the shipped manifests applied.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use reqwest::Method;
use rlcore::{Config, Json, Sandbox};
use serde_json::json;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use crate::stand_in::{self, ROUTER_TOKEN, StandIn};
use crate::until;

pub const BIN: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/kubernetes/bin");
pub const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../experiments/kubernetes");
pub const OURS: &str = "/apis/extensions.agents.x-k8s.io/v1beta1/namespaces/temper-sandboxes";
pub const WORKER_TOKEN: &str = "the-token-of-the-workers-in-the-pods";

/// It ends with its input, and so with this process.
const CONTROL_PLANE: &str = r#"set -e
echo 'admin-token,admin,admin,system:masters' >tokens.csv
openssl genrsa -out account.key 2048
"$1/etcd" --data-dir etcd --unsafe-no-fsync --listen-client-urls "$2" --advertise-client-urls "$2" \
    --listen-peer-urls "$3" --initial-advertise-peer-urls "$3" --initial-cluster "default=$3" &
etcd=$!
"$1/kube-apiserver" --etcd-servers "$2" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --secure-port "$4" --cert-dir . --endpoint-reconciler-type none --authorization-mode RBAC \
    --token-auth-file tokens.csv --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-issuer https://cluster.test --service-account-key-file account.key \
    --service-account-signing-key-file account.key --disable-admission-plugins ServiceAccount &
read -r _ || :
kill -9 "$etcd" $! || :
wait
rm -rf "$PWD""#;

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    // The caller is in a runtime, which cannot wait for another.
    std::thread::spawn(Cluster::start).join().unwrap()
});

pub struct Cluster {
    pub admin: Admin,
    pub stand_in: &'static StandIn,
    /// Holds `ca.crt`, and the `token` and `namespace` of the service account that runs have.
    pub account: PathBuf,
    _control_plane: Child,
    _runtime: Runtime,
}

/// May do anything.
#[derive(Clone)]
pub struct Admin {
    pub url: String,
    pub client: reqwest::Client,
    pub folder: PathBuf,
}

impl Cluster {
    #[allow(unsafe_code)]
    fn start() -> Self {
        assert!(Path::new(BIN).exists(), "run scripts/kubernetes.sh");
        // SAFETY: only Rust reads variables here, under its lock. No host's name is looked up.
        unsafe {
            std::env::set_var("TEMPER_WORKER_TOKEN", WORKER_TOKEN);
            std::env::set_var("ROUTER_TOKEN", ROUTER_TOKEN);
        }
        let folder = tempfile::tempdir().unwrap().keep();
        // Bound but not listening, these admit the servers and keep the ports from anybody else.
        let holders = [(); 3].map(|()| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket
        });
        let [store, peer, port] = holders.each_ref().map(|one| one.local_addr().unwrap().port());
        let log = fs::File::create(Path::new(BIN).with_file_name("control-plane.log")).unwrap();
        let control_plane = Command::new("sh")
            .args(["-c", CONTROL_PLANE, "sh", BIN])
            .args([store, peer].map(|port| format!("http://127.0.0.1:{port}")))
            .arg(port.to_string())
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap();
        let runtime = Runtime::new().unwrap();
        let (admin, account) = (runtime.block_on(Admin::await_server(port, &folder)), folder);
        runtime.block_on(admin.install());
        fs::copy(account.join("apiserver.crt"), account.join("ca.crt")).unwrap();
        fs::write(account.join("token"), runtime.block_on(admin.token("temper"))).unwrap();
        fs::write(account.join("namespace"), "temper").unwrap();
        let stand_in = runtime.block_on(stand_in::start(admin.clone()));
        Self { admin, stand_in, account, _control_plane: control_plane, _runtime: runtime }
    }

    /// The keys that reach this cluster's router, and then `more`.
    pub fn keys(&self, more: &str) -> String {
        format!("router = '{}'\nrouter_token_env = 'ROUTER_TOKEN'\n{more}\n", self.stand_in.url)
    }

    /// A config with these keys, for the service account.
    pub fn config(&self, keys: &str) -> Config {
        self.config_via(&self.admin.url, &self.account.join("token"), keys)
    }

    pub fn config_via(&self, url: &str, token: &Path, keys: &str) -> Config {
        let ca = self.account.join("ca.crt");
        let api = format!("api = {{ url = '{url}', ca_file = {ca:?}, token_file = {token:?} }}");
        crate::config(&(self.keys(keys) + &api)).unwrap()
    }

    pub fn sandbox(&self, keys: &str) -> Box<dyn Sandbox> {
        self.config(keys).build().unwrap()
    }

    /// Makes a pool for one test, and gives the key that names it. The stand-in runs the template
    /// `plain` without gVisor, and gives a `reason` in place of a pod.
    pub async fn pool(&self, name: &str, template: &str, reason: Option<&str>) -> String {
        let pool = json!({
            "apiVersion": "extensions.agents.x-k8s.io/v1beta1", "kind": "SandboxWarmPool",
            "metadata": { "name": name, "annotations": { "reason": reason.unwrap_or("") } },
            "spec": { "replicas": 0, "sandboxTemplateRef": { "name": template } },
        });
        self.admin.post(&format!("{OURS}/sandboxwarmpools"), &pool).await;
        format!("pools.{name} = {{}}")
    }

    pub async fn claims(&self, pool: &str) -> Vec<Json> {
        let mut claims = self.admin.claims().await;
        claims.retain(|claim| claim["spec"]["warmPoolRef"]["name"] == pool);
        claims
    }

    pub async fn await_claims(&self, pool: &str, count: usize) {
        let what = format!("`{pool}` had {count} claims");
        until(&what, async || self.claims(pool).await.len() == count).await;
    }
}

impl Admin {
    async fn await_server(port: u16, folder: &Path) -> Self {
        let (url, mut found) = (format!("https://127.0.0.1:{port}"), None);
        until("the API server was ready; see control-plane.log", async || {
            let pem = fs::read(folder.join("apiserver.crt")).unwrap_or_default();
            let roots = reqwest::Certificate::from_pem_bundle(&pem).unwrap_or_default();
            let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
            let client = found.insert(builder.tls_certs_only(roots).build().unwrap());
            let ready = client.get(format!("{url}/readyz")).bearer_auth("admin-token").send().await;
            ready.is_ok_and(|response| response.status() == 200)
        })
        .await;
        Self { url, client: found.unwrap(), folder: folder.into() }
    }

    /// `TEMPER_TEST_CRDS` names a folder with the makers' own definitions, to use in place of ours.
    async fn install(&self) {
        let own = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/definitions.yaml");
        let definitions = std::env::var("TEMPER_TEST_CRDS").unwrap_or(own.into());
        self.kubectl(&["apply", "--server-side", "-f", &definitions]);
        until("the kinds were served", async || {
            let served = String::from_utf8(self.kubectl(&["api-resources", "-oname"])).unwrap();
            let kinds = ["sandboxclaims", "sandboxtemplates", "sandboxwarmpools", "rayclusters"];
            kinds.iter().all(|kind| served.contains(kind))
        })
        .await;
        let class = json!({ "metadata": { "name": "gvisor" }, "handler": "runsc" });
        self.post("/apis/node.k8s.io/v1/runtimeclasses", &class).await;
        self.kubectl(&["apply", "--server-side", "--validate=strict", "-f", MANIFESTS]);
        let plain = json!({
            "apiVersion": "extensions.agents.x-k8s.io/v1beta1", "kind": "SandboxTemplate",
            "metadata": { "name": "plain" },
            "spec": { "podTemplate": { "spec": { "containers": [{ "name": "worker" }] } } },
        });
        self.post(&format!("{OURS}/sandboxtemplates"), &plain).await;
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Vec<u8> {
        let mut command = Command::new(format!("{BIN}/kubectl"));
        command.args(["--server", &self.url, "--token=admin-token"]).args(arguments);
        command.arg("--certificate-authority=apiserver.crt").current_dir(&self.folder);
        let output = command.env_clear().env("HOME", &self.folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// A new token of a service account in the namespace `temper`.
    pub async fn token(&self, account: &str) -> String {
        let path = format!("/api/v1/namespaces/temper/serviceaccounts/{account}/token");
        self.post(&path, &json!({})).await["status"]["token"].as_str().unwrap().into()
    }

    pub async fn claims(&self) -> Vec<Json> {
        let (_, list) = self.call(Method::GET, &format!("{OURS}/sandboxclaims"), None).await;
        list["items"].as_array().expect("the claims can be listed").clone()
    }

    pub async fn post(&self, path: &str, object: &Json) -> Json {
        let (status, reply) = self.call(Method::POST, path, Some(object)).await;
        assert_eq!(status, 201, "{reply}");
        reply
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Json>) -> (u16, Json) {
        let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = self.client.request(method, format!("{}{path}", self.url));
        let request = request.header("content-type", format!("application/{kind}"));
        let request = request.body(body.map(Json::to_string).unwrap_or_default());
        let response = request.bearer_auth("admin-token").send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }
}
