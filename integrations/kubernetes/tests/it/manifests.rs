//! What the shipped manifests mean to the API server, which has already taken them strictly.

use reqwest::Method;
use rlcore::Json;
use serde_json::json;

use crate::cluster::{CLUSTER, MANIFESTS, OURS};

/// The objects of every manifest, as the server holds them.
fn objects() -> Vec<Json> {
    let list = CLUSTER.admin.kubectl(&["get", "-f", MANIFESTS, "-o", "json"]);
    serde_json::from_slice::<Json>(&list).unwrap()["items"].as_array().unwrap().clone()
}

fn pod_templates(value: &Json) -> Vec<&Json> {
    match value {
        Json::Object(_) if value["spec"]["containers"].is_array() => vec![value],
        Json::Object(fields) => fields.values().flat_map(pod_templates).collect(),
        Json::Array(items) => items.iter().flat_map(pod_templates).collect(),
        _ => Vec::new(),
    }
}

/// A custom object's pod is checked in full, and admitted, only when a controller creates it.
#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn every_pod_is_valid_and_admitted_to_its_namespace() {
    let mut kinds = Vec::new();
    for object in objects() {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict");
        for template in pod_templates(&object["spec"]) {
            let mut pod = template.clone();
            pod["metadata"]["name"] = "tried".into();
            CLUSTER.admin.post(&path, &pod).await;
            pod["spec"]["runtimeClass"] = "misspelt".into();
            assert_eq!(CLUSTER.admin.call(Method::POST, &path, Some(&pod)).await.0, 400);
            kinds.push(object["kind"].as_str().unwrap().to_owned());
        }
        if object["kind"] == "SandboxTemplate" {
            let (spec, pod) = (&object["spec"], &object["spec"]["podTemplate"]);
            assert_eq!(spec["networkPolicyManagement"], "Unmanaged");
            assert_eq!(pod["metadata"]["labels"]["app"], "temper-sandbox");
            assert_eq!(pod["spec"]["runtimeClassName"], "gvisor");
            assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
        }
        if object["kind"] == "NetworkPolicy" && !object["spec"]["egress"].is_null() {
            assert_eq!(object["spec"]["podSelector"]["matchLabels"]["app"], "sandbox-router");
        }
    }
    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds, ["Deployment", "RayCluster", "SandboxTemplate"]);
}

#[tokio::test]
#[ignore = "needs scripts/kubernetes.sh"]
async fn a_run_may_do_no_more_than_claim() {
    let token = CLUSTER.admin.token("temper").await;
    for (method, path) in [
        (Method::GET, "/api/v1/namespaces/temper-sandboxes/secrets".into()),
        (Method::POST, "/api/v1/namespaces/temper-sandboxes/pods".into()),
        (Method::POST, format!("{OURS}/sandboxtemplates")),
        (Method::DELETE, format!("{OURS}/sandboxwarmpools/answers")),
        (Method::POST, OURS.replace("temper-sandboxes", "default") + "/sandboxclaims"),
    ] {
        let request = CLUSTER.admin.client.request(method, format!("{}{path}", CLUSTER.admin.url));
        let response = request.bearer_auth(&token).json(&json!({})).send().await.unwrap();
        assert_eq!(response.status(), 403, "{path}");
    }
}
