//! What containers and builds reach. Podman's bridge turns on forwarding where it starts, so a test
//! that uses it runs in a network namespace of its own.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use rlcore::Build;

use super::{IMAGE, open, printed, sandbox, spec};
use crate::rerun;

/// Stands for a machine with a public address, whose neighbour has a public and a private one.
/// Nothing listens, so a connection that arrives is refused.
const MACHINES: &str = r#"unshare --net sleep 600 >/dev/null 2>&1 &
neighbour=$!
trap 'kill $neighbour' EXIT
until [ "$(readlink /proc/$neighbour/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do :; done
ip link add near type veth peer name far netns $neighbour
printf '%s\n' 'link set lo up' 'link set near up' 'address add 198.51.100.1/24 dev near' \
    'route add default via 198.51.100.2' | ip -batch -
printf '%s\n' 'link set lo up' 'link set far up' 'address add 198.51.100.2/24 dev far' \
    'address add 192.168.77.2/32 dev far' | nsenter --target $neighbour --net ip -batch -
"$@""#;

const PROBE: &str = r#"import socket
places = {"host": ("198.51.100.1", 80), "private": ("192.168.77.2", 80),
          "names": ("192.168.77.2", 53), "public": ("198.51.100.2", 80)}
for name, place in places.items():
    try: socket.create_connection(place, 30)
    except ConnectionRefusedError: print(name)
    except PermissionError: pass
"#;

#[tokio::test]
#[ignore = "needs Podman, and root"]
async fn builds_and_tasks_reach_only_public_addresses_until_a_network_is_named() {
    if rerun::role().is_none() {
        let again = rerun::this_test("in a network of its own");
        let mut command = std::process::Command::new("unshare");
        command.args(["--net", "sh", "-ec", MACHINES, "sh"]).arg(again.get_program());
        let env = again.get_envs().filter_map(|(name, value)| Some((name, value?)));
        return rerun::assert_passes(command.args(again.get_args()).envs(env));
    }
    for (network, reached) in
        [(None, "names public"), (Some("bridge"), "host private names public")]
    {
        let folder = tempfile::tempdir().unwrap();
        let label = folder.path().file_name().unwrap().display();
        let steps = "COPY probe.py /\nRUN python3 /probe.py >/built";
        let dockerfile = format!("FROM {IMAGE}\nLABEL temper.test={label}\n{steps}");
        fs::write(folder.path().join("Dockerfile"), dockerfile).unwrap();
        fs::write(folder.path().join("probe.py"), PROBE).unwrap();
        let build = Some(Build::new(folder.path(), 300.0));
        let spec = spec(|spec| (spec.build, spec.network) = (build, true));
        let setting = network.map(|network| format!("network={network}"));
        let sandbox = sandbox(setting.as_deref().as_slice());
        let workspace = sandbox.open(&spec).await.unwrap();
        assert_eq!(printed(&*workspace, "echo $(cat /built)").await, reached);
        assert_eq!(printed(&*workspace, "echo $(python3 /probe.py)").await, reached);
        workspace.close().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn a_service_is_reached_without_a_network_and_no_other_port_is() {
    let [service, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, other_port] = [&service, &other].map(|one| one.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut client in service.incoming().flatten() {
            client.write_all(b"served").unwrap();
        }
    });
    let sandbox = sandbox(&[]);
    let spec = spec(|spec| spec.services = vec![format!("http://127.0.0.1:{port}/v1")]);
    let workspace = sandbox.open(&spec).await.unwrap();
    let read = |port| format!("{{ cat </dev/tcp/127.0.0.1/{port}; }} 2>/dev/null || echo closed");
    assert_eq!(printed(&*workspace, &read(port)).await, "served");
    assert_eq!(printed(&*workspace, &read(other_port)).await, "closed");
    workspace.halt().await.unwrap();
    assert_eq!(printed(&*workspace, &read(port)).await, "served");
    assert_eq!(printed(&*open(|_| ()).await, &read(port)).await, "closed");
}
