//! `temper serve`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rlcore::signals::Signals;
use rltrain::Policy;
use serde_json::json;
use temper_endpoint::Adapters;

use crate::commands::options::Model;
use crate::output::print_result;

/// The variable that holds the bearer token. A flag would show it to every user of the machine.
const TOKEN: &str = "TEMPER_SERVE_TOKEN";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8000")]
    listen: String,
    /// Let clients load adapters from inside this folder, as `sampler.use = "vllm"` does
    #[arg(long, value_name = "DIR")]
    adapters: Option<PathBuf>,
    /// Print {url, model, token} when it is ready
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut config = self.model.config("sampling.temperature", &[])?;
        let given = std::env::var(TOKEN).ok().map(|token| token.trim().to_owned());
        let given = given.filter(|token| !token.is_empty());
        let is_given = given.is_some();
        let runtime = tokio::runtime::Runtime::new()?;
        let server = runtime.block_on(temper_endpoint::Server::open(
            &self.listen,
            &config.model.name,
            given,
        ))?;
        crate::defaults::fit_token_limit(&mut config);
        let policy = config.build::<dyn Policy>()?;
        let (local, template) = (policy.sampler(), policy.template());
        let (own, sampler, adapters) = match &self.adapters {
            // The config may be that of a run, whose `sampler` is this very server.
            Some(folder) => {
                let own = local.pinned().context("--adapters: this model holds one at a time")?;
                (own.clone(), own, Some(Adapters::new(folder, local).context("--adapters")?))
            }
            None => (local.clone(), config.sampler(local, template.clone())?, None),
        };
        server.offer_completions(&config, own, template.clone(), adapters);
        tracing::info!(
            "a chat reply is truncated after {} tokens, unless its request has `max_tokens`",
            config.sampling.max_new_tokens
        );
        let url = format!("http://{}/v1", server.address());
        let token = Some(server.token()).filter(|_| !is_given);
        let row = json!({ "url": url, "model": config.model.name, "token": token });
        let key = token.map_or(format!("${TOKEN}"), String::from);
        print_result(self.json, row, format!("OPENAI_BASE_URL={url}\nOPENAI_API_KEY={key}"))?;
        runtime.block_on(async {
            let mut signals = Signals::listen()?;
            tokio::select! {
                () = server.run(&config, sampler, template) => Ok(()),
                () = signals.next() => Ok(()),
            }
        })
    }
}
