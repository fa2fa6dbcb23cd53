//! Ollama's Modelfile. Ollama reads no Jinja, and would guess a template from those that it knows.

use anyhow::Result;
use rlcore::{Json, Message};

use crate::template::ChatTemplate;

/// Stands for a message's text.
const MARK: &str = "\u{e000}";

/// Has a Go template that puts the same text around each message as the model's own does. `bos` is
/// left out, for Ollama to add.
pub(super) fn modelfile(gguf: &str, template: &ChatTemplate, bos: Option<&str>) -> Result<String> {
    let around = |roles: &[&str]| {
        let messages = Vec::from_iter(roles.iter().map(|role| Message::new(*role, MARK)));
        let text = template.text(&messages, None)?;
        let text = bos.and_then(|bos| text.strip_prefix(bos)).unwrap_or(&text);
        // JSON's strings are also Go's, and never hold the three quotes that end the template.
        let literal = |text: &str| format!("{{{{ {} }}}}", Json::from(text));
        anyhow::Ok(Vec::from_iter(text.split(MARK).map(literal)))
    };
    let turns = around(&["user", "assistant", "user"])?;
    let [start, after_user, after_reply, end] = &turns[..] else {
        anyhow::bail!("the chat template leaves out or repeats a message");
    };
    // Some templates refuse a system message.
    let start = match around(&["system", "user"]).as_deref() {
        Ok([before, after, _]) => format!(
            "{{{{ if .System }}}}{before}{{{{ .System }}}}{after}{{{{ else }}}}{start}{{{{ end }}}}"
        ),
        _ => start.clone(),
    };
    let messages = [
        "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
        r#"{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}"#,
        end,
        "{{ else }}",
        after_user,
        r#"{{ end }}{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}"#,
        after_reply,
        "{{ end }}{{ end }}{{ end }}",
    ];
    // Ollama's default penalty on repeats was not there in training, and code repeats itself.
    Ok(format!(
        "FROM \"./{gguf}\"\nTEMPLATE \"\"\"{start}{}\"\"\"\nPARAMETER repeat_penalty 1\n",
        messages.concat()
    ))
}
