//! `scorer.use = "local"`: a teacher in this process.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use rlcore::config::Train;
use rlcore::text::excerpt;
use rlcore::{Context, Plugin, Scorer, Segment, Template, TokenLogprobs, bad_input};
use serde::{Deserialize, Serialize};

use crate::learner::retry_on_oom;
use crate::{Batch, Policy, Sequence};

/// A second model on the same device. `model.teacher_quant` says how its weights are held.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LocalConfig {}

struct Local {
    name: String,
    model: Mutex<Box<dyn Policy>>,
    temperature: f64,
}

rlcore::register!(dyn Scorer, "local", LocalConfig);

impl Plugin<dyn Scorer> for LocalConfig {
    fn build(self, cx: &Context) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(Local {
            name: cx.config.model.name.clone(),
            model: Mutex::new(cx.config.build()?),
            temperature: cx.config.sampling.temperature,
        }))
    }
}

#[async_trait]
impl Scorer for Local {
    async fn check(&self, student: &dyn Template) -> Result<()> {
        let (ours, theirs) = (student.vocabulary(), self.model().template().vocabulary());
        let Some(id) = ours.keys().chain(theirs.keys()).find(|id| ours.get(id) != theirs.get(id))
        else {
            return Ok(());
        };
        let [ours, theirs] = [&ours, &theirs].map(|vocabulary| {
            vocabulary.get(id).map_or("unused".into(), |text| format!("`{}`", excerpt(text)))
        });
        Err(bad_input!(
            "the teacher {} has another vocabulary: its token {id} is {theirs}, and the student's is \
             {ours}. Choose a teacher with the student's tokenizer",
            self.name
        ))
    }

    async fn score(&self, segments: &[&Segment], top_k: usize) -> Result<Vec<Vec<TokenLogprobs>>> {
        let sequences = segments.iter().map(|segment| Sequence::of(segment));
        let sequences = sequences.collect::<Result<Vec<_>>>()?;
        retry_on_oom(self.model().as_mut(), |model| {
            let mut scored = Vec::new();
            while scored.len() < sequences.len() {
                let rest = &sequences[scored.len()..];
                let count = fitting(rest, model.micro_batch_tokens().min(Train::JOINED_TOKENS));
                let batch = Batch::new(&rest[..count], self.temperature);
                scored.extend(batch.by_sequence(&model.top_logprobs(&batch, top_k)?));
            }
            model.make_room();
            Ok(scored)
        })
    }
}

impl Local {
    fn model(&self) -> MutexGuard<'_, Box<dyn Policy>> {
        self.model.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How many of the first sequences make at most `max_rows` together. It is at least one.
fn fitting(sequences: &[Sequence], max_rows: usize) -> usize {
    let mut rows = sequences[0].rows_beyond(None);
    let fits = |pair: &&[Sequence]| {
        rows += pair[1].rows_beyond(Some(&pair[0]));
        rows <= max_rows
    };
    1 + sequences.windows(2).take_while(fits).count()
}
