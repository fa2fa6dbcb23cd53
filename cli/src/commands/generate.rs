//! `temper generate`.

use anyhow::Result;
use rlcore::{Message, Request, Seed, Stop, ensure_input};
use rltrain::Policy;
use serde_json::json;

use crate::commands::options::Model;
use crate::flags::given;
use crate::output::{for_stdout, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// The user's message, sent as it is
    prompt: String,
    /// The most tokens in the completion [default: 2048, or 16384 for a reasoning model]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// Another seed gives another completion [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print one line of JSON, with token ids and log-probs, in place of the stream
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let flags = [
            ("--max-new-tokens", "sampling.max_new_tokens", given(&self.max_new_tokens)),
            ("--seed", "seed", given(&self.seed)),
        ];
        let mut config = self.model.config("sampling.temperature", &flags)?;
        crate::defaults::fit_token_limit(&mut config);
        let policy = config.build::<dyn Policy>()?;
        let template = policy.template();
        let sampler = config.sampler(policy.sampler(), template.clone())?;
        let system = Some(&config.prompt.system)
            .filter(|text| !text.is_empty())
            .map(|text| Message::new("system", text));
        let messages: Vec<_> = system.into_iter().chain([Message::user(self.prompt)]).collect();
        let ids = template.render(&messages)?;
        let (len, context) = (ids.len(), template.context_len());
        ensure_input!(
            len < context,
            "the prompt has {} tokens, which leaves no room in the model's context of {context}",
            rlcore::token_count(len, context)
        );

        let mut request = Request::new(
            ids.clone(),
            config.sampling.clone(),
            Seed(config.seed).child("generate", 0),
        );
        let (stream, mut pieces) = tokio::sync::mpsc::unbounded_channel::<String>();
        request.stream = Some(stream);
        let mut text = String::new();
        let listen = async {
            while let Some(piece) = pieces.recv().await {
                if !self.json {
                    print(for_stdout(&piece))?;
                }
                text.push_str(&piece);
            }
            Ok(())
        };
        let runtime = tokio::runtime::Runtime::new()?;
        let (completion, ()) =
            runtime.block_on(async { tokio::try_join!(sampler.sample(request), listen) })?;
        if self.json {
            let row = json!({
                "text": text, "prompt_ids": ids, "completion_ids": completion.ids, "logprobs": completion.logprobs, "stop": completion.stop,
            });
            return print(format_args!("{row}\n"));
        }
        print("\n")?;
        if completion.stop == Stop::Length {
            tracing::info!(
                "the completion was truncated after {} tokens; --max-new-tokens allows more",
                completion.ids.len()
            );
        } else if completion.stop == Stop::Repetition {
            tracing::info!(
                "the completion was truncated for repeating itself; see `sampling.max_repeated_tokens`"
            );
        }
        Ok(())
    }
}
