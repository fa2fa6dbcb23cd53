//! Which warm pool honours a spec.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::{Json, SandboxSpec, bad_input, ensure_input};

use crate::api::ApiClient;
use crate::config::Pool;

/// The first pool with the spec's image and network.
pub(crate) fn choose<'a>(pools: &'a BTreeMap<String, Pool>, spec: &SandboxSpec) -> Result<&'a str> {
    ensure_input!(
        spec.build.is_none(),
        "the `kubernetes` sandbox cannot build a task's Dockerfile. Push its image, and name that \
         in the task and in a pool"
    );
    worker::protocol::refuse_host_access(spec)?;
    let fits = |pool: &Pool| pool.image == spec.image && pool.network == spec.network;
    let found = pools.iter().find(|(_, pool)| fits(pool)).map(|(name, _)| name.as_str());
    found.ok_or_else(|| {
        let image = spec.image.as_ref().map(|image| format!("image = {image:?}, "));
        bad_input!(
            "no pool suits this task. Make one, and add it to `sandbox.kubernetes.pools` as \
             NAME = {{ {}network = {} }}",
            image.unwrap_or_default(),
            spec.network
        )
    })
}

/// The container that runs the worker in `pool`'s pods.
pub(crate) async fn container(api: &ApiClient, pool: &str) -> Result<Json> {
    let read = async |kind: &str, name: &str| {
        api.get(kind, name).await?.ok_or_else(|| {
            bad_input!(
                "the namespace `{}` has no {} `{name}`. Check `sandbox.kubernetes.pools`, or \
                 apply experiments/kubernetes",
                api.namespace,
                kind.to_lowercase()
            )
        })
    };
    let pool = read("SandboxWarmPool", pool).await?;
    let template = pool["spec"]["sandboxTemplateRef"]["name"].as_str().unwrap_or_default();
    let template = read("SandboxTemplate", template).await?;
    Ok(template["spec"]["podTemplate"]["spec"]["containers"][0].clone())
}

/// Refuses a pod that is smaller than the spec. It would be killed within the task's own limits.
pub(crate) fn check_size(pool: &str, container: &Json, spec: &SandboxSpec) -> Result<()> {
    let mib = spec.memory_mib.map(|mib| mib as f64);
    for (resource, key, wanted, unit) in
        [("cpu", "cpus", spec.cpus, 1.0), ("memory", "memory_mib", mib, f64::from(1 << 20))]
    {
        let limit = &container["resources"]["limits"][resource];
        if let Some((wanted, has)) = wanted.zip(quantity(limit)) {
            ensure_input!(
                wanted * unit <= has,
                "a task has `{key}` of {wanted}, but the pods of the pool `{pool}` have a {resource} \
                 limit of {limit}. Raise it in their template"
            );
        }
    }
    Ok(())
}

/// A Kubernetes quantity, such as `500m` or `4Gi`.
fn quantity(value: &Json) -> Option<f64> {
    let Some(text) = value.as_str() else { return value.as_f64() };
    let digits = text.trim_end_matches(char::is_alphabetic);
    let (number, suffix) = (digits.parse::<f64>().ok()?, &text[digits.len()..]);
    let power = |letters: &[&str], letter| letters.iter().position(|&one| one == letter);
    Some(match suffix.strip_suffix('i') {
        Some(letter) => {
            number * 1024_f64.powi(power(&["", "K", "M", "G", "T", "P"], letter)? as i32)
        }
        None if suffix == "m" => number / 1000.0,
        None => number * 1000_f64.powi(power(&["", "k", "M", "G", "T", "P"], suffix)? as i32),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_read_in_each_notation() {
        let read = |text: &str| quantity(&json!(text));
        let found = ["1500m", "2", "1.5Gi", "129M", "129e6", "lots"].map(read);
        assert_eq!(
            found,
            [Some(1.5), Some(2.0), Some(1_610_612_736.0), Some(129e6), Some(129e6), None]
        );
        assert_eq!((quantity(&json!(2)), quantity(&Json::Null)), (Some(2.0), None));
    }
}
