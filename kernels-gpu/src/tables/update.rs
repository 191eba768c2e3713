//! An optimizer's update: the epilogue of the sum of a row's gradient.

use core::mem::offset_of;

use super::rows::{Table, Vector};
use crate::arch::{self, F64, Params, Quad, Shared, Word};
use crate::math::{Real, power};
use crate::number::{Float, Number, Sum, pairwise, subgroup_sum};
use crate::params::{BeginStepParams, ErrorRecord, Rule, TablesParams};
use crate::reduce::State;
use crate::rounding::{noise, stochastic};
use crate::unroll::unrolled;

/// # Safety
///
/// See the documentation of [`super`].
#[inline(always)]
pub(crate) unsafe fn begin_step(params: Params<BeginStepParams>, _: Shared) {
    // SAFETY: passed on to the caller; one thread does it all.
    unsafe {
        let published = params.status + offset_of!(ErrorRecord, published) as u64;
        if arch::global_thread() != 0 {
            return;
        }
        let number = u64::load(params.steps).wrapping_add(1);
        let factor = if params.rate_factor == 0 { F64::ONE } else { F64::read(params.rate_factor) };
        let correction = |beta: f64| F64::ONE.sub(power(F64::of(beta), number));
        let rate = F64::of(params.rate).mul(factor).mul(correction(params.betas[1]).sqrt());
        if u64::load(published) == 0 {
            number.store(params.steps);
        }
        number.store(params.current);
        rate.div(correction(params.betas[0])).0.store(params.current + 8);
    }
}

/// One step, as a thread applies it to one row.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a, S> {
    params: &'a TablesParams,
    number: u64,
    /// For row-wise Adagrad it becomes the row's own.
    rate: S,
}

/// Each unsafe method needs the row to exist in the table and its state, and be this subgroup's
/// alone.
#[allow(clippy::missing_safety_doc)]
impl<'a, S: Float> Step<'a, S> {
    /// # Safety
    ///
    /// `begin_step` must have run.
    #[inline(always)]
    pub(crate) unsafe fn new(params: &'a TablesParams) -> Self {
        // SAFETY: passed on to the caller.
        let (number, rate) = unsafe { (u64::load(params.current), u64::load(params.current + 8)) };
        Self { params, number, rate: S::of(f64::from_bits(rate)) }
    }

    #[inline(always)]
    fn eps(self) -> S {
        S::widen(self.params.constants[2])
    }

    /// What one vector adds to the sum of a row's squares.
    #[inline(always)]
    pub(crate) fn squares<T: Number<Sum = S>, const ALIGNED: bool>(
        vector: Vector<ALIGNED>,
        grad: &[S; 8],
    ) -> S {
        let mut squares = [S::ZERO; 8];
        unrolled!(at in Quad::BYTES / T::Word::BYTES => {
            squares[at] = if vector.has(at) { grad[at].mul(grad[at]) } else { S::ZERO };
        });
        pairwise::<T, Quad>(squares)
    }

    /// Row-wise Adagrad: adds the mean of the subgroup's `squares` to the `old` state, and has one
    /// thread write that to `state`. All threads of the warp must make this same call.
    #[inline(always)]
    pub(crate) unsafe fn for_row(self, squares: S, width: u32, old: S, state: Option<u64>) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            let total = old.add(subgroup_sum(squares, self.params.subgroup_bits).over(width));
            state.inspect(|address| State::store(total, *address));
            Self { rate: self.rate.div(total.sqrt().add(self.eps())), ..self }
        }
    }

    /// Writes one vector of the state that each element has, if any, and returns the direction in
    /// which the row's vector is to move.
    #[inline(always)]
    pub(crate) unsafe fn direction<T: Number<Sum = S>, const ALIGNED: bool>(
        self,
        (table, row, vector): (Table, u32, Vector<ALIGNED>),
        grad: &[S; 8],
    ) -> [S; 8] {
        let (rule, mut change) = (self.params.rule, *grad);
        let toward = |old: S, new: S, beta: usize| {
            old.add(new.sub(old).mul(S::widen(self.params.constants[beta])))
        };
        if !rule.has_element_states() {
            return change;
        }
        // SAFETY: passed on to the caller.
        unsafe {
            let mut squares = vector.load_wide::<T>(table.array(1), row);
            if rule == Rule::ADAM {
                change = vector.load_wide::<T>(table.array(2), row);
                unrolled!(at in Quad::BYTES / T::Word::BYTES => { change[at] = toward(change[at], grad[at], 0); });
                vector.store_wide::<T>(table.array(2), row, &change);
            }
            unrolled!(at in Quad::BYTES / T::Word::BYTES => {
                let square = grad[at].mul(grad[at]);
                squares[at] = if rule == Rule::ADAM { toward(squares[at], square, 1) } else { squares[at].add(square) };
                change[at] = change[at].div(squares[at].sqrt().add(self.eps()));
            });
            vector.store_wide::<T>(table.array(1), row, &squares);
        }
        change
    }

    /// What the `old` vector at this row and column becomes.
    #[inline(always)]
    pub(crate) fn moved<T: Number<Sum = S>>(
        self,
        (row, column): (u32, u32),
        old: Quad,
        direction: &[S; 8],
    ) -> [S; 8] {
        let mut values = T::unpack_all(old);
        unrolled!(at in Quad::BYTES / T::Word::BYTES => {
            values[at] = values[at].sub(self.rate.mul(direction[at]));
            if T::DROPS > 0 {
                values[at] = stochastic(values[at], T::DROPS, noise(self.number, row, column + at as u32));
            }
        });
        values
    }
}

impl Rule {
    #[inline(always)]
    pub(crate) fn has_element_states(self) -> bool {
        self == Self::ADAGRAD || self == Self::ADAM
    }
}
