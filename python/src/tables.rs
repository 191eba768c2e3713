//! The entries of the primitives on many tables.

use gatherix::Optimizer;
use gatherix::unstable::{
    self, BagDots, FetchBags, Name, Pool, RawView, Table, Tables, TrainTables,
};
use pyo3::prelude::*;

use crate::call::{Checks, run, run_with};
use crate::edges::policy;
use crate::fault::{Result, raise};
use crate::host_table::HostTable;
use crate::operand::Operand;
use crate::streams::await_checks;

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
pub fn pool_bags(
    out: Operand,
    tables: TableList,
    bags: Bags,
    kept: Option<[Operand; 2]>,
) -> Result<()> {
    run_with(Checks::First, NAME, &out, out.output("out"), || {
        let kept = match &kept {
            Some([index, offsets]) => {
                Some([index.output("the kept index")?, offsets.output("the kept offsets")?])
            }
            None => None,
        };
        Ok(Pool { kept, ..tables.pool(&bags, &out)? })
    })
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
    run_with(Checks::Repeated, name, &steps, steps.output("step"), || {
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
