//! The way out of a workspace that installs packages. Its commands have a network of their own, in
//! which an HTTP proxy of ours reaches public hosts and the services that the user has named.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use url::Url;

use crate::sandbox::process::namespaces::{Namespaces, Network};

const PORT: u16 = 30128;
const MAX_HEAD_BYTES: u64 = 64 << 10;
/// Each costs us two descriptors.
const MAX_CONNECTIONS: usize = 128;
/// A company's DNS may give its own mirror for these.
#[rustfmt::skip]
const REGISTRIES: [&str; 8] = [
    "pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "proxy.golang.org", "sum.golang.org",
    "crates.io", "index.crates.io", "static.crates.io",
];

/// It stops when it is dropped.
pub(super) struct Proxy {
    pub(super) network: Network,
    _listeners: JoinSet<()>,
}

/// Where connections may go.
struct Routes {
    /// By host and port. These may be anywhere.
    services: Vec<(String, u16)>,
    /// This machine's own proxies, for HTTP and for HTTPS.
    upstream: [Option<Url>; 2],
    no_proxy: String,
}

impl Proxy {
    /// `services` are URLs. Tools use no proxy for `localhost`, so those get a port of their own.
    pub(super) fn start(namespaces: &Namespaces, services: &[String]) -> Result<Self> {
        let urls = services.iter().filter_map(|service| Url::parse(service).ok());
        let mut services = Vec::from_iter(urls.filter_map(|url| endpoint(&url)));
        let mut local = services.clone();
        local.retain(|(host, port)| ["localhost", "127.0.0.1"].contains(&&**host) && *port != PORT);
        local.sort_unstable_by_key(|(host, port)| (*port, host.clone()));
        local.dedup_by_key(|(_, port)| *port);
        let ports = Vec::from_iter([PORT].into_iter().chain(local.iter().map(|(_, port)| *port)));
        let (network, sockets) = namespaces.private_network(&ports)?;
        services.extend(REGISTRIES.map(|host| (host.into(), 443)));
        let routes = Arc::new(Routes::new(services));
        let targets = [None].into_iter().chain(local.into_iter().map(Some));
        let mut listeners = JoinSet::new();
        for (listener, target) in sockets.into_iter().zip(targets) {
            listeners.spawn(serve(listener, routes.clone(), target));
        }
        Ok(Self { network, _listeners: listeners })
    }

    /// What tells programs to use it.
    pub(super) fn variables() -> impl Iterator<Item = (String, String)> {
        let url = format!("http://127.0.0.1:{PORT}");
        [
            ("http_proxy", url.clone()),
            ("https_proxy", url),
            ("no_proxy", "localhost,127.0.0.1".into()),
        ]
        .into_iter()
        .flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name.into(), value)])
    }
}

/// Joins each connection to `target`, or else to what it asks for.
async fn serve(listener: TcpListener, routes: Arc<Routes>, target: Option<(String, u16)>) {
    let mut connections = JoinSet::new();
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await
        && let Ok((client, _)) = listener.accept().await
    {
        while connections.try_join_next().is_some() {}
        let routes = routes.clone();
        let target = target.clone();
        connections.spawn(async move {
            let _permit = permit;
            let mut client = BufReader::new(client);
            let server = match target {
                Some(target) => TcpStream::connect(target).await.map_err(Into::into),
                None => routes.connect(&mut client).await,
            };
            match server {
                Ok(mut server) => copy_bidirectional(&mut client, &mut server).await.map(drop),
                Err(error) => {
                    let why = format!("{error:#}").replace(char::is_control, " ");
                    client
                        .write_all(
                            format!("HTTP/1.1 403 {why}\r\nConnection: close\r\n\r\n").as_bytes(),
                        )
                        .await
                }
            }
        });
    }
}

impl Routes {
    fn new(services: Vec<(String, u16)>) -> Self {
        let variable = |name: &str| {
            let mut values = [name.into(), name.to_uppercase()].into_iter().flat_map(std::env::var);
            values.find(|value| !value.is_empty())
        };
        let proxy = |name| {
            let value = variable(name)?;
            Url::parse(&if value.contains("://") { value } else { format!("http://{value}") }).ok()
        };
        let no_proxy = variable("no_proxy").unwrap_or_default().to_lowercase();
        Self { services, upstream: ["http_proxy", "https_proxy"].map(proxy), no_proxy }
    }

    /// Reads the head of a request, and gives the connection that the rest belongs on.
    async fn connect(&self, client: &mut BufReader<TcpStream>) -> Result<TcpStream> {
        let mut head = Vec::new();
        let mut lines = (&mut *client).take(MAX_HEAD_BYTES).lines();
        while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
            head.push(line);
        }
        let first = Vec::from_iter(head.first().into_iter().flat_map(|line| line.split(' ')));
        let [method, target, version] = first[..] else { bail!("this is no HTTP request") };
        let is_tunnel = method == "CONNECT";
        let url = Url::parse(&if is_tunnel { format!("https://{target}") } else { target.into() })?;
        let endpoint = endpoint(&url).context("the request names no host")?;
        let addresses = self.resolve_allowed(&endpoint).await?;
        let is_local = addresses.iter().any(|address| address.ip().is_loopback());
        let upstream = self.upstream_for(&endpoint.0, is_tunnel).filter(|_| !is_local);
        let mut server = match upstream.and_then(self::endpoint) {
            Some(proxy) => TcpStream::connect(proxy).await?,
            None => TcpStream::connect(&addresses[..]).await.context(endpoint.0.clone())?,
        };
        if is_tunnel && upstream.is_none() {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            return Ok(server);
        }
        // A next request could be for another host, so there is none.
        let target = match upstream {
            Some(_) if is_tunnel => {
                &format!("{}:{}", url.host_str().unwrap_or_default(), endpoint.1)
            }
            Some(_) => url.as_str(),
            None => &url[url::Position::BeforePath..],
        };
        let is_ours = |line: &&String| {
            ["connection:", "proxy-"].iter().any(|name| line.to_lowercase().starts_with(name))
        };
        let headers = String::from_iter(
            head[1..].iter().filter(|line| !is_ours(line)).map(|line| format!("{line}\r\n")),
        );
        let login = upstream.and_then(login).unwrap_or_default();
        let request =
            format!("{method} {target} {version}\r\n{headers}{login}Connection: close\r\n\r\n");
        server.write_all(request.as_bytes()).await?;
        Ok(server)
    }

    /// The addresses of `endpoint`, which are then used as they are. Behind a proxy it may have
    /// none.
    async fn resolve_allowed(&self, endpoint: &(String, u16)) -> Result<Vec<SocketAddr>> {
        let addresses = Vec::from_iter(lookup_host(endpoint).await.into_iter().flatten());
        ensure!(
            self.services.contains(endpoint)
                || addresses.iter().all(|address| is_public(address.ip())),
            "{} is on this machine or its own network, and no registry variable names it",
            endpoint.0
        );
        Ok(addresses)
    }

    fn upstream_for(&self, host: &str, is_tunnel: bool) -> Option<&Url> {
        let mut exempt = self.no_proxy.split(',').map(|name| name.trim().trim_start_matches('.'));
        let covers =
            |name: &str| name == "*" || host == name || host.ends_with(&format!(".{name}"));
        self.upstream[usize::from(is_tunnel)].as_ref().filter(|_| !exempt.any(covers))
    }
}

fn endpoint(url: &Url) -> Option<(String, u16)> {
    Some((url.host_str()?.trim_matches(['[', ']']).into(), url.port_or_known_default()?))
}

/// The header for a proxy's user and password, which so stay outside the sandbox.
fn login(proxy: &Url) -> Option<String> {
    let both = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
    let encoded = STANDARD.encode(Vec::from_iter(percent_decode_str(&both)));
    (both != ":").then(|| format!("Proxy-Authorization: Basic {encoded}\r\n"))
}

fn is_public(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_inner = match address {
        IpAddr::V4(v4) => {
            let [first, second, ..] = v4.octets();
            let is_carriers = first == 100 && second & 0xC0 == 64;
            v4.is_private() || v4.is_link_local() || is_carriers || first == 0
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local() || v6.is_unspecified(),
    };
    // Only an address of this machine can be bound.
    !is_inner && !address.is_loopback() && UdpSocket::bind((address, 0)).is_err()
}

#[test]
fn inner_addresses_are_not_public() {
    let inner = [
        "127.1.2.3",
        "0.0.0.0",
        "10.1.1.1",
        "169.254.1.1",
        "100.100.1.1",
        "::ffff:127.0.0.1",
        "fd00::1",
    ];
    for address in inner {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }
    assert!(is_public("198.51.100.7".parse().unwrap()));
}
