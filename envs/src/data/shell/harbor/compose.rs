//! The one kind of Compose file that is honoured: Repo2RLEnv's, which only gives the task's own
//! container other addresses for the hosts that serve its fix.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use rlcore::text;

use super::folder;
use super::unsupported::refuse_if;

const FILES: [&str; 4] =
    ["docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml"];

/// The `extra_hosts` of the file in the task's folder `part`. Any other Compose file is refused.
pub(crate) fn hosts(task: &Path, part: &str) -> Result<BTreeMap<String, IpAddr>> {
    let mut hosts = BTreeMap::new();
    for name in FILES.map(|name| format!("{part}/{name}")) {
        if task.join(&name).exists() {
            let found = parse(&text::read(&folder::inside(task, &name)?)?);
            refuse_if(found.is_none(), "with Docker Compose", name)?;
            hosts.extend(found.into_iter().flatten());
        }
    }
    Ok(hosts)
}

fn parse(yaml: &str) -> Option<BTreeMap<String, IpAddr>> {
    let lines = yaml.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let mut lines = lines.filter(|line| !line.is_empty() && *line != "---");
    if !lines.by_ref().take(3).eq(["services:", "main:", "extra_hosts:"]) {
        return None;
    }
    let host = |line: &str| {
        let item = line.strip_prefix('-')?.trim().trim_matches(['"', '\'']);
        let (name, address) = item.split_once([':', '='])?;
        let is_name = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let address = address.trim_matches(['[', ']']).parse().ok()?;
        name.chars().all(is_name).then(|| (name.to_owned(), address))
    };
    lines.map(host).collect()
}

#[test]
fn only_added_hosts_are_taken() {
    let file = "# Guard.\nservices:\n  main:\n    extra_hosts:\n      - \"a.org:0.0.0.0\"\n      - b=[::1]\n";
    let found = parse(file).unwrap();
    assert_eq!([&found["a.org"], &found["b"]].map(IpAddr::to_string), ["0.0.0.0", "::1"]);
    for more in ["    privileged: true", "      - c:host-gateway", "  db:"] {
        assert_eq!(parse(&format!("{file}{more}")), None, "{more}");
    }
}
