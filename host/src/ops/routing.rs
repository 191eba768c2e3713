use super::edge_plan::plan_memory;
use super::prelude::*;
use super::{EdgePlan, PlanOptions, Reduction, Saved, SpmmOptions, spmm, spmm_backward};
use crate::problem::UnpermuteGradient;
use crate::tensor::{Adjacency, IndexElement};

/// The way of tokens to the experts that they chose, and back. Nothing waits for the GPU.
///
/// Each choice has a *place*: the choices of expert 0 come first, in the order in which they stand.
/// Under [`Bounds::Fill`] a choice out of range is dropped, and has one of the last places.
///
/// ```
/// use gatherix::{PlanOptions, Routing, SpmmOptions, Stream, Tensor};
///
/// let stream = Stream::gpu_or_cpu()?;
/// let choice = Tensor::from_vec(&stream, vec![2, 0, 1, 2], &[2, 2])?;
/// let routing = Routing::new(&stream, &choice, 3, PlanOptions::new())?;
/// assert_eq!(routing.offsets().to_vec(&stream)?, [0, 1, 2, 4]);
///
/// let tokens = Tensor::from_vec(&stream, vec![1.0, 10.0], &[2])?;
/// let sent = routing.permute(&stream, &tokens)?;
/// assert_eq!(sent.to_vec(&stream)?, [1.0, 10.0, 1.0, 10.0]);
/// let weights = Tensor::from_vec(&stream, vec![0.5, 0.25, 1.0, 1.0], &[4])?;
/// let back = routing.unpermute(&stream, &sent, SpmmOptions::new().weights(&weights))?;
/// assert_eq!(back.to_vec(&stream)?, [0.75, 20.0]);
/// # Ok::<(), gatherix::Error>(())
/// ```
#[derive(Debug)]
pub struct Routing {
    edges: EdgePlan,
    offsets: Tensor<i64>,
}

impl Routing {
    /// `choice` is `[tokens, k]`, among so many `experts`.
    pub fn new<'a, I: IndexElement>(
        stream: &Stream,
        choice: impl Into<TensorView<'a, I>>,
        experts: usize,
        options: PlanOptions,
    ) -> Result<Self> {
        call(&"Routing", |operator| {
            let choice = choice.into();
            let &[tokens, _] = choice.shape() else {
                return Err(crate::error::error!(
                    Shape,
                    "choice must be [tokens, k], but has shape {:?}",
                    choice.shape()
                ));
            };
            let (len, mut copy) = (choice.len(), None);
            if !choice.is_contiguous() {
                let copy = copy.insert(Tensor::<I>::for_output(
                    stream,
                    Layout::contiguous(choice.shape(), size_of::<I>())?,
                )?);
                let to = copy.view_mut().output("a copy");
                Recorder::run(stream, operator, None, |recorder| {
                    recorder.copy(choice.input("choice"), to)
                })?;
            }
            let flat = copy.as_ref().map_or(choice, Tensor::view).reshape(&[len])?;
            let choice =
                IndexMap::new(Indices::from(flat).named("choice"), experts, options.bounds)?;
            choice.check_sortable()?;

            let memory = |rows| plan_memory(stream, Adjacency::layout(len, rows, stream.device())?);
            let (mut by_place, mut by_token) = (memory(len)?, memory(tokens)?);
            let mut offsets = Tensor::list_for_output(stream, experts + 1)?;
            let route = Route {
                choice,
                tokens,
                offsets: offsets.view_mut().output("offsets"),
                by_token: by_token.view_mut().output("the tokens' edges"),
                by_place: by_place.view_mut().output("the places' edges"),
            };
            let list = route.allocate(stream, operator)?;
            let edges =
                EdgePlan::of(list, &choice, [len, tokens], [Some(by_place), Some(by_token)]);
            Ok(Self { edges, offsets })
        })
    }

    /// Expert `i` has the places `offsets[i]..offsets[i + 1]`.
    pub fn offsets(&self) -> &Tensor<i64> {
        &self.offsets
    }

    /// An edge for each choice, in row-major order, from its place to its token. With these,
    /// [`spmm`] is [`unpermute`](Self::unpermute), and has its `_into` form and the gradient of its
    /// weights.
    pub fn edges(&self) -> &EdgePlan {
        &self.edges
    }

    /// For each place its token's row of `x`, or zeros for a dropped choice.
    pub fn permute<'a, T: Element>(
        &'a self,
        stream: &Stream,
        x: impl Into<TensorView<'a, T>>,
    ) -> Result<Tensor<T>> {
        call(&"Routing::permute", |operator| {
            self.gather(stream, x.into())?.allocate(stream, operator)
        })
    }

    /// [`permute`](Self::permute) into `out`. It needs no workspace.
    pub fn permute_into<'a, T: Element>(
        &'a self,
        stream: &Stream,
        x: impl Into<TensorView<'a, T>>,
        out: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        call(&"Routing::permute", |operator| {
            self.gather(stream, x.into())?.run(stream, operator, out.into().output("out"), None)
        })
    }

    fn gather<'a, T: Element>(
        &'a self,
        stream: &Stream,
        x: TensorView<'a, T>,
    ) -> Result<Permute<'a>> {
        Ok(Permute {
            table: x.input("x"),
            dim: 0,
            edges: self.edges.flipped(stream, Transform::none())?,
        })
    }

    /// The gradient of [`permute`](Self::permute)'s `x`.
    pub fn permute_backward<'a, T: Float>(
        &'a self,
        stream: &Stream,
        grad: impl Into<TensorView<'a, T>>,
    ) -> Result<Tensor<T>> {
        self.unpermute(stream, grad, SpmmOptions::new())
    }

    /// For each token, the sum of its places' rows of `y`, in the order of its choices. The weights
    /// are one list, of all choices in row-major order.
    pub fn unpermute<'a, T: Float>(
        &'a self,
        stream: &Stream,
        y: impl Into<TensorView<'a, T>>,
        options: SpmmOptions<'a, T>,
    ) -> Result<Tensor<T>> {
        spmm(stream, y, &self.edges, Reduction::Sum, options)
    }

    /// The gradient of [`unpermute`](Self::unpermute)'s `y`.
    pub fn unpermute_backward<'a, T: Float>(
        &'a self,
        stream: &Stream,
        grad: impl Into<TensorView<'a, T>>,
        options: SpmmOptions<'a, T>,
    ) -> Result<Tensor<T>> {
        spmm_backward(stream, grad, &self.edges, Saved::Sum, options)
    }

    /// The gradients of [`unpermute`](Self::unpermute)'s `y` and of its weights, which for wide rows
    /// take one pass. The second is not rounded to `T`.
    pub fn unpermute_gradients<'a, T: Float>(
        &'a self,
        stream: &Stream,
        grad: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorView<'a, T>>,
        options: SpmmOptions<'a, T>,
    ) -> Result<(Tensor<T>, Tensor<T::Accumulator>)> {
        call(&"Routing::unpermute_gradients", |operator| {
            let dots = options.dots(grad.into(), y.into(), &self.edges, Saved::Sum)?;
            let (dots, weights) = (Sddmm { is_wide: true, ..dots }, options.weights_view());
            let mut second = Tensor::for_output(stream, dots.result()?)?;
            let of_weights = second.view_mut().output("the weights' gradient");
            let first =
                UnpermuteGradient { dots, weights, of_weights }.allocate(stream, operator)?;
            Ok((first, second))
        })
    }
}
