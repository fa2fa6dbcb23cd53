//! Everything between the QKV projection and the output projection: QK norm, RoPE, the KV cache and
//! attention.

use burn::tensor::Tensor;

use crate::{Heads, KvCache, Layout, Norm, Processor, Projections};

/// The positions of one pass's rows.
#[derive(Clone)]
pub struct Placement {
    /// Which keys each row sees.
    pub layout: Layout,
    /// As [`rope`](crate::rope) takes them.
    pub angles: Tensor<2>,
}

/// What [`SelfAttention::forward`] gives.
pub struct Attended {
    /// The weighted values.
    pub mixed: Tensor<2>,
    /// What else the backward pass needs, in the kernels' own order.
    pub(crate) saved: Vec<Tensor<2>>,
}

/// Causal grouped-query attention on the projections of one [`Linear`](crate::Linear).
pub trait SelfAttention: Send + Sync {
    /// With a cache, which must [have room](KvCache::reserve), the rows also attend to what it holds, and
    /// are added to it. Without one, the layout is a [tree](Layout::tree).
    fn forward(&self, qkv: Projections, at: &Placement, cache: Option<&mut KvCache>) -> Attended;

    /// The gradient of the projections, after a pass without a cache.
    fn backward(&self, attended: Attended, at: &Placement, grad: Tensor<2>) -> Projections;
}

struct PortableAttention {
    heads: Heads,
    norms: Option<[Norm; 2]>,
}

/// Attention with a processor's kernels. `norms` are for each head of the queries, and of the keys.
pub fn self_attention(
    heads: Heads,
    norms: Option<[Norm; 2]>,
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))] on: &Processor,
) -> Box<dyn SelfAttention> {
    #[cfg(feature = "gpu")]
    if on.uses_tensor_cores() {
        return super::tensor_core::self_attention(heads, norms);
    }
    Box::new(PortableAttention { heads, norms })
}

/// It saves the queries, keys and values, and then any of them as they were before their norm.
impl SelfAttention for PortableAttention {
    fn forward(&self, qkv: Projections, at: &Placement, cache: Option<&mut KvCache>) -> Attended {
        let [query, key, value] = qkv.into_array();
        let mut unnormed = Vec::new();
        let [query, key] = [(0, query), (1, key)].map(|(which, mut rows)| {
            if let Some(norms) = &self.norms {
                unnormed.push(rows.clone());
                rows = norms[which].forward(&rows);
            }
            crate::rope(&rows, &at.angles)
        });
        let qkv = [query, key, value];
        let mixed = match cache {
            Some(cache) => cache.attend(qkv.each_ref(), &at.layout),
            None => crate::attention(qkv.each_ref(), self.heads, &at.layout),
        };
        Attended { mixed, saved: qkv.into_iter().chain(unnormed).collect() }
    }

    fn backward(&self, attended: Attended, at: &Placement, grad: Tensor<2>) -> Projections {
        let Attended { mixed, mut saved } = attended;
        drop(mixed);
        let unnormed = saved.split_off(3);
        let qkv = Projections(saved).into_array();
        let [grad_query, grad_key, grad_value] =
            crate::attention_backward(qkv.each_ref(), self.heads, &at.layout, &grad);
        drop((qkv, grad));
        let [grad_query, grad_key] = [(0, grad_query), (1, grad_key)].map(|(which, grad)| {
            let grad = crate::rope_backward(&grad, &at.angles);
            match &self.norms {
                Some(norms) => norms[which].backward(&unnormed[which], &grad),
                None => grad,
            }
        });
        Projections(vec![grad_query, grad_key, grad_value])
    }
}
