use burn::tensor::activation::softmax;
use burn::tensor::{Device, Tensor, TensorData};
use kernels::{Heads, KvCache, Layout, PAGE, Page, Run};

use crate::{Random, assert_close, assert_tracked, differentiate, values};

fn heads(random: &mut Random) -> Heads {
    let keys = random.pick(&[1, 2]);
    Heads { keys, queries: keys * random.pick(&[1, 3]), size: random.pick(&[6, 16, 48, 64]) }
}

fn inputs(random: &mut Random, rows: usize, heads: Heads) -> [Tensor<2>; 3] {
    [heads.queries, heads.keys, heads.keys]
        .map(|count| random.tensor([rows, count * heads.size]) * 2.0)
}

/// 0 where a row may look, and very negative elsewhere.
fn mask(spans: &[(usize, Option<usize>)]) -> Tensor<2> {
    let rows: usize = spans.iter().map(|(len, _)| len).sum();
    let mut table = vec![-1e9f32; rows * rows];
    let mut paths = Vec::<Vec<usize>>::new();
    let mut row = 0;
    for (len, parent) in spans {
        let mut path = parent.map_or(Vec::new(), |parent| paths[parent].clone());
        for _ in 0..*len {
            path.push(row);
            path.iter().for_each(|seen| table[row * rows + seen] = 0.0);
            row += 1;
        }
        paths.push(path);
    }
    Tensor::from_data(TensorData::new(table, [rows, rows]), &Device::flex())
}

#[test]
fn attention_over_a_tree_and_its_gradients() {
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let heads = heads(&mut random);
        let span = |index: usize| {
            let parents: Vec<_> = (0..index).map(Some).chain([None]).collect();
            (random.pick(&[1, 2, 31, 32, 33, 70]), random.pick(&parents))
        };
        let spans: Vec<_> = (0..5).map(span).collect();
        let layout = Layout::tree(spans.clone());
        let mask = mask(&spans);
        let rows = layout.positions().len();
        let qkv = inputs(&mut random, rows, heads);
        let grad = random.tensor([rows, heads.queries * heads.size]);
        let (expected, gradients) = differentiate(qkv.each_ref(), &grad, |[q, k, v]| {
            let one_head = |head: usize| {
                let shared = head / (heads.queries / heads.keys);
                let [q, k, v] = [(&q, head), (&k, shared), (&v, shared)]
                    .map(|(x, at)| x.clone().narrow(1, at * heads.size, heads.size));
                softmax(q.matmul(k.transpose()) / (heads.size as f32).sqrt() + mask.clone(), 1)
                    .matmul(v)
            };
            Tensor::cat((0..heads.queries).map(one_head).collect(), 1)
        });
        assert_close(&kernels::attention(qkv.each_ref(), heads, &layout), &expected);
        let fused = |qkv: [Tensor<2>; 3]| kernels::attention(qkv.each_ref(), heads, &layout);
        assert_tracked(qkv.each_ref(), &grad, fused, gradients.each_ref());
        let found = kernels::attention_backward(qkv.each_ref(), heads, &layout, &grad);
        found.iter().zip(&gradients).for_each(|(found, expected)| assert_close(found, expected));
    }
}

#[test]
fn decoding_through_the_cache_gives_the_same_bits_as_one_pass() {
    for seed in 0..6 {
        let mut random = Random::new(seed);
        let heads = heads(&mut random);
        let qkv = inputs(&mut random, 100, heads);
        let whole = kernels::attention(qkv.each_ref(), heads, &Layout::tree([(100, None)]));
        let (mut cache, mut pages) = (KvCache::new(heads), Vec::<Page>::new());
        for row in 0..100 {
            match pages.last_mut() {
                Some(page) if page.filled < PAGE && row != 7 => page.filled += 1,
                _ => pages.push(Page { index: 2 * pages.len(), filled: 1 }),
            }
            let step = qkv.clone().map(|x| x.narrow(0, row, 1));
            let found = cache
                .attend(step.each_ref(), &Layout::new(vec![Run { len: 1, pages: pages.clone() }]));
            assert_eq!(values(&found), values(&whole.clone().narrow(0, row, 1)));
        }
    }
}

#[test]
fn rows_that_share_pages_give_the_same_bits_together_as_alone() {
    for seed in 0..10 {
        let mut random = Random::new(seed);
        let (heads, mut cache_pages) = (heads(&mut random), 0..);
        let mut cache = KvCache::new(heads);
        // Follows `past` with `len` new positions, in pages of their own.
        let mut extend = |random: &mut Random, past: &[Page], len: usize| {
            let fills = (0..len).step_by(PAGE).map(|start| PAGE.min(len - start));
            let new = fills.zip(&mut cache_pages).map(|(filled, index)| Page { index, filled });
            let run = Run { len, pages: past.iter().copied().chain(new).collect() };
            let qkv = inputs(random, len, heads);
            let alone = cache.attend(qkv.each_ref(), &Layout::new(vec![run.clone()]));
            (run, qkv, alone)
        };
        let prompts = [70, 32].map(|len| extend(&mut random, &[], len).0.pages);
        let mut last = Vec::new();
        for completion in 0..40 {
            let [so_far, len] = [random.pick(&[1, 5, 40]), random.pick(&[1, 1, 2])];
            let past = extend(&mut random, &prompts[completion / 25], so_far).0.pages;
            last.push(extend(&mut random, &past, len));
        }
        let qkv =
            [0, 1, 2].map(|at| Tensor::cat(last.iter().map(|one| one.1[at].clone()).collect(), 0));
        let (runs, alone) = last.into_iter().map(|(run, _, alone)| (run, alone)).unzip();
        let together = cache.attend(qkv.each_ref(), &Layout::new(runs));
        assert_eq!(values(&together), values(&Tensor::cat(alone, 0)));
    }
}
