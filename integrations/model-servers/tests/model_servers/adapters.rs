//! Which adapter answers, and for how long it is kept.

use std::time::Duration;

use rlcore::{Sampler, Weights};

use crate::stand_in::BASE;
use crate::{Client, KINDS, adapter, pair, request};

/// The version that answers, and its weight.
async fn sampled_version(sampler: &dyn Sampler, weights: Weights) -> (u64, f32) {
    let mut request = request();
    request.weights = weights;
    let found = sampler.sample(request).await.unwrap();
    (found.policy_version, found.logprobs[0])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_is_loaded_once_and_kept_until_nothing_pins_it() {
    for kind in KINDS {
        let (server, Client { sampler, folder }) = pair(kind, &[]).await;
        let written = || folder.path().read_dir().unwrap().count();
        sampler.load(&adapter(-1.0), 1).await.unwrap();
        let pinned = sampler.pinned().unwrap();
        sampler.load(&adapter(-2.0), 2).await.unwrap();
        for (sampler, expected) in [(&sampler, (2, -2.0)), (&pinned, (1, -1.0))] {
            let all = (0..8).map(|_| sampled_version(sampler.as_ref(), Weights::Current));
            assert_eq!(futures::future::join_all(all).await, [expected; 8]);
            assert_eq!(sampled_version(sampler.as_ref(), Weights::Reference).await, (0, BASE));
        }
        assert_eq!((server.state().loads.len(), written()), (2, 2));

        drop(pinned);
        let swept = async {
            while written() > 1 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), swept).await.unwrap();
        assert_eq!(Vec::from_iter(server.state().adapters.values().copied()), [-2.0]);
        drop(sampler);
        assert_eq!((server.state().adapters.len(), written()), (0, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_initial_adapter_is_the_reference() {
    let initial = tempfile::tempdir().unwrap();
    adapter(-5.0).write(initial.path()).unwrap();
    for kind in KINDS {
        let setting = format!("model.adapter={}", initial.path().display());
        let (_server, Client { sampler, folder: _folder }) = pair(kind, &[&setting]).await;
        assert_eq!(sampled_version(sampler.as_ref(), Weights::Current).await, (0, -5.0));
        sampler.load(&adapter(-1.0), 1).await.unwrap();
        assert_eq!(sampled_version(sampler.as_ref(), Weights::Current).await, (1, -1.0));
        assert_eq!(sampled_version(sampler.as_ref(), Weights::Reference).await, (0, -5.0));
    }
    assert!(initial.path().join("adapter_config.json").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adapter_with_saved_embeddings_is_not_sent() {
    let (mut whole, folder) = (adapter(-1.0), tempfile::tempdir().unwrap());
    let matrix = whole.weights.0.values().next().unwrap().clone();
    whole.weights.0.insert("base_model.model.lm_head.weight".into(), matrix);
    whole.write(folder.path()).unwrap();
    let (_server, client) = pair(KINDS[0], &[]).await;
    let saved = rlcore::Adapter::read(folder.path()).unwrap();
    let refusal = client.sampler.load(&saved, 1).await.unwrap_err();
    assert!(refusal.to_string().contains("export --merge"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_runs_at_the_same_version_do_not_share_a_name() {
    for kind in KINDS {
        let (server, first) = pair(kind, &[]).await;
        let second = Client::of(kind, &[&server], &[]).unwrap();
        for (client, weight) in [(&first, -1.0), (&second, -2.0), (&first, -3.0)] {
            client.sampler.load(&adapter(weight), 7).await.unwrap();
            assert_eq!(
                sampled_version(client.sampler.as_ref(), Weights::Current).await,
                (7, weight)
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_was_restarted_unseen_is_given_the_adapter_again() {
    for kind in KINDS {
        let (server, client) = pair(kind, &["@.outage_seconds=0"]).await;
        client.sampler.load(&adapter(-1.0), 1).await.unwrap();
        for loads in 1..=2 {
            assert_eq!(sampled_version(client.sampler.as_ref(), Weights::Current).await, (1, -1.0));
            assert_eq!(server.state().loads.len(), loads);
            server.state().adapters.clear();
        }
    }
}
