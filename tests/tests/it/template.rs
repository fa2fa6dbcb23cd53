//! Chat templates.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rlcore::{BadInput, Message, Template};
use serde_json::json;
use tests::{case, config, copy_of, edit_json, golden, rows};

fn template(folder: &Path) -> Arc<dyn Template> {
    models::template(&config(folder, &[]).model).unwrap()
}

/// The tiny model's template with another source, and more `KEY=VALUE` settings.
fn with_source(source: &str, settings: &[&str]) -> anyhow::Result<Arc<dyn Template>> {
    let model = copy_of(&golden("qwen2/model"));
    fs::write(model.path().join("chat_template.jinja"), source).unwrap();
    models::template(&config(model.path(), settings).model)
}

fn shown(template: &dyn Template) -> String {
    template.parse(&template.render(&[Message::user("hi")]).unwrap()).unwrap().content
}

#[test]
fn tests_filters_and_json_give_what_jinja2_gives() {
    let rows = rows(&golden("jinja.jsonl"));
    assert!(!rows.is_empty());
    for row in rows {
        let template = with_source(row["source"].as_str().unwrap(), &[]).unwrap();
        assert_eq!(shown(template.as_ref()), row["text"], "{}", row["source"]);
    }
}

#[test]
fn none_is_not_iterable() {
    let source = fs::read_to_string(case("template-none-is-iterable/chat_template.jinja")).unwrap();
    let row = rows(&case("template-none-is-iterable/row.jsonl")).remove(0);
    let messages: Vec<Message> = serde_json::from_value(row["messages"].clone()).unwrap();
    assert_eq!(
        with_source(&source, &[]).unwrap().render(&messages).unwrap(),
        [257, 84, 82, 68, 81, 198, 71, 72, 258, 198, 257, 64, 82, 82, 72, 82, 83, 64, 77, 83]
    );
}

#[test]
fn tokens_that_only_the_tokenizers_config_lists_are_added() {
    let model = copy_of(&golden("qwen2/model"));
    let listed =
        json!({ "260": { "content": "<b>", "special": true }, "259": { "content": "<a>" } });
    edit_json(
        &model.path().join("tokenizer_config.json"),
        &json!({ "added_tokens_decoder": listed }),
    );
    assert_eq!(template(model.path()).encode("<a><b>").unwrap(), [259, 260]);
}

#[test]
fn the_date_is_fixed() {
    let dated = with_source("{{ strftime_now('%d %B %Y') }}", &[]).unwrap();
    assert_eq!(shown(dated.as_ref()), "26 July 2024");
    let own = with_source("{{ 'now' if strftime_now is defined else 'its own' }}", &[]).unwrap();
    assert_eq!(shown(own.as_ref()), "its own");
}

#[test]
fn variables_come_from_the_config_and_then_from_the_request() {
    let source = "{{ enable_thinking is false }} {{ budget + 1 }} {{ effort }}";
    let settings = ["enable_thinking=False", "budget=7", "effort=low"]
        .map(|setting| format!("model.chat_template_kwargs.{setting}"));
    let template = with_source(source, &settings.each_ref().map(String::as_str)).unwrap();
    assert_eq!(shown(template.as_ref()), "True 8 low");
    let varied = template.with_kwargs(&[("enable_thinking".into(), json!(true))].into());
    assert_eq!(shown(varied.unwrap().unwrap().as_ref()), "False 8 low");

    let refusal = with_source(source, &["model.chat_template_kwargs.messages=a"]).err().unwrap();
    assert!(refusal.is::<BadInput>() && refusal.to_string().contains("cannot set `messages`"));
}

#[test]
fn tools_choose_the_template_that_is_named_for_them() {
    let model = copy_of(&golden("qwen2/model"));
    fs::remove_file(model.path().join("chat_template.jinja")).unwrap();
    let listed = json!([
        { "name": "default", "template": "plain" },
        { "name": "tool_use", "template": "{{ tools | length }}{% for m in messages %}{{ m.content }}.{% endfor %}" },
    ]);
    edit_json(&model.path().join("tokenizer_config.json"), &json!({ "chat_template": listed }));
    let template = template(model.path());
    let text = |ids: Vec<u32>| template.parse(&ids).unwrap().content;
    let chat = [Message::user("a"), Message::assistant("b"), Message::tool("1", "c")];
    assert!(template.knows_tools() && shown(template.as_ref()) == "plain");
    assert_eq!(text(template.render_with_tools(&chat[..1], &[json!({})]).unwrap()), "1a.");
    assert_eq!(text(template.extend(&chat[..2], &[], &chat[2..]).unwrap()), ".c.");
}

#[test]
fn a_huge_text_is_tokenized_only_until_it_cannot_fit() {
    let template = template(&golden("qwen2/model"));
    let huge = [Message::user("word ".repeat(1 << 20))];
    let history = [Message::user("a"), Message::assistant("b")];
    for ids in [
        template.render(&huge),
        template.extend(&history, &[], &huge),
        template.encode(&huge[0].content),
    ] {
        let len = ids.unwrap().len();
        assert!(len < 40_000 && rlcore::token_count(len, 512) == "far more than 512", "{len}");
    }
}

#[test]
fn the_first_token_is_added_once() {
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
    let first = special[0].0;
    let text = json!({ "Sequence": { "id": "A", "type_id": 0 } });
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
fn a_turn_has_one_end_marker_whichever_the_model_chose() {
    let model = copy_of(&golden("qwen2/model"));
    let ends = json!({ "eos_token_id": [256, 258] });
    tests::edit_json(&model.path().join("generation_config.json"), &ends);
    let source = "{% for m in messages %}{{ m.content }} <|im_end|>\n{% endfor %}";
    fs::write(model.path().join("chat_template.jinja"), source).unwrap();
    let template = template(model.path());
    let history = [Message::user("a"), Message::assistant("b")];
    for end in [256, 258] {
        let added = template.extend(&history, &[end], &[Message::user("c")]).unwrap();
        assert_eq!(added, template.encode("\nc <|im_end|>\n").unwrap());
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
