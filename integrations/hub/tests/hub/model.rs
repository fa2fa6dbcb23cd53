//! Models.

use serde_json::json;

use crate::{Fixture, ID, assert_refused, noise, options};

#[tokio::test]
async fn a_model_replaces_another_only_when_told_and_leaves_none_of_its_weights() {
    let mut fixture = Fixture::new();
    let key = "models/team/set";
    fixture.write("adapter/adapter_config.json", "{}");
    fixture.write("adapter/adapter_model.safetensors", noise(200_000));
    fixture.write("merged/config.json", "{}");
    fixture.write("merged/model.safetensors", noise(700_000));
    let (adapter, merged) = (fixture.path("adapter"), fixture.path("merged"));
    let (careful, replace) = (options(true, false), options(false, true));

    fixture.hub.prepare_model(ID, &careful).await.unwrap();
    fixture.server.ask(json!(["put", key, { "notes/model.bin": "mine" }]));
    let first = fixture.hub.push_model(&adapter, ID, &careful).await.unwrap();
    assert!(first.private && first.url == format!("{}/{ID}", fixture.server.url));
    assert_eq!(fixture.hub.push_model(&adapter, ID, &careful).await.unwrap().commit, first.commit);
    assert_refused(fixture.hub.prepare_model(ID, &careful).await, "Add --replace");
    assert_refused(fixture.hub.push_model(&merged, ID, &careful).await, "adapter_config.json");
    fixture.write("adapter/adapter_config.json", "{ }");
    assert_refused(fixture.hub.push_model(&adapter, ID, &careful).await, "adapter_config.json");

    fixture.hub.prepare_model(ID, &replace).await.unwrap();
    let second = fixture.hub.push_model(&merged, ID, &replace).await.unwrap();
    assert_eq!(second.removed, ["adapter_config.json", "adapter_model.safetensors"]);
    let files = fixture.server.files(key);
    let paths = Vec::from_iter(files.as_object().unwrap().keys());
    assert_eq!(paths, [".gitattributes", "notes/model.bin", "config.json", "model.safetensors"]);
}
