//! The samplers `vllm` and `sglang`, against stand-ins for their servers.

mod adapters;
mod failures;
mod stand_in;
mod stopping;

use std::sync::Arc;

use anyhow::{Result, bail};
use rlcore::config::Sources;
use rlcore::{
    Adapter, Completion, Matrices, Matrix, Message, Request, Sampler, Sampling, Seed, Template,
};
use serde_json::json;
use stand_in::{BASE, Kind, StandIn};
use temper_model_servers as _;
use tempfile::TempDir;

const KINDS: [Kind; 2] = [Kind::Vllm, Kind::Sglang];
/// The stop token that the servers know, and one that only we do.
const END: u32 = b'$' as u32;
const OUR_END: u32 = b'#' as u32;
const CONTEXT: usize = 48;

/// A token is a byte. It also stands for the local sampler, which must stay unused.
struct Bytes;

/// A sampler, and the folder that it writes to.
struct Client {
    sampler: Arc<dyn Sampler>,
    folder: TempDir,
}

impl Template for Bytes {
    fn render(&self, _: &[Message]) -> Result<Vec<u32>> {
        bail!("a sampler renders nothing")
    }

    fn extend(&self, _: &[Message], _: &[u32], _: &[Message]) -> Result<Vec<u32>> {
        bail!("a sampler renders nothing")
    }

    fn parse(&self, sampled: &[u32]) -> Result<Message> {
        Ok(Message::assistant(text(sampled).replace(['$', '#'], "")))
    }

    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(ids(text))
    }

    fn context_len(&self) -> usize {
        CONTEXT
    }

    fn stop_tokens(&self) -> Vec<u32> {
        vec![OUR_END, END]
    }
}

#[async_trait::async_trait]
impl Sampler for Bytes {
    async fn sample(&self, _: Request) -> Result<Completion> {
        bail!("the local sampler was asked")
    }

    async fn load(&self, _: &Adapter, _: u64) -> Result<()> {
        bail!("the local sampler was given an adapter")
    }
}

impl Client {
    /// In `settings`, `@` stands for the sampler's table.
    fn of(kind: Kind, servers: &[&StandIn], settings: &[&str]) -> Result<Self> {
        let (folder, name) = (TempDir::new()?, format!("{kind:?}").to_lowercase());
        let urls = json!(Vec::from_iter(servers.iter().map(|server| &server.url)));
        let usual = [
            format!("sampler.use={name}"),
            "model.name=maker/tiny".into(),
            format!("@.urls={urls}"),
            format!("@.folder={}", folder.path().display()),
            "@.token_env=NO_SUCH_VARIABLE".into(),
        ];
        let mut sources = Sources::default();
        for setting in usual.iter().map(String::as_str).chain(settings.iter().copied()) {
            sources = sources.assign(&setting.replacen("@.", &format!("sampler.{name}."), 1))?;
        }
        Ok(Self { sampler: sources.resolve()?.sampler(Arc::new(Bytes), Arc::new(Bytes))?, folder })
    }

    async fn ask(&self, change: impl FnOnce(&mut Request)) -> Result<Completion> {
        let mut request = request();
        change(&mut request);
        self.sampler.sample(request).await
    }

    async fn refusal(&self) -> String {
        format!("{:#}", self.ask(|_| {}).await.unwrap_err())
    }
}

async fn pair(kind: Kind, settings: &[&str]) -> (StandIn, Client) {
    let server = StandIn::start(kind).await;
    let client = Client::of(kind, &[&server], settings).unwrap();
    (server, client)
}

fn ids(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

fn text(ids: &[u32]) -> String {
    String::from_utf8_lossy(&Vec::from_iter(ids.iter().map(|id| *id as u8))).into()
}

fn request() -> Request {
    Request::new(ids("say"), Sampling::default(), Seed(1))
}

/// The stand-in gives `weight` as this adapter's log-probs.
fn adapter(weight: f32) -> Adapter {
    let matrix = Matrix { shape: [2, 1], values: vec![weight, 0.0] };
    Adapter::new("tiny", 2, 4.0, Matrices([("model.q_proj.lora_A.weight".into(), matrix)].into()))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_sampling_field_is_sent_and_tokens_come_back_with_their_logprobs() {
    for (kind, seed, most, off) in [
        (Kind::Vllm, "seed", "max_tokens", 0),
        (Kind::Sglang, "sampling_seed", "max_new_tokens", -1),
    ] {
        let (server, client) = pair(kind, &[]).await;
        let plain = client.ask(|request| request.seed = Seed(u64::MAX - 4)).await.unwrap();
        assert_eq!((text(&plain.ids), plain.logprobs), ("hello$".into(), vec![BASE; 6]));
        let narrow = |request: &mut Request| {
            let sampling = &mut request.sampling;
            (sampling.temperature, sampling.top_p, sampling.top_k) = (0.7, 0.9, 40);
        };
        client.ask(narrow).await.unwrap();

        let sent = server.state().sampled.clone();
        let keys = ["temperature", "top_p", "top_k", "min_p", "repetition_penalty", seed, most];
        let values = |at: usize| json!(keys.map(|key| &sent[at][key]));
        assert_eq!(values(0), json!([1.0, 1.0, off, 0.0, 1.0, -5, CONTEXT - 3]));
        assert_eq!(values(1), json!([0.7, 0.9, 40, 0.0, 1.0, 1, CONTEXT - 3]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_stays_on_one_server_and_groups_spread() {
    let servers = [StandIn::start(Kind::Vllm).await, StandIn::start(Kind::Vllm).await];
    let client = Client::of(Kind::Vllm, &servers.each_ref(), &[]).unwrap();
    let episode = |index: u64| {
        client.ask(move |request| {
            (request.group, request.conversation) = (Some(index / 4), Some(100 + index));
            request.seed = Seed(index / 4);
        })
    };
    futures::future::try_join_all((0..8).map(episode)).await.unwrap();
    let groups = servers.map(|server| {
        Vec::from_iter(server.state().sampled.iter().map(|sent| sent["seed"].as_u64().unwrap()))
    });
    assert_eq!(groups, [[0; 4], [1; 4]]);
}
