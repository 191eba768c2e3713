//! The workloads: their shapes, their inputs, and the least traffic that each needs.

use fastrand::Rng;
use gatherix::*;
use gatherix_tools::Spread::{self, OneRow, Uniform, Unique, Zipf};

use crate::rulebook::{self, Point, Rulebook};

const M: usize = 1 << 20;

type Build = fn(&mut Inputs) -> Result<Workload>;

pub const WORKLOADS: &[(&str, Build)] = &[
    ("select/512B", |it| it.select::<f32>(&[4 * M, 128], 0, M, Uniform)),
    ("select/products-400B", |it| it.select::<f32>(&[2_449_029, 100], 0, M, Uniform)),
    ("select/reddit-2408B", |it| it.select::<f32>(&[232_965, 602], 0, 200_000, Uniform)),
    ("select/tokens-8KiB", |it| it.select::<bf16>(&[128_256, 4096], 0, 32_768, Zipf)),
    ("select/64B", |it| it.select::<f16>(&[16 * M, 32], 0, 4 * M, Uniform)),
    ("select/odd-66B", |it| it.select::<f16>(&[16 * M, 33], 0, 4 * M, Uniform)),
    ("select/scalar", |it| it.select::<f32>(&[64 * M, 1], 0, 16 * M, Uniform)),
    ("select/middle-dim", |it| it.select::<f32>(&[64, 4096, 256], 1, 2048, Uniform)),
    ("select/last-dim", |it| it.select::<f32>(&[16_384, 8192], 1, 4096, Uniform)),
    ("select/small", |it| it.select::<f32>(&[50_257, 768], 0, 1024, Zipf)),
    ("cat/xformers", |it| it.cat([[48, 257 * 1536], [50, 192 * 1536]], false)),
    ("cat/64-small", |it| it.cat((0..64).map(|k| [1024, 64 * (1 + k % 4)]), true)),
    ("add/uniform-f32", |it| it.add::<f32>(256 * 1024, 128, 2 * M, Uniform, Hint::None)),
    ("add/uniform-f16", |it| it.add::<f16>(256 * 1024, 128, 2 * M, Uniform, Hint::None)),
    ("add/zipf-f32", |it| it.add::<f32>(M, 128, 2 * M, Zipf, Hint::None)),
    ("add/tokens-bf16", |it| it.add::<bf16>(128_256, 4096, 32_768, Zipf, Hint::None)),
    ("add/unique-f16", |it| it.add::<f16>(4 * M, 64, 2 * M, Unique, Hint::Unique)),
    ("add/narrow-zipf", |it| it.add::<f32>(M, 4, 16 * M, Zipf, Hint::None)),
    ("add/scalar", |it| it.add::<f32>(300_000, 1, 12 * M, Uniform, Hint::AnyOrder)),
    ("add/small", |it| it.add::<f32>(50_257, 768, 1024, Zipf, Hint::AnyOrder)),
    ("add-exact/uniform-f32", |it| it.add::<f32>(256 * 1024, 128, 2 * M, Uniform, Hint::None)),
    ("add-exact/uniform-f16", |it| it.add::<f16>(256 * 1024, 128, 2 * M, Uniform, Hint::None)),
    ("add-exact/zipf-f32", |it| it.add::<f32>(M, 128, 2 * M, Zipf, Hint::None)),
    ("add-exact/tokens-bf16", |it| it.add::<bf16>(128_256, 4096, 32_768, Zipf, Hint::None)),
    ("add-exact/unique-f16", |it| it.add::<f16>(4 * M, 64, 2 * M, Unique, Hint::None)),
    ("add-exact/narrow-zipf", |it| it.add::<f32>(M, 4, 16 * M, Zipf, Hint::None)),
    ("add-exact/scalar", |it| it.add::<f32>(300_000, 1, 12 * M, Uniform, Hint::None)),
    ("add-exact/small", |it| it.add::<f32>(50_257, 768, 1024, Zipf, Hint::None)),
    ("plan/32K", |it| it.plan(128_256, 32_768, Zipf)),
    ("plan/2M", |it| it.plan(256 * 1024, 2 * M, Uniform)),
    ("plan/16M", |it| it.plan(M, 16 * M, Zipf)),
    ("conv/gather", |it| it.conv_gather(64)),
    ("conv/scatter-add", |it| it.conv_scatter_add(64)),
    ("padded/256B", |it| it.padded(M, 64, 4 * M)),
    ("width/1B", |it| it.select::<u8>(&[16 * M, 1], 0, 16 * M, Uniform)),
    ("width/12B", |it| it.select::<f32>(&[M, 3], 0, 16 * M, Uniform)),
    ("width/odd-1001B", |it| it.select::<u8>(&[M, 1001], 0, M / 4, Uniform)),
    ("width/1MB", |it| it.select::<f32>(&[2048, 250_000], 0, 512, Unique)),
    ("hot/512B", |it| it.select::<f32>(&[4 * M, 128], 0, M, OneRow)),
    ("hot/add-f32", |it| it.add::<f32>(256 * 1024, 128, 2 * M, OneRow, Hint::None)),
    ("hot/add-scalar", |it| it.add::<f32>(300_000, 1, 12 * M, OneRow, Hint::None)),
];

/// What an addition is told beyond the defaults.
#[derive(Clone, Copy, PartialEq)]
enum Hint {
    None,
    Unique,
    AnyOrder,
}

impl Hint {
    fn options<'a, T: Number>(self) -> AddOptions<'a, T> {
        AddOptions::new().unique(self == Self::Unique).deterministic(self != Self::AnyOrder)
    }
}

type Call = dyn FnMut(&Stream) -> Result<()>;

pub struct Workload {
    /// Each distinct row read once, each output written once, and the index.
    pub least_bytes: usize,
    pub note: &'static str,
    pub call: Box<Call>,
}

impl Workload {
    fn new(least_bytes: usize, call: impl FnMut(&Stream) -> Result<()> + 'static) -> Self {
        Self { least_bytes, note: "", call: Box::new(call) }
    }
}

pub struct Inputs<'a> {
    pub stream: &'a Stream,
    pub rng: Rng,
    pub points: Option<&'a [Point]>,
}

impl Inputs<'_> {
    fn select<T: Element>(
        &mut self,
        shape: &[usize],
        dim: usize,
        count: usize,
        spread: Spread,
    ) -> Result<Workload> {
        let entries = spread.draw(&mut self.rng, count, shape[dim]);
        let (table, index) = (self.table::<T>(shape)?, self.index(&entries)?);
        let mut out =
            index_select(self.stream, &table, dim as isize, &index, GatherOptions::new())?;
        let row_bytes = size_of::<T>() * out.len() / count;
        let least = row_bytes * (count + distinct(entries)) + size_of::<i64>() * count;
        Ok(Workload::new(least, move |stream| {
            index_select_into(
                stream,
                &table,
                dim as isize,
                &index,
                &mut out,
                Workspace::none(),
                GatherOptions::new(),
            )
        }))
    }

    fn cat(
        &mut self,
        shapes: impl IntoIterator<Item = [usize; 2]>,
        as_graph: bool,
    ) -> Result<Workload> {
        let (mut tables, mut indices) = (vec![], vec![]);
        for shape @ [rows, _] in shapes {
            let entries = Unique.draw(&mut self.rng, rows * 6 / 10, rows);
            tables.push(self.table::<f16>(&shape)?);
            indices.push(self.index(&entries)?);
        }
        let mut out = index_select_cat(self.stream, &tables, &indices, GatherOptions::new())?;
        let least = 2 * size_of::<f16>() * out.len();
        let mut call = move |stream: &Stream| {
            index_select_cat_into(
                stream,
                &tables,
                &indices,
                &mut out,
                Workspace::none(),
                GatherOptions::new(),
            )
        };
        if !as_graph {
            return Ok(Workload::new(least, call));
        }
        let (mut graph, ()) = self.stream.capture(&mut call)?;
        Ok(Workload { note: "as a graph", ..Workload::new(least, move |_| graph.launch()) })
    }

    fn conv_gather(&mut self, channels: usize) -> Result<Workload> {
        let (Rulebook { voxels, inputs: entries, .. }, note) = self.rulebook();
        let (features, index) = (self.table::<f16>(&[voxels, channels])?, self.index(&entries)?);
        let mut out = Tensor::zeros(self.stream, &[entries.len(), channels])?;
        let least = size_of::<f16>() * (out.len() + features.len()) + size_of_val(&entries[..]);
        let call = move |stream: &Stream| {
            sparse_gather_into(
                stream,
                &features,
                &index,
                None,
                &mut out,
                Workspace::none(),
                GatherOptions::new(),
            )
        };
        Ok(Workload { note, ..Workload::new(least, call) })
    }

    fn add<T: Number>(
        &mut self,
        rows: usize,
        columns: usize,
        count: usize,
        spread: Spread,
        hint: Hint,
    ) -> Result<Workload> {
        let entries = spread.draw(&mut self.rng, count, rows);
        let (mut target, source) =
            (self.table::<T>(&[rows, columns])?, self.table::<T>(&[count, columns])?);
        let index = self.index(&entries)?;
        let least =
            size_of::<T>() * columns * (count + 2 * distinct(entries)) + size_of::<i64>() * count;
        let bytes = index_add_workspace(self.stream, &target, 0, &index, &source, hint.options())?;
        let mut scratch = Tensor::zeros(self.stream, &[bytes])?;
        let call = move |stream: &Stream| {
            index_add_into(
                stream,
                &mut target,
                0,
                &index,
                &source,
                Workspace::new(&mut scratch),
                hint.options(),
            )
        };
        Ok(Workload {
            note: ["", "unique hint", "any order"][hint as usize],
            ..Workload::new(least, call)
        })
    }

    fn plan(&mut self, rows: usize, count: usize, spread: Spread) -> Result<Workload> {
        let entries = spread.draw(&mut self.rng, count, rows);
        let index = self.index(&entries)?;
        let mut plan = IndexPlan::new(self.stream, &index, rows, PlanOptions::new())?;
        let mut scratch = Tensor::zeros(self.stream, &[plan.rebuild_workspace(self.stream)])?;
        Ok(Workload::new(2 * size_of_val(&entries[..]), move |stream| {
            plan.rebuild(stream, &index, Workspace::new(&mut scratch))
        }))
    }

    /// The plan is made once, as a network does for each rulebook.
    fn conv_scatter_add(&mut self, channels: usize) -> Result<Workload> {
        let (rulebook, note) = self.rulebook();
        let (mut features, buffer) = (
            self.table::<f16>(&[rulebook.voxels, channels])?,
            self.table::<f16>(&[rulebook.outputs.len(), channels])?,
        );
        let plan = IndexPlan::new(
            self.stream,
            &self.index(&rulebook.outputs)?,
            rulebook.voxels,
            PlanOptions::new(),
        )?;
        let least = size_of::<f16>() * (buffer.len() + 2 * features.len())
            + size_of_val(&rulebook.outputs[..]);
        let bytes = sparse_scatter_add_workspace(
            self.stream,
            &features,
            &plan,
            &buffer,
            None,
            AddOptions::new(),
        )?;
        let mut scratch = Tensor::zeros(self.stream, &[bytes])?;
        let call = move |stream: &Stream| {
            let scratch = Workspace::new(&mut scratch);
            sparse_scatter_add_into(
                stream,
                &mut features,
                &plan,
                &buffer,
                None,
                scratch,
                AddOptions::new(),
            )
        };
        Ok(Workload { note, ..Workload::new(least, call) })
    }

    fn rulebook(&mut self) -> (Rulebook, &'static str) {
        match self.points {
            Some(points) => (Rulebook::new(points), ""),
            None => (Rulebook::new(&rulebook::generate_points(&mut self.rng)), "generated cloud"),
        }
    }

    /// Three slots in ten are padding.
    fn padded(&mut self, rows: usize, columns: usize, slots: usize) -> Result<Workload> {
        let neighbours = Uniform.draw(&mut self.rng, slots, rows);
        let edges: Vec<i64> =
            (0..slots as i64).map(|at| if self.rng.f32() < 0.3 { -1 } else { at }).collect();
        let used = edges.iter().filter(|&&at| at >= 0).map(|&at| neighbours[at as usize]).collect();
        let least =
            size_of::<f32>() * columns * (slots + distinct(used)) + 2 * size_of::<i64>() * slots;
        let (table, col, index) =
            (self.table::<f32>(&[rows, columns])?, self.index(&neighbours)?, self.index(&edges)?);
        let mut out = Tensor::zeros(self.stream, &[slots, columns])?;
        Ok(Workload::new(least, move |stream| {
            padded_index_select_into(
                stream,
                &table,
                &col,
                &index,
                &mut out,
                Workspace::none(),
                GatherOptions::new(),
            )
        }))
    }

    fn index(&self, entries: &[i64]) -> Result<Tensor<i64>> {
        Tensor::from_slice(self.stream, entries, &[entries.len()])
    }

    /// Random bits. Gigabytes of them are drawn on the GPU, from a pool of rows made on the host.
    fn table<T: Element>(&mut self, shape: &[usize]) -> Result<Tensor<T>> {
        let row_len: usize = shape[1..].iter().product();
        let pool_rows = (4 * M).div_ceil(row_len).min(shape[0]);
        let mut pool = vec![T::zeroed(); pool_rows * row_len];
        self.rng.fill(bytemuck::cast_slice_mut(&mut pool));
        let pool = Tensor::from_vec(self.stream, pool, &[pool_rows, row_len])?;
        let picks: Vec<u32> = (0..shape[0]).map(|_| self.rng.u32(..pool_rows as u32)).collect();
        let picks = Tensor::from_vec(self.stream, picks, &shape[..1])?;
        index_select(self.stream, &pool, 0, &picks, GatherOptions::new())?.reshape(shape)
    }
}

fn distinct(mut entries: Vec<i64>) -> usize {
    entries.sort_unstable();
    entries.dedup();
    entries.len()
}
