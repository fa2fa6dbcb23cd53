//! One kernel that moves rows: between layouts and types, through a table, and into a sum.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::buffer::{arg, cube, dense, elem, empty, spread};

/// In a table of rows: there is none. It is read as zeros, and not written.
pub(crate) const NO_ROW: u32 = u32::MAX;

/// Where the `[rows, heads, width]` values of a copy stand in a tensor, counted in values.
#[derive(Clone, Copy)]
pub(crate) struct RowView<'a> {
    pub tensor: &'a CubeTensor,
    pub start: usize,
    pub row_stride: usize,
    pub head_stride: usize,
    /// A table, and where in it the number of each row is looked up.
    pub table: Option<(&'a CubeTensor, usize)>,
}

/// How the values are copied.
#[derive(Clone, Copy)]
pub(crate) struct Copy {
    shape: [usize; 3],
    /// Rows from here on are zeros.
    filled: usize,
    factor: f32,
    add: bool,
}

#[derive(CubeType, CubeLaunch)]
struct Side {
    start: usize,
    row_stride: usize,
    head_stride: usize,
    table: ComptimeOption<Box<[u32]>>,
    table_start: usize,
}

impl<'a> RowView<'a> {
    /// A matrix from row `first` on, with heads of `width` side by side.
    pub fn rows(tensor: &'a CubeTensor, first: usize, width: usize) -> Self {
        let row_stride = tensor.shape()[1];
        Self { tensor, start: first * row_stride, row_stride, head_stride: width, table: None }
    }

    /// A tensor that holds one head after another, each as rows of `width`.
    pub fn by_head(tensor: &'a CubeTensor, width: usize) -> Self {
        let head_stride = tensor.meta.strides()[0];
        Self { tensor, start: 0, row_stride: width, head_stride, table: None }
    }

    fn side(&self, lanes: usize) -> SideLaunch {
        let (table, table_start) = self.table.unzip();
        SideLaunch::new(
            self.start / lanes,
            self.row_stride / lanes,
            self.head_stride / lanes,
            table.map(arg).into(),
            table_start.unwrap_or(0),
        )
    }
}

impl Copy {
    pub fn new(shape: [usize; 3]) -> Self {
        Self { shape, filled: shape[0], factor: 1.0, add: false }
    }

    /// Appends rows of zeros, up to `rows`.
    pub fn padded(self, rows: usize) -> Self {
        Self { shape: [rows, self.shape[1], self.shape[2]], ..self }
    }

    pub fn times(self, factor: f32) -> Self {
        Self { factor, ..self }
    }

    /// Adds to what is there, if `add`.
    pub fn adding(self, add: bool) -> Self {
        Self { add, ..self }
    }

    pub fn run(self, from: RowView, to: RowView) {
        let [rows, heads, width] = self.shape;
        let strides = [from, to].map(|place| place.start | place.row_stride | place.head_stride);
        let lanes = if (width | strides[0] | strides[1]).is_multiple_of(4) { 4 } else { 1 };
        copy_rows::launch(
            &to.tensor.client,
            spread(rows * heads * width / lanes),
            cube(),
            lanes,
            arg(from.tensor),
            from.side(lanes),
            arg(to.tensor),
            to.side(lanes),
            rows,
            self.filled,
            heads,
            width / lanes,
            self.factor,
            u32::from(self.add),
            [from, to].map(|place| place.table.is_some()),
            [elem(from.tensor), elem(to.tensor)],
        );
    }
}

/// Overwrites the rows of `matrix` from `first` on.
pub fn set_rows(matrix: &CubeTensor, first: usize, rows: &CubeTensor) {
    let [count, width] = rows.shape().dims();
    let rows = dense(rows, rows.dtype);
    Copy::new([count, 1, width])
        .run(RowView::rows(&rows, 0, width), RowView::rows(matrix, first, width));
}

/// `count` rows from `first` on, times `factor`, as a new matrix.
pub(crate) fn take_rows(
    matrix: &CubeTensor,
    first: usize,
    count: usize,
    factor: f32,
) -> CubeTensor {
    let width = matrix.shape()[1];
    let rows = empty(matrix, [count, width], matrix.dtype);
    let copy = Copy::new([count, 1, width]).times(factor);
    copy.run(RowView::rows(matrix, first, width), RowView::rows(&rows, 0, width));
    rows
}

/// Adds `term` to `sum`, in place.
pub(crate) fn add(sum: &CubeTensor, term: &CubeTensor) {
    let [count, width] = sum.shape().dims();
    let copy = Copy::new([count, 1, width]).adding(true);
    copy.run(RowView::rows(term, 0, width), RowView::rows(sum, 0, width));
}

/// Adds a dense `term` to the values of `sums` from `start` on, in place.
pub fn add_at(sums: &CubeTensor, start: usize, term: &CubeTensor) {
    let (term, len) = (dense(term, term.dtype), term.meta.num_elements());
    assert!(start + len <= sums.meta.num_elements());
    let place =
        |tensor, start| RowView { tensor, start, row_stride: 0, head_stride: 0, table: None };
    Copy::new([1, 1, len]).adding(true).run(place(&term, 0), place(sums, start));
}

/// A matrix of zeros on the device of `like`, which holds floats.
pub(crate) fn zeros(like: &CubeTensor, [rows, width]: [usize; 2], dtype: DType) -> CubeTensor {
    let matrix = empty(like, [rows, width], dtype);
    let to = RowView::rows(&matrix, 0, width);
    Copy::new([0, 1, width]).padded(rows).run(RowView { tensor: like, ..to }, to);
    matrix
}

/// `add` is no compile-time switch, so that the kernel always counts as reading `to`. CubeCL forgets
/// that a buffer's earlier writer failed as soon as a kernel writes it without reading it.
///
/// `_has_table` is for the cache on disk, whose key says how many options are present, and not which.
/// Any kernel whose options can trade places needs the like.
#[cube(launch)]
fn copy_rows<From: Float, To: Float, N: Size>(
    from: &[Vector<From, N>],
    from_side: &Side,
    to: &mut [Vector<To, N>],
    to_side: &Side,
    rows: usize,
    filled: usize,
    heads: usize,
    width: usize,
    factor: f32,
    add: u32,
    #[comptime] _has_table: [bool; 2],
    #[define(From, To)] _types: [ElemType; 2],
) {
    let (column, line) = (ABSOLUTE_POS % width, ABSOLUTE_POS / width);
    let (head, row) = (line % heads, line / heads);
    if row < rows {
        let mut value = Vector::<f32, N>::new(0.0f32);
        if row < filled {
            let source = look_up(from_side, row);
            if source != NO_ROW {
                let at = offset(from_side, source, head) + column;
                value = Vector::cast_from(from[at]) * Vector::new(factor);
            }
        }
        let target = look_up(to_side, row);
        if target != NO_ROW {
            let at = offset(to_side, target, head) + column;
            if add != 0 {
                value += Vector::cast_from(to[at]);
            }
            to[at] = Vector::cast_from(value);
        }
    }
}

#[cube]
fn look_up(side: &Side, row: usize) -> u32 {
    #[comptime]
    match &side.table {
        ComptimeOption::Some(table) => table[side.table_start + row],
        ComptimeOption::None => row as u32,
    }
}

#[cube]
fn offset(side: &Side, row: u32, head: usize) -> usize {
    side.start + row as usize * side.row_stride + head * side.head_stride
}
