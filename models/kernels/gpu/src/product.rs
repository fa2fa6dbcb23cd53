//! burn's matrix product, which takes tensor cores where there are any, and sums in f32.
//!
//! Left to itself it gives a product that is four times as wide as tall, or the reverse, narrow tiles:
//! LoRA's would run on two cubes, and the MLP's would read its operands several times too often. So
//! 16-bit products get the tiles that it chooses for square ones.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::kernel::matmul::{MatmulStrategy, matmul};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubek::matmul::definition::{
    MatmulElems, MatmulGlobalElems, MatmulProblem, MatmulSetupError, MatmulVectorSizes,
};
use cubek::matmul::multi_level::Strategy;
use cubek::matmul::multi_level::components::stage::PartitionBuffering;
use cubek::matmul::multi_level::components::tile::TileMatmulKind;
use cubek::matmul::multi_level::routines::{PlaneTilingBlueprintOptions, infer_blueprint_plane};
use cubek::matmul::routine::BlueprintStrategy;
use cubek::std::InputBinding;

use crate::buffer::{elem, empty};

const WARP: u32 = 32;
/// With fewer cubes than this, much of a GPU would have no work.
const MANY_CUBES: usize = 96;

/// `left` times `right`, in `dtype`.
pub(crate) fn product(left: &CubeTensor, right: &CubeTensor, dtype: DType) -> CubeTensor {
    let (mut shape, last) = (left.shape(), left.rank() - 1);
    shape[last] = right.shape()[last];
    let out = empty(left, shape, dtype);
    if left.dtype != DType::F32
        && left.client.name() == "cuda"
        && square_tiled(left, right, &out).is_ok()
    {
        return out;
    }
    matmul(left.clone(), right.clone(), Some(out), MatmulStrategy::Cube, dtype)
        .expect("burn's fallback product takes any shape")
}

/// Fails on a GPU that has no such tensor cores.
fn square_tiled(
    left: &CubeTensor,
    right: &CubeTensor,
    out: &CubeTensor,
) -> Result<(), Box<MatmulSetupError>> {
    let globals = MatmulGlobalElems { lhs: elem(left), rhs: elem(right), out: elem(out) };
    let mut types = MatmulElems::from_globals(&globals);
    let [left_strides, right_strides, out_strides] =
        [left, right, out].map(|tensor| tensor.meta.strides().clone());
    let problem = MatmulProblem::from_shapes_and_strides(
        left.shape(),
        right.shape(),
        out.shape(),
        left_strides,
        right_strides,
        out_strides,
        globals,
        AddressType::U32,
        None,
        None,
    )?;
    let MatmulProblem { m, n, k, .. } = problem;
    // A cube makes 128 by 128 outputs. If that gives too few, it makes 64 by 64 and takes longer strides.
    let cubes = out.meta.num_elements() / (m * n) * m.div_ceil(128) * n.div_ceil(128);
    // Rows that cannot be read two values at a time leave no registers for those.
    let is_ragged = [left, right]
        .iter()
        .any(|side| side.meta.strides().iter().any(|at| *at > 1 && at % 2 == 1));
    let (warps, depth) =
        if cubes >= MANY_CUBES { (8, 2) } else { (4, if is_ragged { 2 } else { 4 }) };
    let options = PlaneTilingBlueprintOptions {
        row_count: Some(warps),
        partition_k: Some(depth),
        partition_buffering: Some(PartitionBuffering::Single),
        ..Default::default()
    };
    let square = MatmulProblem { m: 1024, n: 1024, ..problem };
    let unused = MatmulVectorSizes { lhs: 1, rhs: 1, out: 1 };
    let (mut tiling, _) = infer_blueprint_plane(
        TileMatmulKind::Cmma,
        &out.client,
        &square,
        WARP,
        types.clone(),
        &unused,
        options,
    )?;
    let stage = tiling.tiling_scheme;
    tiling.check_m_bounds = !m.is_multiple_of(stage.elements_per_stage_along_m() as usize);
    tiling.check_n_bounds = !n.is_multiple_of(stage.elements_per_stage_along_n() as usize);
    tiling.check_k_bounds = !k.is_multiple_of(stage.elements_per_stage_along_k() as usize);

    let strategy = Strategy::SimpleCyclicCmma(BlueprintStrategy::Forced(tiling)).into();
    let [left, right] =
        [left, right].map(|tensor| InputBinding::new(tensor.clone().binding(), elem(tensor)));
    Ok(cubek::matmul::launch::launch_ref(
        &strategy,
        &out.client,
        left,
        right,
        out.clone().binding(),
        &mut types,
    )?)
}
