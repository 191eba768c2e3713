//! The bits of results for fixed inputs, which no release may change.

use gatherix::Reduction::*;
use gatherix::*;
use sha2::{Digest, Sha256};

use crate::support::numbers::Summable;
use crate::support::{On, tests};

/// A line for each result: its name, and the start of the SHA-256 of its bytes.
const RELEASED: &str = include_str!("../released/hashes.txt");

/// The longest group has three levels of partial sums on a GPU, and many are empty.
const LEN: usize = 30_000;
const ROWS: usize = 500;
const BAGS: usize = 40;
const WIDTH: usize = 3;

tests! {
    ALL: [
        results_keep_their_released_bits,
    ]
}

/// From 0 to 1, by integer steps that no library or platform can change.
fn noise(list: u8, at: usize) -> f64 {
    let digest =
        Sha256::new().chain_update([list]).chain_update((at as u32).to_le_bytes()).finalize();
    f64::from(u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]))
        / (1u64 << 32) as f64
}

struct Fixed<'a, T> {
    on: &'a On,
    lines: Vec<String>,
    entries: Tensor<T>,
    table: Tensor<T>,
    weights: Tensor<T>,
    index: Tensor<i64>,
    offsets: Tensor<i64>,
}

impl<'a, T: Summable> Fixed<'a, T> {
    /// `number` turns a value from -1 to 1 into an element.
    fn new(on: &'a On, number: fn(f64) -> T) -> Self {
        let tensor = |list, shape: &[usize]| {
            let values = (0..shape.iter().product()).map(|at| number(2.0 * noise(list, at) - 1.0));
            on.tensor(&Vec::from_iter(values), shape)
        };
        let skewed = |at| (0..5).fold(noise(0, at), |value, _| value * value);
        let ends = (0..=BAGS).map(|bag| (LEN * bag.pow(6) / BAGS.pow(6)) as i64);
        Self {
            on,
            lines: vec![],
            entries: tensor(1, &[LEN, WIDTH]),
            table: tensor(2, &[ROWS, WIDTH]),
            weights: tensor(3, &[LEN]),
            index: on.list(&Vec::from_iter((0..LEN).map(|at| (skewed(at) * ROWS as f64) as i64))),
            offsets: on.list(&Vec::from_iter(ends)),
        }
    }

    fn record<R: Summable>(&mut self, name: &str, result: &Tensor<R>) -> Result<()> {
        let values = result.to_vec(self.on)?;
        assert!(!values.iter().any(R::is_nan), "{name} has a NaN, whose bits are not promised");
        let digest = format!("{:x}", Sha256::digest(bytemuck::cast_slice::<R, u8>(&values)));
        let element = std::any::type_name::<T>().rsplit(':').next().unwrap();
        self.lines.push(format!("{name}/{element} {}", &digest[..16]));
        Ok(())
    }

    fn sums(mut self) -> Result<Self>
    where
        T::Accumulator: Summable,
    {
        let (on, plain) = (self.on, ScatterOptions::new());
        for how in [Sum, Mean, Min, Max, Prod] {
            let result = index_reduce(on, &self.entries, 0, &self.index, ROWS, how, plain)?;
            self.record(&format!("index_reduce/{how:?}"), &result)?;
            let result =
                segment_reduce(on, &self.entries, &self.offsets, how, SegmentOptions::new())?;
            self.record(&format!("segment_reduce/{how:?}"), &result)?;
        }
        let weighted = BagOptions::new().weights(&self.weights);
        let result = embedding_bag(on, &self.table, &self.index, &self.offsets, Sum, weighted)?;
        self.record("embedding_bag/weighted", &result)?;
        let (_, arg) = embedding_bag_with_arg(
            on,
            &self.table,
            &self.index,
            &self.offsets,
            Max,
            BagOptions::new(),
        )?;
        self.record("embedding_bag/arg", &arg)?;

        let mut target = on.tensor(&self.table.to_vec(on)?, &[ROWS, WIDTH]);
        let scale = self.weights.view().narrow(0, 0, WIDTH)?;
        let scaled = AddOptions::new().scale(scale).alpha(T::near(1.25).widen());
        index_add(on, &mut target, 0, &self.index, &self.entries, scaled)?;
        let of_scale =
            index_add_scale_backward(on, &self.table, 0, &self.index, &self.entries, scaled)?;
        self.record("index_add", &target)?;
        self.record("index_add_scale_backward", &of_scale)?;
        index_copy(on, &mut target, 0, &self.index, &self.entries, plain)?;
        self.record("index_copy", &target)?;
        self.record(
            "index_select",
            &index_select(on, &self.table, 0, &self.index, GatherOptions::new())?,
        )?;
        self.record(
            "index_select_backward",
            &index_select_backward(on, &self.entries, 0, &self.index, ROWS, plain)?,
        )?;
        let shape = [LEN / WIDTH, WIDTH];
        let (index, source) =
            (self.index.view().reshape(&shape)?, self.entries.view().narrow(0, 0, shape[0])?);
        scatter_elements(on, &mut target, 0, index, source, Combine::Sum, plain)?;
        self.record("scatter_elements", &target)?;
        Ok(self)
    }

    fn gradients(mut self) -> Result<Self>
    where
        T: Float<Accumulator: Summable>,
    {
        let (on, plain, bags) = (self.on, ScatterOptions::new(), BagOptions::new());
        let (grad, index, offsets) =
            (self.table.view().narrow(0, 0, BAGS)?, &self.index, &self.offsets);
        let (wide, entries) =
            (self.entries.view().reshape(&[ROWS, LEN * WIDTH / ROWS])?, self.entries.view());
        let results = [
            (
                "index_reduce_backward/Mean",
                index_reduce_backward(on, &self.table, 0, index, Saved::Mean, plain)?,
            ),
            (
                "index_reduce_backward/Prod",
                index_reduce_backward(on, &self.table, 0, index, Saved::Source(entries), plain)?,
            ),
            (
                "embedding_bag_backward/Mean",
                embedding_bag_backward(on, grad, index, offsets, ROWS, Saved::Mean, bags)?,
            ),
            (
                "embedding_bag_weights_backward",
                embedding_bag_weights_backward(
                    on,
                    wide.narrow(0, 0, BAGS)?,
                    wide,
                    index,
                    offsets,
                    bags,
                )?,
            ),
        ];
        results.iter().try_for_each(|(name, result)| self.record(name, result))?;
        self.messages()
    }

    fn messages(mut self) -> Result<Self>
    where
        T: Float<Accumulator: Summable>,
    {
        let (on, index, entries) = (self.on, &self.index, &self.entries);
        let edges = &EdgePlan::from_csr(on, &self.offsets, index, ROWS, PlanOptions::new())?;
        let (weighted, grad) =
            (SpmmOptions::new().weights(&self.weights), self.table.view().narrow(0, 0, BAGS)?);
        let wide = entries.view().reshape(&[ROWS, LEN * WIDTH / ROWS])?;
        let mut results = vec![
            ("spmm/Mean".into(), spmm(on, &self.table, edges, Mean, weighted)?),
            ("spmm/Max".into(), spmm(on, &self.table, edges, Max, weighted)?),
            ("spmm_backward/Mean".into(), spmm_backward(on, grad, edges, Saved::Mean, weighted)?),
            (
                "sddmm".into(),
                sddmm(on, wide, wide.narrow(0, 0, BAGS)?, edges, SddmmOptions::new())?,
            ),
        ];
        for is_log in [false, true] {
            let (options, grad) = (SoftmaxOptions::new().log(is_log), entries.view().flip(0)?);
            results.push((
                format!("index_softmax/{is_log}"),
                index_softmax(on, entries, 0, index, ROWS, options)?,
            ));
            let gradient = index_softmax_backward(on, grad, entries, 0, index, ROWS, options)?;
            results.push((format!("index_softmax_backward/{is_log}"), gradient));
        }
        results.iter().try_for_each(|(name, result): &(String, _)| self.record(name, result))?;
        self.attention()
    }

    /// A head of 140 elements is padded in 16 bits, and wider than a warp's vectors in the others.
    fn attention(mut self) -> Result<Self>
    where
        T: Float<Accumulator: Summable>,
    {
        const EDGES: usize = 1200;
        const NODES: usize = 12;
        let (on, ends) = (self.on, |start| self.index.view().narrow(0, start, EDGES));
        let edges = &EdgePlan::new(
            on,
            ends(0)?,
            ends(EDGES)?,
            [NODES; 2],
            PlanOptions::new().bounds(Bounds::Clamp),
        )?;
        let numbers = self.entries.to_vec(on)?;
        let rows = |at: usize| on.tensor(&numbers[at * 5000..][..NODES * 280], &[NODES, 2, 140]);
        let wide = |at: usize, shape: [usize; 2]| {
            on.tensor(
                &Vec::from_iter(
                    numbers[at * 5000..][..shape[0] * shape[1]].iter().map(|it| it.widen()),
                ),
                &shape,
            )
        };
        let ([a, b, c, grad], scores) =
            ([0, 1, 2, 3].map(rows), [4, 5].map(|at| wide(at, [NODES, 2])));
        let (weights, attention) = (wide(6, [EDGES, 2]), wide(7, [2, 140]));
        let options = AttentionOptions::new().weights(&weights);
        macro_rules! record {
            ($forward:ident, $backward:ident, $($input:expr),+) => {
                let attended = $forward(on, $($input,)+ edges, options)?;
                let grads = $backward(on, &grad, attended.saved(), $($input,)+ edges, options)?.inputs;
                self.record(stringify!($forward), &attended.result)?;
                self.record(concat!(stringify!($backward), "/0"), &grads.0)?;
                self.record(concat!(stringify!($backward), "/1"), &grads.1)?;
                self.record(concat!(stringify!($backward), "/2"), &grads.2)?;
            };
        }
        record!(gat_attention, gat_attention_backward, &scores[0], &scores[1], &a);
        record!(gatv2_attention, gatv2_attention_backward, &a, &b, &attention);
        record!(dot_attention, dot_attention_backward, &a, &b, &c);
        match size_of::<T>() {
            4 => self.record("gcn_weights", &edges.gcn_weights::<f32>(on)?)?,
            8 => self.record("gcn_weights", &edges.gcn_weights::<f64>(on)?)?,
            _ => {}
        }
        self.training()
    }

    /// Two tables, of which one is wider than a warp's vectors, take two steps.
    fn training(mut self) -> Result<Self>
    where
        T: Float<Accumulator: Summable>,
    {
        const LEN: usize = 300;
        let (on, numbers, shapes) = (self.on, self.entries.to_vec(self.on)?, [[20, 5], [9, 270]]);
        let (index, offsets) =
            (on.list(&self.index.to_vec(on)?[..LEN]), on.list(&[0, 3, 100, 290, LEN as i64]));
        let grad = on.tensor(&numbers[..550], &[2, 275]);
        for (name, optimizer, states) in [
            ("Sgd", Optimizer::Sgd, 0),
            ("Adagrad", Optimizer::Adagrad { eps: 1e-10 }, 1),
            ("RowWiseAdagrad", Optimizer::RowWiseAdagrad { eps: 1e-8 }, 1),
            ("Adam", Optimizer::Adam { betas: [0.9, 0.999], eps: 1e-8 }, 2),
        ] {
            let mut tables = shapes.map(|[rows, width]| {
                let shape = [rows, if name == "RowWiseAdagrad" { 1 } else { width }];
                let states =
                    Vec::from_iter((0..states).map(|_| Tensor::zeros(on, &shape).unwrap()));
                (on.tensor(&numbers[rows..][..rows * width], &[rows, width]), states)
            });
            let (mut steps, options) =
                (on.list(&[0i64]), TrainOptions::new(optimizer, 0.03).bounds(Bounds::Clamp));
            for _ in 0..2 {
                let mut trained = tables.each_mut().map(|(table, states)| {
                    states.iter_mut().fold(TrainedTable::new(table), TrainedTable::state)
                });
                train_tables(
                    on,
                    &mut trained,
                    &[BagsGradient::new(&grad, &index, &offsets)],
                    &mut steps,
                    options,
                )?;
            }
            let (tables, options) =
                (tables.iter().map(|it| &it.0), BagOptions::new().bounds(Bounds::Clamp));
            self.record(
                &format!("train_tables/{name}"),
                &embedding_bags(on, tables, &index, &offsets, Sum, options)?,
            )?;
        }
        Ok(self)
    }
}

fn results_keep_their_released_bits(on: &On) -> Result<()> {
    // Of either sign, and so near 1 that a long product neither overflows nor vanishes.
    fn float(value: f64) -> f64 {
        value.signum() * (1.0 + (value.abs() - 0.5) / 32.0)
    }
    let lines = [
        Fixed::new(on, |value| f16::from_f32(float(value) as f32)).sums()?.gradients()?.lines,
        Fixed::new(on, |value| bf16::from_f32(float(value) as f32)).sums()?.gradients()?.lines,
        Fixed::new(on, |value| float(value) as f32).sums()?.gradients()?.lines,
        Fixed::new(on, |value| float(value) * (1.0 + value / 1e9)).sums()?.gradients()?.lines,
        Fixed::new(on, |value| (value * 2e9) as i32 | 1).sums()?.lines,
        Fixed::new(on, |value| (value * 9e18) as i64 | 1).sums()?.lines,
    ]
    .concat();
    let broken =
        Vec::from_iter(RELEASED.lines().filter(|line| !lines.iter().any(|own| own == line)));
    assert!(broken.is_empty(), "these released results have changed:\n{}", broken.join("\n"));
    let new =
        Vec::from_iter(lines.into_iter().filter(|own| !RELEASED.lines().any(|line| line == own)));
    assert!(new.is_empty(), "add these to tests/released/hashes.txt:\n{}", new.join("\n"));
    Ok(())
}
