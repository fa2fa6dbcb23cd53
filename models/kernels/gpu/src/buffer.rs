//! Making and viewing tensors, and the launch geometry that every kernel shares.

use burn::backend::TensorMetadata;
use burn::tensor::{Bytes, DType, Shape};
use burn_cubecl::kernel::{cast, into_contiguous};
use burn_cubecl::tensor::CubeTensor;
use cubecl::ir::FloatKind;
use cubecl::prelude::*;

/// Units in a cube, unless a kernel says otherwise. Every wgpu device allows this many.
pub(crate) const UNITS: usize = 256;
/// wgpu allows fewer than 65,536 cubes along an axis.
const CUBES_PER_AXIS: usize = 1 << 15;

/// Four values that are loaded together.
pub(crate) type Four<E> = Vector<E, Const<4>>;

/// An uninitialised row-major tensor on the device of `like`. Unlike burn's, its rows are not padded.
pub fn empty(like: &CubeTensor, shape: impl Into<Shape>, dtype: DType) -> CubeTensor {
    let shape = shape.into();
    // Kernels may write whole groups of eight values.
    let handle = like.client.empty(shape.num_elements().next_multiple_of(8) * dtype.size());
    crate::memory::watch(&like.client);
    CubeTensor::new_contiguous(like.client.clone(), like.device.clone(), shape, handle, dtype)
}

/// Copies values to the device of `like`, as a flat tensor of 32-bit `dtype`.
pub fn upload<E: bytemuck::Pod>(like: &CubeTensor, values: &[E], dtype: DType) -> CubeTensor {
    let bytes: &[u8] = bytemuck::cast_slice(values);
    let handle = match bytes.len() % 4 {
        0 => like.client.create_from_slice(bytes),
        odd => like.client.create_from_slice(&[bytes, &[0; 4][odd..]].concat()),
    };
    let shape = [bytes.len().div_ceil(4)].into();
    CubeTensor::new_contiguous(like.client.clone(), like.device.clone(), shape, handle, dtype)
}

/// Overwrites the start of a buffer in place, so that a captured graph reads the new values.
pub fn overwrite<E: bytemuck::Pod>(buffer: &CubeTensor, values: &[E]) {
    let bytes: &[u8] = bytemuck::cast_slice(values);
    assert!(bytes.len() <= buffer.meta.num_elements() * buffer.dtype.size());
    buffer.client.write(&buffer.handle, Bytes::from_bytes_vec(bytes.into()));
}

/// The tensor in `dtype`, row-major with no gaps. It is copied only if it must be.
pub fn dense(tensor: &CubeTensor, dtype: DType) -> CubeTensor {
    into_contiguous(cast(tensor.clone(), dtype))
}

/// A view of a flat buffer from the value `start` on, which must be aligned as the device wants.
pub fn view(buffer: &CubeTensor, start: usize, shape: [usize; 2]) -> CubeTensor {
    let handle = buffer.handle.clone().offset_start((start * buffer.dtype.size()) as u64);
    let (client, device) = (buffer.client.clone(), buffer.device.clone());
    CubeTensor::new_contiguous(client, device, shape.into(), handle, buffer.dtype)
}

/// A view with the last two axes swapped.
pub(crate) fn transposed(tensor: &CubeTensor) -> CubeTensor {
    let (mut view, last) = (tensor.clone(), tensor.rank() - 1);
    view.meta.swap(last - 1, last);
    view
}

/// A view of the first `len` entries along an axis.
pub(crate) fn leading(tensor: &CubeTensor, axis: usize, len: usize) -> CubeTensor {
    let mut view = tensor.clone();
    view.meta.shape[axis] = len;
    view
}

/// A kernel's argument.
pub(crate) fn arg(tensor: &CubeTensor) -> BufferArg {
    tensor.clone().into_buffer_arg()
}

/// The type that a kernel is made for.
pub(crate) fn elem(tensor: &CubeTensor) -> ElemType {
    ElemType::Float(match tensor.dtype {
        DType::BF16 => FloatKind::BF16,
        DType::F16 => FloatKind::F16,
        _ => FloatKind::F32,
    })
}

/// At least this many cubes. A kernel must let the surplus do nothing.
pub(crate) fn cubes(count: usize) -> CubeCount {
    let lines = count.div_ceil(CUBES_PER_AXIS).max(1);
    CubeCount::Static(count.div_ceil(lines) as u32, lines as u32, 1)
}

/// Enough cubes for a unit to each of `count` items.
pub(crate) fn spread(count: usize) -> CubeCount {
    cubes(count.div_ceil(UNITS))
}

/// A cube of [`UNITS`].
pub(crate) fn cube() -> CubeDim {
    CubeDim::new_1d(UNITS as u32)
}
