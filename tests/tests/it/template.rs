//! Chat templates.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rlcore::{BadInput, Message, Template};
use serde_json::json;
use tests::{config, copy_of, edit_json, golden};

fn template(folder: &Path) -> Arc<dyn Template> {
    models::template(&config(folder, &[]).model).unwrap()
}

#[test]
fn pitfall_15_the_first_token_is_added_once() {
    let special = [
        ("<|begin_of_text|>", 128_000),
        ("<|start_header_id|>", 128_006),
        ("<|end_header_id|>", 128_007),
        ("<|eot_id|>", 128_009),
    ];
    let mut vocabulary = json!({ "?": 0, "user": 882, "hi": 6151, "assistant": 78191 });
    special.iter().for_each(|(token, id)| vocabulary[token] = json!(id));
    let added = special.map(|(token, id)| {
        json!({ "id": id, "content": token, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false })
    });
    let (first, text) = (special[0].0, json!({ "Sequence": { "id": "A", "type_id": 0 } }));
    let tokenizer = json!({
        "added_tokens": added,
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "?" },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{ "SpecialToken": { "id": first, "type_id": 0 } }, text],
            "pair": [text],
            "special_tokens": { first: { "id": first, "ids": [128_000], "tokens": [first] } },
        },
    });
    let chat = "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\
        {{ m.content.strip() }}<|eot_id|>{% endfor %}<|start_header_id|>assistant<|end_header_id|>";
    let model = copy_of(&golden("llama/model"));
    fs::write(model.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    fs::remove_file(model.path().join("chat_template.jinja")).unwrap();
    let settings = json!({ "bos_token": { "content": first }, "chat_template": [{ "name": "default", "template": chat }] });
    edit_json(&model.path().join("tokenizer_config.json"), &settings);
    let ids = template(model.path()).render(&[Message::user("hi")]).unwrap();
    assert_eq!(ids, [128_000, 128_006, 882, 128_007, 6151, 128_009, 128_006, 78191, 128_007]);
}

#[test]
fn a_later_turn_extends_the_sampled_tokens() {
    let template = template(&golden("qwen2/model"));
    let chat = [Message::user("a"), Message::assistant("b"), Message::new("tool", "c")];
    // Whether or not the reply reached its end marker, the conversation gets exactly one.
    for reply in ["b<|im_end|>", "b"] {
        let sampled = template.encode(reply).unwrap();
        assert_eq!(template.parse(&sampled).unwrap(), chat[1]);
        let added = template.extend(&chat[..2], &sampled, &chat[2..]).unwrap();
        assert_eq!(
            [template.render(&chat[..1]).unwrap(), sampled, added].concat(),
            template.render(&chat).unwrap()
        );
    }
}

#[test]
fn jinja_behaves_as_in_transformers() {
    let model = copy_of(&golden("qwen2/model"));
    let source = "{% for m in messages %}\n  {% if m.role == 'system' %}\n{{ raise_exception('no system role') }}\n  {% endif %}\n\
        {% generation %}{{ m.content.split(' ')[-1] }}{% endgeneration %}\n{% endfor %}\n{{ eos_token }}\n";
    fs::write(model.path().join("chat_template.jinja"), source).unwrap();
    let chat = template(model.path());
    assert_eq!(
        chat.render(&[Message::user("a <b>{{x}}")]).unwrap(),
        chat.encode("<b>{{x}}<|im_end|>").unwrap()
    );
    let refusal = chat.render(&[Message::new("system", "")]).unwrap_err();
    assert!(refusal.is::<BadInput>() && refusal.to_string().contains("no system role"));

    fs::remove_file(model.path().join("chat_template.jinja")).unwrap();
    assert!(
        template(model.path())
            .render(&[Message::user("a")])
            .unwrap_err()
            .to_string()
            .contains("no chat template")
    );
}
