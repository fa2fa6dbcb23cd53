//! Sources blended by weight.

use rlcore::{Seed, TaskSource};

use crate::fakes::config;

#[tokio::test]
async fn parts_are_drawn_by_weight_and_keep_their_own_order() {
    let settings = [
        "tasks.use=mix",
        "tasks.mix.small={weight=3,dataset={path='bundled:programs',shuffle=false}}",
        "tasks.mix.large.use=dataset",
        "tasks.mix.off={weight=0,dataset={path='absent.jsonl'}}",
    ];
    let mut source = config(&settings).unwrap().build::<dyn TaskSource>().unwrap();
    let known = Vec::from_iter(source.known().map(|task| task.unwrap().id));
    let (large, small) = known.split_at(70);
    assert!(large.iter().all(|id| id.starts_with("large/")) && small.len() == 24);
    let mut drawn = Vec::new();
    for draw in 0..1000 {
        drawn.push(source.next(Seed(0).child("draw", draw)).await.unwrap().unwrap().id);
    }
    drawn.retain(|id| id.starts_with("small/"));
    assert!((710..790).contains(&drawn.len()), "{}", drawn.len());
    assert_eq!(drawn[..24], *small);
}
