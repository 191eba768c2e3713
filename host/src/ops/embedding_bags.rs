use std::fmt;
use std::marker::PhantomData;

use super::prelude::*;
use super::weights::Weights;
use super::{BagOptions, Reduction};

pub use crate::problem::Optimizer;

fn tables_of<'a, T: Float>(
    list: Vec<Table<'a>>,
    mode: Reduction,
    bounds: Bounds,
) -> Result<Tables<'a>> {
    ensure!(
        matches!(mode, Reduction::Sum | Reduction::Mean),
        Argument,
        "the mode must be sum or mean"
    );
    Ok(Tables { kind: kind_of::<T>(), list: list.into(), bounds, is_mean: mode == Reduction::Mean })
}

fn pool<'a, T: Float>(
    tables: impl IntoIterator<Item: Into<TensorView<'a, T>>>,
    [index, offsets]: [Indices<'a>; 2],
    mode: Reduction,
    options: BagOptions<'a, T>,
) -> Result<Pool<'a>> {
    let list = (0..)
        .zip(tables)
        .map(|(number, it)| Table::new(it.into().input(Name("tables", Some(number)))));
    let bags = Bags { index, offsets, weights: options.weights.map(Weights::view) };
    Ok(Pool {
        tables: tables_of::<T>(list.collect(), mode, options.bounds)?,
        bags,
        is_wide: false,
        kept: None,
    })
}

forms! {
    /// [`embedding_bag`](crate::embedding_bag) for many `[rows, width]` tables in one call, with
    /// the same bits. The mode is a sum or a mean.
    ///
    /// The bags of table 0 come first, then those of table 1, so there are `tables * batch + 1`
    /// offsets. The result is `[batch, sum of the widths]`. A bad index or offset names its table.
    /// From [tables in host memory](crate::HostTable::on_device), each distinct row crosses the bus
    /// once.
    ///
    /// ```
    /// use gatherix::{BagOptions, Reduction, Stream, Tensor, embedding_bags};
    ///
    /// let stream = Stream::gpu_or_cpu()?;
    /// let users = Tensor::from_vec(&stream, vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let items = Tensor::from_vec(&stream, vec![10.0, 20.0, 30.0], &[3, 1])?;
    /// let index = Tensor::from_vec(&stream, vec![1, 0, 2], &[3])?;
    /// let offsets = Tensor::from_vec(&stream, vec![0, 1, 3], &[3])?;
    ///
    /// let options = BagOptions::new();
    /// let pooled = embedding_bags(&stream, [&users, &items], &index, &offsets, Reduction::Sum, options)?;
    /// assert_eq!(pooled.to_vec(&stream)?, [3.0, 4.0, 40.0]);
    /// # Ok::<(), gatherix::Error>(())
    /// ```
    pub fn embedding_bags, embedding_bags_into, embedding_bags_workspace<'a, T: Float>(
        tables: impl IntoIterator<Item: Into<TensorView<'a, T>>>, index: impl Into<Indices<'a>>,
        offsets: impl Into<Indices<'a>>, mode: Reduction; options: BagOptions<'a, T>
    ) -> Tensor<T> {
        pool(tables, [index.into(), offsets.into()], mode, options)?
    }
}

forms! {
    /// The gradient of the weights of [`embedding_bags`]. That of its tables is never stored:
    /// [`train_tables`] applies it.
    pub fn embedding_bags_weights_backward, embedding_bags_weights_backward_into,
    embedding_bags_weights_backward_workspace<'a, T: Float>(
        grad: impl Into<TensorView<'a, T>>, tables: impl IntoIterator<Item: Into<TensorView<'a, T>>>,
        index: impl Into<Indices<'a>>, offsets: impl Into<Indices<'a>>; options: BagOptions<'a, T>
    ) -> Tensor<T> {
        let pool = pool(tables, [index.into(), offsets.into()], Reduction::Sum, options)?;
        BagDots(pool, grad.into().input("grad"))
    }
}

/// A table and its optimizer's state, borrowed for [`train_tables`].
pub struct TrainedTable<'a, T>(Vec<RawView<'a>>, PhantomData<&'a mut T>);

impl<'a, T: Float> TrainedTable<'a, T> {
    /// The `[rows, width]` table, with no state.
    pub fn new(rows: impl Into<TensorViewMut<'a, T>>) -> Self {
        Self(vec![rows.into().output("")], PhantomData)
    }

    /// Adds the next state that the [`Optimizer`] keeps, which starts out as zeros. It has the
    /// table's shape, or `[rows, 1]` if it is row-wise.
    #[must_use]
    pub fn state(mut self, state: impl Into<TensorViewMut<'a, T::Accumulator>>) -> Self {
        self.0.push(state.into().output(""));
        self
    }

    fn numbered(&self, number: usize) -> Result<Table<'a>> {
        ensure!(
            self.0.len() <= 3,
            Argument,
            "no optimizer keeps the {} states of tables[{number}]",
            self.0.len() - 1
        );
        let named =
            |at: usize, name| self.0.get(at).map(|view| view.named(Name(name, Some(number))));
        let state = [named(1, "the first state of tables"), named(2, "the second state of tables")];
        Ok(Table { state, ..Table::new(self.0[0].named(Name("tables", Some(number)))) })
    }
}

impl<T> fmt::Debug for TrainedTable<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrainedTable").field("shape", &self.0[0].shape()).finish_non_exhaustive()
    }
}

/// One call of [`embedding_bags`], with the gradient of its result.
#[derive(Clone, Copy)]
pub struct BagsGradient<'a, T>(Bags<'a>, RawView<'a>, PhantomData<&'a T>);

impl<'a, T: Float> BagsGradient<'a, T> {
    /// For a call that had no weights.
    pub fn new(
        grad: impl Into<TensorView<'a, T>>,
        index: impl Into<Indices<'a>>,
        offsets: impl Into<Indices<'a>>,
    ) -> Self {
        let bags = Bags { index: index.into(), offsets: offsets.into(), weights: None };
        Self(bags, grad.into().input("grad"), PhantomData)
    }

    /// Gives it the call's weights, as accumulators.
    #[must_use]
    pub fn weights(self, weights: impl Into<TensorView<'a, T::Accumulator>>) -> Self {
        Self(Bags { weights: Some(weights.into().input("weights")), ..self.0 }, self.1, self.2)
    }
}

impl<T> fmt::Debug for BagsGradient<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BagsGradient").field("shape", &self.1.shape()).finish_non_exhaustive()
    }
}

/// The options of [`train_tables`]. By default the lookups were sums, and a bad index is an error.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TrainOptions<'a> {
    optimizer: Optimizer,
    rate: f64,
    rate_factor: Option<TensorView<'a, f64>>,
    mode: Reduction,
    bounds: Bounds,
}

impl<'a> TrainOptions<'a> {
    /// The defaults, with this learning rate.
    pub fn new(optimizer: Optimizer, rate: f64) -> Self {
        Self { optimizer, rate, rate_factor: None, mode: Reduction::Sum, bounds: Bounds::Error }
    }

    /// Sets the mode that the lookups had.
    pub fn mode(self, mode: Reduction) -> Self {
        Self { mode, ..self }
    }

    /// Sets the policy that they had.
    pub fn bounds(self, bounds: Bounds) -> Self {
        Self { bounds, ..self }
    }

    /// Multiplies the rate by one number on the device, which may change between a graph's replays.
    pub fn rate_factor(self, factor: impl Into<TensorView<'a, f64>>) -> Self {
        Self { rate_factor: Some(factor.into()), ..self }
    }

    fn step<T: Float>(
        self,
        tables: &[TrainedTable<'a, T>],
        lookups: &[BagsGradient<'a, T>],
    ) -> Result<TrainTables<'a>> {
        let list = (0..)
            .zip(tables)
            .map(|(number, table)| table.numbered(number))
            .collect::<Result<_>>()?;
        Ok(TrainTables {
            tables: tables_of::<T>(list, self.mode, self.bounds)?,
            lookups: lookups.iter().map(|it| (it.0, it.1)).collect(),
            optimizer: self.optimizer,
            rate: self.rate,
            rate_factor: self.rate_factor.map(|it| it.input("rate_factor")),
        })
    }
}

const TRAIN: &&str = &"train_tables";

/// One step of an optimizer: sums the gradient of each row that the `lookups` used, in their order,
/// and updates that row in the same pass. No other row is touched.
///
/// `steps` is one number, which counts the steps from 0. Rows of 16 bits are rounded
/// stochastically, from that count, the row and the column. After a bad index or offset nothing has
/// changed.
///
/// ```
/// use gatherix::{BagsGradient, Optimizer, Stream, Tensor, TrainOptions, TrainedTable, train_tables};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let mut table = Tensor::from_vec(&stream, vec![1.0f32, 2.0, 3.0], &[3, 1])?;
/// let (mut state, mut steps) = (Tensor::zeros(&stream, &[3, 1])?, Tensor::zeros(&stream, &[1])?);
/// let index = Tensor::from_vec(&stream, vec![2, 2], &[2])?;
/// let offsets = Tensor::from_vec(&stream, vec![0, 2], &[2])?;
/// let grad = Tensor::from_vec(&stream, vec![4.0], &[1, 1])?;
///
/// let mut tables = [TrainedTable::new(&mut table).state(&mut state)];
/// let options = TrainOptions::new(Optimizer::RowWiseAdagrad { eps: 0.0 }, 0.5);
/// train_tables(&stream, &mut tables, &[BagsGradient::new(&grad, &index, &offsets)], &mut steps, options)?;
/// assert_eq!((table.to_vec(&stream)?, state.to_vec(&stream)?), (vec![1.0, 2.0, 2.5], vec![0.0, 0.0, 64.0]));
/// # Ok::<(), gatherix::Error>(())
/// ```
pub fn train_tables<'a, T: Float>(
    stream: &Stream,
    tables: &mut [TrainedTable<'a, T>],
    lookups: &[BagsGradient<'a, T>],
    steps: impl Into<TensorViewMut<'a, i64>>,
    options: TrainOptions<'a>,
) -> Result<()> {
    let steps = steps.into().output("steps");
    call(TRAIN, |operator| options.step(tables, lookups)?.run(stream, operator, steps, None))
}

/// [`train_tables`] with the caller's workspace.
pub fn train_tables_into<'a, T: Float>(
    stream: &Stream,
    tables: &mut [TrainedTable<'a, T>],
    lookups: &[BagsGradient<'a, T>],
    steps: impl Into<TensorViewMut<'a, i64>>,
    workspace: Workspace,
    options: TrainOptions<'a>,
) -> Result<()> {
    let steps = steps.into().output("steps");
    call(TRAIN, |operator| {
        options.step(tables, lookups)?.run(stream, operator, steps, Some(workspace))
    })
}

/// The bytes of [`Workspace`] that [`train_tables_into`] needs.
pub fn train_tables_workspace<'a, T: Float>(
    stream: &Stream,
    tables: &[TrainedTable<'a, T>],
    lookups: &[BagsGradient<'a, T>],
    options: TrainOptions<'a>,
) -> Result<usize> {
    call(TRAIN, |operator| options.step(tables, lookups)?.workspace(stream, operator))
}
