//! Seeded calls of the operators on a graph's edges, and of the softmaxes.

use gatherix::Reduction::*;
use gatherix::*;

use super::calls::{Sizes, Written, both_forms, bytes};
use super::draw::Draw;
use crate::support::numbers::Summable;

fn edges(draw: &mut Draw, sizes: &Sizes) -> Result<EdgePlan> {
    let (stream, options) = (draw.stream, PlanOptions::new().bounds(draw.bounds()));
    let (source, sources) = (draw.bare_index(sizes.len, sizes.rows)?, draw.count(sizes.rows));
    let plan = if draw.rng.bool() {
        let (target, targets) =
            (draw.bare_index(sizes.len, sizes.groups)?, draw.count(sizes.groups));
        EdgePlan::new(stream, source.view()?, target.view()?, [sources, targets], options)?
    } else {
        EdgePlan::from_csr(
            stream,
            draw.offsets(sizes.groups, sizes.len)?.view()?,
            source.view()?,
            sources,
            options,
        )?
    };
    stream.synchronize().map(|()| plan)
}

pub fn messages<T: Summable<Accumulator: Summable> + Float>(
    draw: &mut Draw,
    sizes: &Sizes,
) -> Written {
    let (stream, edges) = (draw.stream, &edges(draw, sizes)?);
    let (x, grad) = (
        draw.numbers::<T>(&sizes.of_rows(sizes.rows))?,
        draw.numbers::<T>(&sizes.of_rows(sizes.groups))?,
    );
    let rank = draw.rng.usize(1..=sizes.slice.len() + 1);
    let weights = draw.numbers::<T>(&sizes.of_rows(sizes.len)[..rank])?;
    let arg =
        draw.strided(&sizes.of_rows(sizes.groups), |rng, _| rng.i64(-2..sizes.len as i64 + 2))?;
    let (x, grad, weights) = (x.view()?, grad.view()?, weights.view()?);
    let options = draw.pick(&[SpmmOptions::new(), SpmmOptions::new().weights(weights)]);
    let (how, saved) = (
        draw.pick(&[Sum, Sum, Mean, Min, Max, Prod]),
        draw.pick(&[Saved::Sum, Saved::Mean, Saved::Arg(arg.view()?)]),
    );
    let result = match draw.rng.u8(..8) {
        0 | 1 => {
            return both_forms!(draw, spmm, spmm_into, spmm_workspace, (x, edges, how), options);
        }
        2 => spmm_backward(stream, grad, edges, saved, options),
        3 => spmm_weights_backward(stream, grad, x, edges, saved, options),
        4 => sddmm(stream, x, grad, edges, SddmmOptions::new()),
        5 => sddmm_backward(stream, weights, grad, edges, SddmmOptions::new()),
        6 => {
            let square =
                &self::edges(draw, &Sizes { groups: sizes.rows, slice: vec![], ..*sizes })?;
            let (narrow, wide) =
                (square.gcn_weights::<f32>(stream)?, square.gcn_weights::<f64>(stream)?);
            return Ok([bytes(draw, &narrow)?, bytes(draw, &wide)?].concat());
        }
        _ => {
            let (k, experts) = (draw.extent(4), draw.count(sizes.groups));
            let choice =
                draw.strided(&[sizes.rows, k], |rng, _| rng.i32(-1..sizes.groups as i32 + 1))?;
            let routing = Routing::new(
                stream,
                choice.view()?,
                experts,
                PlanOptions::new().bounds(draw.bounds()),
            )?;
            stream.synchronize()?;
            let (sent, weights) =
                (routing.permute(stream, x)?, draw.numbers::<T>(&[sizes.rows * k])?);
            let options = SpmmOptions::new().weights(weights.view()?);
            let (of_sent, of_weights) = routing.unpermute_gradients(stream, x, &sent, options)?;
            let back = routing.permute_backward(stream, &of_sent)?;
            return Ok([bytes(draw, &back)?, bytes(draw, &of_weights)?].concat());
        }
    };
    bytes(draw, &result?)
}

pub fn attention<T: Summable<Accumulator: Summable> + Float>(
    draw: &mut Draw,
    sizes: &Sizes,
) -> Written {
    let (stream, edges, heads) = (draw.stream, &edges(draw, sizes)?, draw.extent(5));
    let budget = (20_000 / (heads * sizes.len.max(sizes.rows).max(sizes.groups)).max(1)).min(300);
    let (width, key, [sources, targets]) =
        (draw.extent(budget), draw.extent(budget), [sizes.rows, sizes.groups]);
    let masked = |rng: &mut fastrand::Rng, _| {
        if rng.u8(..4) == 0 { T::near(f64::NEG_INFINITY) } else { T::draw(rng) }.widen()
    };
    let (bias, weights) =
        (draw.strided(&[sizes.len, heads], masked)?, draw.numbers(&[sizes.len, heads])?);
    let (values, grad) = (
        draw.numbers::<T>(&[sources, heads, width])?,
        draw.numbers::<T>(&[targets, heads, width])?,
    );
    let (values, grad, plain) = (values.view()?, grad.view()?, AttentionOptions::new());
    let options = draw.pick(&[plain, plain.weights(weights.view()?), plain.bias(bias.view()?)]);
    // The forward call with strided outputs, and the gradient in both forms.
    macro_rules! written {
        ($into:ident, $size:ident, $backward:ident, $backward_into:ident, $backward_size:ident, $a:expr, $b:expr, $c:expr) => {{
            let (a, b, c) = ($a, $b, $c);
            let scratch = |bytes| Tensor::from_vec(stream, vec![0xA5u8; bytes], &[bytes]);
            let (mut out, mut kept) = (
                draw.numbers::<T>(&[targets, heads, width])?,
                draw.numbers::<T::Accumulator>(&[targets, heads, 2])?,
            );
            let mut memory = scratch($size(stream, a, b, c, edges, options)?)?;
            $into(
                stream,
                a,
                b,
                c,
                edges,
                out.view_mut()?,
                kept.view_mut()?,
                Workspace::new(&mut memory),
                options,
            )?;
            let saved = (out.view()?, kept.view()?);
            let grads = $backward(stream, grad, saved, a, b, c, edges, options)?;
            let mut outs =
                (draw.numbers(a.shape())?, draw.numbers(b.shape())?, draw.numbers(c.shape())?);
            let mut memory =
                scratch($backward_size(stream, grad, saved, a, b, c, edges, options)?)?;
            let views = (outs.0.view_mut()?, outs.1.view_mut()?, outs.2.view_mut()?);
            $backward_into(
                stream,
                grad,
                saved,
                a,
                b,
                c,
                edges,
                views,
                [None, None],
                Workspace::new(&mut memory),
                options,
            )?;
            let of_edges = grads.bias.or(grads.weights).map_or(Ok(vec![]), |it| bytes(draw, &it));
            [
                bytes(draw, &out.buffer)?,
                bytes(draw, &kept.buffer)?,
                of_edges?,
                bytes(draw, &grads.inputs.0)?,
                bytes(draw, &grads.inputs.1)?,
                bytes(draw, &grads.inputs.2)?,
                bytes(draw, &outs.0.buffer)?,
                bytes(draw, &outs.1.buffer)?,
                bytes(draw, &outs.2.buffer)?,
            ]
            .concat()
        }};
    }
    Ok(match draw.rng.u8(..3) {
        0 => {
            let (a, b) = (
                draw.numbers::<T::Accumulator>(&[sources, heads])?,
                draw.numbers::<T::Accumulator>(&[targets, heads])?,
            );
            written!(
                gat_attention_into,
                gat_attention_workspace,
                gat_attention_backward,
                gat_attention_backward_into,
                gat_attention_backward_workspace,
                a.view()?,
                b.view()?,
                values
            )
        }
        1 => {
            let (b, c) = (
                draw.numbers::<T>(&[targets, heads, width])?,
                draw.numbers::<T::Accumulator>(&[heads, width])?,
            );
            written!(
                gatv2_attention_into,
                gatv2_attention_workspace,
                gatv2_attention_backward,
                gatv2_attention_backward_into,
                gatv2_attention_backward_workspace,
                values,
                b.view()?,
                c.view()?
            )
        }
        _ => {
            let (a, b) = (
                draw.numbers::<T>(&[targets, heads, key])?,
                draw.numbers::<T>(&[sources, heads, key])?,
            );
            written!(
                dot_attention_into,
                dot_attention_workspace,
                dot_attention_backward,
                dot_attention_backward_into,
                dot_attention_backward_workspace,
                a.view()?,
                b.view()?,
                values
            )
        }
    })
}

pub fn softmax<T: Summable + Float>(draw: &mut Draw, sizes: &Sizes) -> Written {
    let (stream, shape) = (draw.stream, sizes.along(sizes.len));
    let options = SoftmaxOptions::new().bounds(draw.bounds()).log(draw.rng.bool());
    let score = |rng: &mut fastrand::Rng, _| {
        if rng.u8(..8) == 0 { T::near(f64::NEG_INFINITY) } else { T::draw(rng) }
    };
    let (scores, grad) = (draw.strided(&shape, score)?, draw.numbers::<T>(&shape)?);
    let (index, offsets) =
        (draw.index(sizes.len, sizes.rows)?, draw.offsets(sizes.groups, sizes.len)?);
    let (scores, grad, index, offsets) =
        (scores.view()?, grad.view()?, index.view()?, offsets.view()?);
    let (dim, size) = (sizes.dim(draw), draw.count(sizes.rows));
    let result = match draw.rng.u8(..4) {
        0 => {
            return both_forms!(
                draw,
                index_softmax,
                index_softmax_into,
                index_softmax_workspace,
                (scores, dim, index, size),
                options
            );
        }
        1 => index_softmax_backward(stream, grad, scores, dim, index, size, options),
        2 => segment_softmax(stream, scores, dim, offsets, options),
        _ => segment_softmax_backward(stream, grad, scores, dim, offsets, options),
    };
    bytes(draw, &result?)
}
