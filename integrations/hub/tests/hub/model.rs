//! Models.

use serde_json::json;

use crate::{Bench, ID, assert_refused, noise, options};

#[tokio::test]
async fn a_model_replaces_another_only_when_told_and_leaves_none_of_its_weights() {
    let (mut bench, key) = (Bench::new(), "models/team/set");
    bench.write("adapter/adapter_config.json", "{}");
    bench.write("adapter/adapter_model.safetensors", noise(200_000));
    bench.write("merged/config.json", "{}");
    bench.write("merged/model.safetensors", noise(700_000));
    let (adapter, merged) = (bench.path("adapter"), bench.path("merged"));
    let (careful, replace) = (options(true, false), options(false, true));

    bench.hub.prepare_model(ID, &careful).await.unwrap();
    bench.server.ask(json!(["put", key, { "notes/model.bin": "mine" }]));
    let first = bench.hub.push_model(&adapter, ID, &careful).await.unwrap();
    assert!(first.private && first.url == format!("{}/{ID}", bench.server.url));
    assert_eq!(bench.hub.push_model(&adapter, ID, &careful).await.unwrap().commit, first.commit);
    assert_refused(bench.hub.prepare_model(ID, &careful).await, "Add --replace");
    assert_refused(bench.hub.push_model(&merged, ID, &careful).await, "adapter_config.json");
    bench.write("adapter/adapter_config.json", "{ }");
    assert_refused(bench.hub.push_model(&adapter, ID, &careful).await, "adapter_config.json");

    bench.hub.prepare_model(ID, &replace).await.unwrap();
    let second = bench.hub.push_model(&merged, ID, &replace).await.unwrap();
    assert_eq!(second.removed, ["adapter_config.json", "adapter_model.safetensors"]);
    let files = bench.server.files(key);
    let paths = Vec::from_iter(files.as_object().unwrap().keys());
    assert_eq!(paths, [".gitattributes", "notes/model.bin", "config.json", "model.safetensors"]);
}
