//! Drawing one token from a row of logits.

use super::math::{exp_all, max, sum};
use super::simd::vectorized;
use crate::Draw;

/// Masses that are summed together, so that a draw walks over few sums.
const BLOCK: usize = 128;

/// The token and its log-probability.
pub(super) fn draw(logits: &[f32], draw: &Draw) -> (usize, f32) {
    let temperature = if draw.temperature == 0.0 { 1.0 } else { draw.temperature };
    let mut masses = logits.to_vec();
    let mut blocks = Vec::with_capacity(logits.len().div_ceil(BLOCK));
    let top = vectorized(
        #[inline(always)]
        || {
            let top = max(logits);
            exp_all(&mut masses, |logit| (logit - top) / temperature);
            for masses in masses.chunks(BLOCK) {
                blocks.push(f64::from(sum(masses)));
            }
            top
        },
    );
    let total: f64 = blocks.iter().sum();
    if !total.is_finite() {
        return (0, f32::NAN);
    }
    if draw.temperature == 0.0 {
        return (logits.iter().position(|logit| *logit == top).unwrap_or(0), 0.0);
    }
    let mass = |token: usize| f64::from(masses[token]);
    let (token, total) = if draw.top_k == 0 && draw.top_p >= 1.0 {
        let (block, rest) = walk(blocks.iter().copied().enumerate(), draw.uniform * total);
        let tokens = block * BLOCK..masses.len().min((block + 1) * BLOCK);
        (walk(tokens.map(|token| (token, mass(token))), rest).0, total)
    } else {
        let kept = likeliest(&masses, total, draw);
        let total = kept.iter().map(|token| mass(*token)).sum();
        (walk(kept.iter().map(|token| (*token, mass(*token))), draw.uniform * total).0, total)
    };
    (token, (f64::from((logits[token] - top) / temperature) - total.ln()) as f32)
}

/// The item in whose mass `point` falls, and how far in. It is never one without mass.
fn walk(items: impl Iterator<Item = (usize, f64)>, mut point: f64) -> (usize, f64) {
    let mut found = (0, 0.0);
    for (index, mass) in items.filter(|(_, mass)| *mass > 0.0) {
        found = (index, point);
        point -= mass;
        if point < 0.0 {
            break;
        }
    }
    found
}

/// The tokens that top-k and then top-p keep, in their own order, as a GPU walks them.
fn likeliest(masses: &[f32], mut total: f64, draw: &Draw) -> Vec<usize> {
    let by_mass = |a: &usize, b: &usize| masses[*b].total_cmp(&masses[*a]).then(a.cmp(b));
    let mut kept: Vec<usize> = (0..masses.len()).collect();
    if (1..masses.len()).contains(&draw.top_k) {
        kept.select_nth_unstable_by(draw.top_k, by_mass);
        kept.truncate(draw.top_k);
        total = kept.iter().map(|token| f64::from(masses[*token])).sum();
    }
    // All tokens below this together hold less than top-p leaves out, so they need no sorting.
    let floor = 0.99 * (1.0 - draw.top_p) * total / kept.len() as f64;
    kept.retain(|token| f64::from(masses[*token]) >= floor);
    kept.sort_unstable_by(by_mass);
    let mut before = 0.0;
    kept.retain(|token| {
        let needed = before < draw.top_p * total;
        before += f64::from(masses[*token]);
        needed
    });
    kept.sort_unstable();
    kept
}
