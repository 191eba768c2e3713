//! Seeded operands with awkward layouts, held both on the device and on the host.

use fastrand::Rng;
use gatherix::{Element, Indices, Tensor, TensorView, TensorViewMut};

use super::On;
use super::model::Layout;

/// 0, unless `GATHERIX_TEST_SEED` asks for other cases and schedules.
pub fn seed() -> u64 {
    std::env::var("GATHERIX_TEST_SEED").map_or(0, |seed| seed.parse().expect("a whole number"))
}

pub fn elements<T: Element>(rng: &mut Rng, len: usize) -> Vec<T> {
    let mut data = vec![T::zeroed(); len];
    rng.fill(bytemuck::cast_slice_mut(&mut data));
    data
}

#[derive(Clone, Copy, PartialEq)]
pub enum Strides {
    /// Row-major, from the start of a buffer or a few elements into it.
    Contiguous,
    /// Often transposed, padded, stepped or reversed, but never overlapping.
    Distinct,
    /// Broadcast too.
    Any,
}

/// A layout of `shape`, and the length of a buffer that has spare elements around it.
pub fn layout(rng: &mut Rng, shape: &[usize], strides: Strides) -> (Layout, usize) {
    let plain = strides == Strides::Contiguous || rng.u8(..3) == 0;
    let one_in = |rng: &mut Rng, n| !plain && rng.u8(..n) == 0;
    let mut inner_first: Vec<usize> = (0..shape.len()).rev().collect();
    if one_in(rng, 3) {
        rng.shuffle(&mut inner_first);
    }
    let offset = if rng.bool() { 16 } else { rng.usize(..16) };
    let mut layout = Layout { shape: shape.to_vec(), strides: vec![0; shape.len()], offset };
    let mut span = 1;
    for dim in inner_first {
        if strides == Strides::Any && one_in(rng, 8) {
            continue;
        }
        if one_in(rng, 4) {
            span += [1, 2, 4, 16, span][rng.usize(..5)];
        }
        layout.strides[dim] = span as isize;
        if one_in(rng, 5) {
            layout.offset += shape[dim].saturating_sub(1) * span;
            layout.strides[dim] *= -1;
        }
        span *= shape[dim].max(1);
    }
    (layout, offset + span + 16)
}

pub struct Operand<T> {
    pub layout: Layout,
    /// What the buffer held when it was made.
    pub host: Vec<T>,
    pub buffer: Tensor<T>,
}

impl<T: Element> Operand<T> {
    pub fn new(on: &On, rng: &mut Rng, shape: &[usize], strides: Strides) -> Self {
        let (layout, len) = layout(rng, shape, strides);
        Self::of(on, layout, elements(rng, len))
    }

    pub fn with(
        on: &On,
        rng: &mut Rng,
        shape: &[usize],
        strides: Strides,
        draw: impl Fn(&mut Rng) -> T,
    ) -> Self {
        let (layout, len) = layout(rng, shape, strides);
        Self::of(on, layout, (0..len).map(|_| draw(rng)).collect())
    }

    fn of(on: &On, layout: Layout, host: Vec<T>) -> Self {
        Self { buffer: on.list(&host), layout, host }
    }

    /// The elements, in row-major order.
    pub fn values(&self) -> Vec<T> {
        self.layout.places().into_iter().map(|place| self.host[place]).collect()
    }

    /// The whole buffer, as it should be once its first elements have become `values`.
    pub fn overwritten(&self, values: &[T]) -> Vec<T> {
        let mut buffer = self.host.clone();
        for (place, value) in self.layout.places().into_iter().zip(values) {
            buffer[place] = *value;
        }
        buffer
    }

    pub fn view(&self) -> TensorView<'_, T> {
        let Layout { shape, strides, offset } = &self.layout;
        self.buffer.view().with_strides(shape, strides, *offset).unwrap()
    }

    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        let Layout { shape, strides, offset } = &self.layout;
        self.buffer.view_mut().with_strides(shape, strides, *offset).unwrap()
    }
}

pub enum Index {
    I32(Operand<i32>),
    U32(Operand<u32>),
    I64(Operand<i64>),
}

impl Index {
    /// `len` entries for `size` rows. In half of all indices, some are -1 or out of range.
    pub fn new(on: &On, rng: &mut Rng, len: usize, size: usize) -> Self {
        let (layout, buffer_len) = layout(rng, &[len], Strides::Any);
        let stray_share = [0.0, 0.0, 0.3, 2.0 / buffer_len as f64][rng.usize(..4)];
        let size = size as i64;
        let strays =
            [-1, -1, size, -size, -size - 1, (1 << 32) + 1, i32::MIN.into(), i64::MIN, i64::MAX];
        let draw = |_| match rng.f64() < stray_share || size == 0 {
            true => strays[rng.usize(..strays.len())],
            false => rng.i64(0..size),
        };
        let values = (0..buffer_len).map(draw).collect();
        Self::of_any_type(on, rng, layout, values)
    }

    /// `entries`, which every type can hold, with any strides.
    pub fn holding(on: &On, rng: &mut Rng, entries: &[i64]) -> Self {
        let (layout, buffer_len) = layout(rng, &[entries.len()], Strides::Distinct);
        let mut values = vec![-7; buffer_len];
        layout.places().into_iter().zip(entries).for_each(|(place, entry)| values[place] = *entry);
        Self::of_any_type(on, rng, layout, values)
    }

    fn of_any_type(on: &On, rng: &mut Rng, layout: Layout, values: Vec<i64>) -> Self {
        match rng.u8(..3) {
            0 => Self::I32(Operand::of(on, layout, values.iter().map(|&v| v as i32).collect())),
            1 => Self::U32(Operand::of(on, layout, values.iter().map(|&v| v as u32).collect())),
            _ => Self::I64(Operand::of(on, layout, values)),
        }
    }

    pub fn values(&self) -> Vec<i64> {
        match self {
            Self::I32(index) => index.values().into_iter().map(i64::from).collect(),
            Self::U32(index) => index.values().into_iter().map(i64::from).collect(),
            Self::I64(index) => index.values(),
        }
    }
}

impl<'a> From<&'a Index> for Indices<'a> {
    fn from(index: &'a Index) -> Self {
        match index {
            Index::I32(index) => index.view().into(),
            Index::U32(index) => index.view().into(),
            Index::I64(index) => index.view().into(),
        }
    }
}
