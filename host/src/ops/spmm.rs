use super::prelude::*;
use super::weights::Weights;
use super::{EdgePlan, Reduction, Saved};

/// The options of [`spmm`] and of its gradients. By default there are no weights.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SpmmOptions<'a, T> {
    weights: Option<Weights<'a, T>>,
}

impl<'a, T: Float> SpmmOptions<'a, T> {
    /// The defaults.
    pub fn new() -> Self {
        Self { weights: None }
    }

    /// Multiplies each edge's row. For `x` of `[n, h, d]` they are `[e]`, `[e, h]` or `[e, h, d]`.
    pub fn weights(self, weights: impl Into<TensorView<'a, T>>) -> Self {
        Self { weights: Some(Weights::new(weights.into())) }
    }

    /// The same with weights of the accumulator's type, such as `f32` for rows of `bf16`.
    pub fn wide_weights(self, weights: impl Into<TensorView<'a, T::Accumulator>>) -> Self {
        Self { weights: Some(Weights::wide(weights.into())) }
    }

    fn after(&self, transform: Transform<'a>) -> Transform<'a> {
        transform.weighted(self.weights_view())
    }

    pub(super) fn weights_view(&self) -> Option<RawView<'a>> {
        self.weights.map(Weights::view)
    }

    /// The gradient of the weights.
    pub(super) fn dots(
        &self,
        grad: TensorView<'a, T>,
        x: TensorView<'a, T>,
        edges: &'a EdgePlan,
        saved: Saved<'a, T>,
    ) -> Result<Sddmm<'a>> {
        let (of_sources, of_targets) = (x.input("x"), grad.input("grad"));
        let (edges, kept) = (
            edges.edges(of_messages(saved)?)?,
            self.weights.map_or(1, |it| it.view().shape().len()),
        );
        Ok(Sddmm { kind: kind_of::<T>(), of_sources, of_targets, edges, kept, is_wide: false })
    }
}

impl<T: Float> Default for SpmmOptions<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

/// What a message makes of its target's gradient.
fn of_messages<T: Float>(saved: Saved<T>) -> Result<Transform> {
    ensure!(
        !matches!(saved, Saved::Source(_)),
        Argument,
        "the reduction must be sum, mean, min or max"
    );
    Ok(saved.transform())
}

forms! {
    /// For each target, the sum, mean, min or max of `weights[e] * x[source[e]]` over its edges.
    ///
    /// No row is stored for an edge. In `f32` and `f64` the bits are those of
    /// [`index_reduce`](crate::index_reduce) on such rows; 16-bit results are rounded once.
    ///
    /// ```
    /// use gatherix::{EdgePlan, PlanOptions, Reduction, SpmmOptions, Stream, Tensor, spmm};
    ///
    /// let stream = Stream::gpu_or_cpu()?;
    /// let source = Tensor::from_vec(&stream, vec![0, 1, 1], &[3])?;
    /// let target = Tensor::from_vec(&stream, vec![1, 1, 0], &[3])?;
    /// let edges = EdgePlan::new(&stream, &source, &target, [2, 2], PlanOptions::new())?;
    /// let x = Tensor::from_vec(&stream, vec![1.0, 10.0], &[2])?;
    /// let weights = Tensor::from_vec(&stream, vec![1.0, 2.0, 0.5], &[3])?;
    ///
    /// let sums = spmm(&stream, &x, &edges, Reduction::Sum, SpmmOptions::new().weights(&weights))?;
    /// assert_eq!(sums.to_vec(&stream)?, [5.0, 21.0]);
    /// # Ok::<(), gatherix::Error>(())
    /// ```
    pub fn spmm, spmm_into, spmm_workspace, spmm_with_arg, spmm_with_arg_into<'a, T: Float>(
        x: impl Into<TensorView<'a, T>>, edges: &'a EdgePlan, reduce: Reduction;
        options: SpmmOptions<'a, T>
    ) -> Tensor<T> {
        let edges = edges.edges(options.after(Transform::none()))?;
        Reduce::new(x.into().input("x"), 0, edges, reduce.fold::<T>())
    }
}

forms! {
    /// The gradient of [`spmm`]'s `x`: a sum over the [flipped](EdgePlan::flip) edges.
    ///
    /// ```
    /// use gatherix::{EdgePlan, PlanOptions, Saved, SpmmOptions, Stream, Tensor, spmm_backward};
    ///
    /// let stream = Stream::gpu_or_cpu()?;
    /// let source = Tensor::from_vec(&stream, vec![0, 1, 1], &[3])?;
    /// let target = Tensor::from_vec(&stream, vec![1, 1, 0], &[3])?;
    /// let edges = EdgePlan::new(&stream, &source, &target, [2, 2], PlanOptions::new())?;
    /// let grad = Tensor::from_vec(&stream, vec![1.0, 8.0], &[2])?;
    ///
    /// let of_x = spmm_backward(&stream, &grad, &edges, Saved::Mean, SpmmOptions::new())?;
    /// assert_eq!(of_x.to_vec(&stream)?, [4.0, 5.0]);
    /// # Ok::<(), gatherix::Error>(())
    /// ```
    pub fn spmm_backward, spmm_backward_into, spmm_backward_workspace<'a, T: Float>(
        grad: impl Into<TensorView<'a, T>>, edges: &'a EdgePlan, saved: Saved<'a, T>;
        options: SpmmOptions<'a, T>
    ) -> Tensor<T> where stream {
        let flipped = edges.flipped(stream, options.after(of_messages(saved)?))?;
        Reduce::new(grad.into().input("grad"), 0, flipped, Reduction::Sum.fold::<T>())
    }
}

forms! {
    /// The gradient of [`spmm`]'s weights, with as many dimensions as those in the options, or else
    /// one. It sums in the order of [`sddmm`](crate::sddmm).
    ///
    /// ```
    /// use gatherix::{EdgePlan, PlanOptions, Saved, SpmmOptions, Stream, Tensor};
    ///
    /// let stream = Stream::gpu_or_cpu()?;
    /// let source = Tensor::from_vec(&stream, vec![0, 1, 1], &[3])?;
    /// let target = Tensor::from_vec(&stream, vec![1, 1, 0], &[3])?;
    /// let edges = EdgePlan::new(&stream, &source, &target, [2, 2], PlanOptions::new())?;
    /// let x = Tensor::from_vec(&stream, vec![1.0, 10.0], &[2])?;
    /// let grad = Tensor::from_vec(&stream, vec![1.0, 8.0], &[2])?;
    ///
    /// let options = SpmmOptions::new();
    /// let of_weights =
    ///     gatherix::spmm_weights_backward(&stream, &grad, &x, &edges, Saved::Sum, options)?;
    /// assert_eq!(of_weights.to_vec(&stream)?, [8.0, 80.0, 10.0]);
    /// # Ok::<(), gatherix::Error>(())
    /// ```
    pub fn spmm_weights_backward, spmm_weights_backward_into,
        spmm_weights_backward_workspace<'a, T: Float>(
        grad: impl Into<TensorView<'a, T>>, x: impl Into<TensorView<'a, T>>, edges: &'a EdgePlan,
        saved: Saved<'a, T>; options: SpmmOptions<'a, T>
    ) -> Tensor<T> {
        options.dots(grad.into(), x.into(), edges, saved)?
    }
}

forms! {
    /// [`spmm_weights_backward`] for [wide weights](SpmmOptions::wide_weights): the sums are not
    /// rounded to `T`.
    pub fn spmm_wide_weights_backward, spmm_wide_weights_backward_into,
        spmm_wide_weights_backward_workspace<'a, T: Float>(
        grad: impl Into<TensorView<'a, T>>, x: impl Into<TensorView<'a, T>>, edges: &'a EdgePlan,
        saved: Saved<'a, T>; options: SpmmOptions<'a, T>
    ) -> Tensor<T::Accumulator> {
        Sddmm { is_wide: true, ..options.dots(grad.into(), x.into(), edges, saved)? }
    }
}
