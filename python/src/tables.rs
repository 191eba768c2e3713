//! The entries of the primitives on many tables.

use gatherix::Optimizer;
use gatherix::unstable::{
    self, BagDots, FetchBags, Name, Operator, Pool, RawView, Table, Tables, TrainTables,
};
use pyo3::intern;
use pyo3::prelude::*;

use crate::call::{Checks, operator_named, run, run_as};
use crate::dtype::DType;
use crate::edges::policy;
use crate::fault::{Result, raise};
use crate::host_table::HostTable;
use crate::operand::{Object, Operand};
use crate::streams::await_checks;
use crate::survey::{plain, requires_grad};
use crate::torch::Torch;

/// A tensor, or one in host memory and its lock.
pub struct Array<'py>(Operand<'py>, Option<Bound<'py, HostTable>>);

impl<'py> FromPyObject<'_, 'py> for Array<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<pyo3::types::PyTuple>() {
            return object.extract().map(|(tensor, lock)| Self(tensor, Some(lock)));
        }
        Ok(Self(object.extract()?, None))
    }
}

impl Array<'_> {
    fn view(&self, name: Name, is_output: bool) -> Result<RawView<'_>> {
        let view = match &self.1 {
            Some(lock) => lock.get().on_device(&self.0, is_output),
            None if is_output => self.0.output(name.0),
            None => self.0.input(name.0),
        };
        Ok(view?.named(name))
    }
}

/// The tables, whether bags are means, and the bounds policy.
#[derive(FromPyObject)]
pub struct TableList<'py>(Vec<Array<'py>>, bool, usize);

impl<'py> TableList<'py> {
    fn first(&self) -> Result<&Operand<'py>> {
        let Some(first) = self.0.first() else {
            raise!(PyValueError, "there must be at least one table")
        };
        Ok(&first.0)
    }

    fn list(&self, is_output: bool) -> Result<Vec<Table<'_>>> {
        let (first, mut list) = (self.first()?, Vec::with_capacity(self.0.len()));
        for (number, array) in self.0.iter().enumerate() {
            array.0.like("a table", first)?;
            list.push(Table::new(array.view(Name("tables", Some(number)), is_output)?));
        }
        Ok(list)
    }

    fn tables<'a>(&self, list: Vec<Table<'a>>) -> Result<Tables<'a>> {
        let (kind, bounds) = (self.first()?.kind()?, policy(self.2)?);
        Ok(Tables { kind, list: list.into(), bounds, is_mean: self.1 })
    }

    fn pool<'a>(&'a self, bags: &'a Bags, out: &Operand) -> Result<Pool<'a>> {
        let first = self.first()?;
        let is_wide = out.element_bytes != first.element_bytes;
        Ok(Pool {
            tables: self.tables(self.list(false)?)?,
            bags: bags.of(first)?,
            is_wide,
            kept: None,
        })
    }
}

/// The index, the offsets and any weights.
#[derive(FromPyObject)]
pub struct Bags<'py>(Operand<'py>, Operand<'py>, Option<Operand<'py>>);

impl Bags<'_> {
    fn of(&self, table: &Operand) -> Result<unstable::Bags<'_>> {
        Ok(unstable::Bags {
            index: self.0.indices("index")?,
            offsets: self.1.indices("offsets")?,
            weights: self.2.as_ref().map(|it| it.factor_of("weights", table)).transpose()?,
        })
    }
}

const NAME: &str = "EmbeddingBags";

#[pyfunction]
pub fn pool_bags(out: Operand, tables: TableList, bags: Bags) -> Result<()> {
    run_as(Operator(&NAME), Checks::First, &out, out.output("out"), || tables.pool(&bags, &out))
}

/// The tables that require grad, a lookup's result, and copies of its index and its offsets.
#[derive(IntoPyObject)]
pub struct Copied<'py>(Vec<Object<'py>>, Object<'py>, Object<'py>, Object<'py>);

/// A lookup without weights, for an optimizer. As a [shortcut](crate::shortcuts), it gives `None`
/// for unusual arguments.
#[pyfunction]
pub fn pool_and_copy<'py>(
    tables: Vec<Object<'py>>,
    rule: (bool, usize),
    index: &Object<'py>,
    offsets: &Object<'py>,
) -> Result<Option<Copied<'py>>> {
    let (py, torch) = (index.py(), Torch::get(index.py())?);
    let (Some(index), Some(offsets)) = (plain(index)?, plain(offsets)?) else { return Ok(None) };
    let (&[len], &[limits @ (1..)]) = (&index.shape[..], &offsets.shape[..]) else {
        return Ok(None);
    };
    let (mut arrays, mut learners, mut columns) =
        (Vec::with_capacity(tables.len()), vec![], 0usize);
    for table in tables {
        let Some(rows) = plain(&table)? else { return Ok(None) };
        let learns = requires_grad(&table)?;
        let &[_, width] = &rows.shape[..] else { return Ok(None) };
        if learns && !is_trainable(torch, &table)? {
            return Ok(None);
        }
        learners.extend(learns.then_some(table));
        arrays.push(Array(rows, None));
        columns = columns.saturating_add(width);
    }
    if learners.is_empty() {
        return Ok(None);
    }
    let tables = TableList(arrays, rule.0, rule.1);
    let (first, batch) = (tables.first()?, (limits - 1) / tables.0.len());
    let out = Operand::empty(&[batch, columns], &first.dtype, first.device)?;
    let kept_index = Operand::empty(&[len], torch.dtype(py, DType::U32), first.device)?;
    let kept_offsets = Operand::empty(&[limits], &offsets.dtype, first.device)?;
    let bags = Bags(index, offsets, None);
    run_as(Operator(&NAME), Checks::First, &out, out.output("out"), || {
        let kept = [kept_index.output("the kept index")?, kept_offsets.output("the kept offsets")?];
        Ok(Pool { kept: Some(kept), ..tables.pool(&bags, &out)? })
    })?;
    Ok(Some(Copied(learners, out.tensor, kept_index.tensor, kept_offsets.tensor)))
}

/// Whether it is a parameter with no hook on its gradient.
fn is_trainable(torch: &Torch, table: &Object) -> Result<bool> {
    let (py, lacks) = (table.py(), |hooks| table.getattr(hooks)?.is_truthy().map(|any| !any));
    Ok(torch.is_parameter(table)
        && lacks(intern!(py, "_backward_hooks"))?
        && lacks(intern!(py, "_post_accumulate_grad_hooks"))?)
}

#[pyfunction]
pub fn bag_dots(out: Operand, tables: TableList, bags: Bags, grad: Operand) -> Result<()> {
    run(NAME, &out, out.output("out"), || {
        Ok(BagDots(tables.pool(&bags, &out)?, grad.input_like("grad", tables.first()?)?))
    })
}

#[pyfunction]
pub fn fetch_bags(out: Operand, slots: Operand, tables: TableList, bags: Bags) -> Result<()> {
    run(NAME, &out, out.output("out"), || {
        let Pool { tables, bags, .. } = tables.pool(&bags, &out)?;
        Ok(FetchBags { tables, bags, slots: slots.output("slots")? })
    })
}

/// The optimizer's name, its rate, any tensor that multiplies that, its betas and its `eps`.
#[derive(FromPyObject)]
pub struct Rule<'py>(String, f64, Option<Operand<'py>>, [f64; 2], f64);

/// `states` has each kind of state for all tables. Those whose numbers are `frozen` are left alone.
#[pyfunction]
pub fn train_tables(
    steps: Operand,
    tables: TableList,
    states: Vec<Vec<Array>>,
    frozen: Vec<usize>,
    lookups: Vec<(Bags, Operand)>,
    rule: Rule,
) -> Result<()> {
    let steps = steps.into_list();
    let Rule(ref name, rate, ref factor, betas, eps) = rule;
    let optimizer = match name.as_str() {
        "SGD" => Optimizer::Sgd,
        "Adagrad" => Optimizer::Adagrad { eps },
        "RowWiseAdagrad" => Optimizer::RowWiseAdagrad { eps },
        "Adam" => Optimizer::Adam { betas, eps },
        _ => raise!(PyValueError, "there is no optimizer {name:?}"),
    };
    run_as(operator_named(name), Checks::Repeated, &steps, steps.output("step"), || {
        let (first, mut trained) = (tables.first()?, tables.list(true)?);
        let names = ["the first state of tables", "the second state of tables"];
        for (number, table) in trained.iter_mut().enumerate() {
            table.is_frozen = frozen.binary_search(&number).is_ok();
            for ((state, arrays), name) in table.state.iter_mut().zip(&states).zip(names) {
                *state = arrays
                    .get(number)
                    .map(|it| it.view(Name(name, Some(number)), true))
                    .transpose()?;
            }
        }
        let lookups = lookups
            .iter()
            .map(|(bags, grad)| Ok((bags.of(first)?, grad.input_like("grad", first)?)));
        let lookups = lookups.collect::<Result<_>>()?;
        // As late as can be, since the GPU then has nothing to do.
        await_checks(steps.py())?;
        Ok(TrainTables {
            tables: tables.tables(trained)?,
            lookups,
            optimizer,
            rate,
            rate_factor: factor.as_ref().map(|it| it.input("lr")).transpose()?,
        })
    })
}
