//! Stopping criteria. A server applies only some of them, so its completion is cut where the local
//! sampler would have stopped.

use anyhow::Result;
use rlcore::{Completion, Repetition, Request, Sampling, Stop, Template};

use super::dialect::RawCompletion;

/// The most tokens that the request, the model's context and the step's budget leave.
pub(super) fn max_new_tokens(request: &Request, template: &dyn Template) -> usize {
    let room = template.context_len().saturating_sub(request.ids.len());
    let most = request.sampling.max_new_tokens.min(room);
    let Some(budget) = request.budget.as_ref().filter(|budget| budget.is_spent()) else {
        return most;
    };
    (0..most).find(|more| !budget.allows(request.sampled_before + more)).unwrap_or(most)
}

/// Cuts the completion, charges it to the budget, and streams it in one piece.
pub(super) fn complete(
    raw: RawCompletion,
    request: &Request,
    template: &dyn Template,
    version: u64,
) -> Result<Completion> {
    let RawCompletion { mut ids, mut logprobs, has_stopped } = raw;
    let sampling = &request.sampling;
    let stop_tokens = if sampling.ignore_stop_tokens { Vec::new() } else { template.stop_tokens() };
    let at_text = text_end(&ids, sampling, template)?;
    let mut repetition = Repetition::new(sampling);
    let found = (1_usize..).zip(&ids).find_map(|(len, token)| {
        let total = request.sampled_before + len;
        let affordable = request.budget.as_ref().is_none_or(|budget| budget.spend(total));
        let rules = [
            (stop_tokens.contains(token), Stop::Token),
            (at_text == Some(len), Stop::Text),
            (len >= sampling.max_new_tokens || !affordable, Stop::Length),
            (repetition.is_stuck(&ids[..len - 1], *token), Stop::Repetition),
        ];
        rules.into_iter().find(|(holds, _)| *holds).map(|(_, stop)| (len, stop))
    });
    // Otherwise the server had a reason of its own: a shorter context, or one more stop token.
    let own_stop = if sampling.stop.is_empty() { Stop::Token } else { Stop::Text };
    let (len, stop) =
        found.unwrap_or((ids.len(), if has_stopped { own_stop } else { Stop::Length }));
    ids.truncate(len);
    logprobs.truncate(len);
    if let Some(stream) = &request.stream {
        let text = template.parse(&ids)?.content;
        let text = sampling.cut_at_stop(&text).unwrap_or(&text);
        if !text.is_empty() {
            // A listener that has left does not cancel the request.
            let _ = stream.send(text.into());
        }
    }
    Ok(Completion::new(ids, logprobs, version, stop))
}

/// How many tokens it takes to spell a stop string, and to finish the character after it.
fn text_end(ids: &[u32], sampling: &Sampling, template: &dyn Template) -> Result<Option<usize>> {
    if sampling.stop.is_empty() {
        return Ok(None);
    }
    let text = |len: usize| template.parse(&ids[..len]).map(|message| message.content);
    let (mut low, mut high) = (1, ids.len() + 1);
    while low < high {
        let middle = low.midpoint(high);
        match sampling.cut_at_stop(&text(middle)?) {
            Some(_) => high = middle,
            None => low = middle + 1,
        }
    }
    for len in low..=ids.len() {
        if !text(len)?.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(Some(len));
        }
    }
    Ok(None)
}
