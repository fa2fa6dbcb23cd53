//! Incremental detokenisation, for stop strings and streaming.

use anyhow::Result;
use rlcore::{Request, Template};

use crate::template::{ChatTemplate, Stream};

#[derive(Default)]
pub(super) struct Detokenizer {
    text: String,
    /// Bytes of `text` that have been streamed.
    sent: usize,
    decoder: Stream,
}

impl Detokenizer {
    /// Adds a token, and says whether the text now holds a stop string.
    pub fn push(&mut self, token: u32, request: &Request, template: &ChatTemplate) -> Result<bool> {
        let stops = &request.sampling.stop;
        if stops.is_empty() && request.stream.is_none() {
            return Ok(false);
        }
        let piece = template.tokenizer.decode_next(token, &mut self.decoder)?;
        // The start of a stop string may be there already, so that much is searched and held back.
        let held = stops.iter().map(|stop| stop.len().saturating_sub(1)).max().unwrap_or(0);
        let settled = |text: &str| text.floor_char_boundary(text.len().saturating_sub(held));
        let from = settled(&self.text);
        self.text.push_str(&piece);
        if request.sampling.cut_at_stop(&self.text[from..]).is_some() {
            return Ok(true);
        }
        let end = settled(&self.text);
        send(request, &self.text[self.sent..end]);
        self.sent = end;
        Ok(false)
    }

    /// Streams what was held back.
    pub fn finish(&self, ids: &[u32], request: &Request, template: &ChatTemplate) -> Result<()> {
        if request.stream.is_some() {
            let text = template.parse(ids)?.content;
            let text = request.sampling.cut_at_stop(&text).unwrap_or(&text);
            send(request, text.get(self.sent..).unwrap_or(""));
        }
        Ok(())
    }
}

fn send(request: &Request, text: &str) {
    if let Some(stream) = request.stream.as_ref().filter(|_| !text.is_empty()) {
        // A listener that has left does not cancel the request.
        let _ = stream.send(text.to_owned());
    }
}
