//! A look at an operator's arguments, to see whether it can do without PyTorch's dispatcher.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::dlpack::Placement;
use crate::operand::Operand;
use crate::torch::Torch;

/// `None` if a tensor among `args`, or in a list or tuple among them, is more than its memory says:
/// of a subclass, a conjugate or negative view, or without memory. Else whether any requires grad.
#[pyfunction]
pub fn survey(args: &Bound<PyAny>) -> PyResult<Option<bool>> {
    let (torch, mut requires_grad) = (Torch::get(args.py())?, false);
    for arg in args.try_iter()? {
        let arg = arg?;
        let found = if arg.is_instance_of::<PyTuple>() || arg.is_instance_of::<PyList>() {
            survey(&arg)?
        } else if torch.is_tensor(&arg) {
            survey_one(torch, &arg)?
        } else {
            continue;
        };
        let Some(found) = found else { return Ok(None) };
        requires_grad |= found;
    }
    Ok(Some(requires_grad))
}

/// The same, of one tensor.
fn survey_one(torch: &Torch, tensor: &Bound<PyAny>) -> PyResult<Option<bool>> {
    match plain_placement(torch, tensor)? {
        None => Ok(None),
        Some(placement) if placement.is_integer => Ok(Some(false)),
        Some(_) => requires_grad(tensor).map(Some),
    }
}

pub fn requires_grad(tensor: &Bound<PyAny>) -> PyResult<bool> {
    tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy()
}

/// `None` for anything but a tensor that is what its memory says.
pub fn plain<'py>(tensor: &Bound<'py, PyAny>) -> PyResult<Option<Operand<'py>>> {
    let placement = plain_placement(Torch::get(tensor.py())?, tensor)?;
    placement.map(|it| Operand::placed(tensor, it)).transpose()
}

fn plain_placement(torch: &Torch, tensor: &Bound<PyAny>) -> PyResult<Option<Placement>> {
    let py = tensor.py();
    let placement = torch.is_ordinary(tensor).then(|| torch.placement(tensor).ok()).flatten();
    let Some(placement) = placement.filter(|it| it.address != 0) else { return Ok(None) };
    let is = |flag| tensor.call_method0(flag)?.is_truthy();
    let is_view = !placement.is_integer
        && (is(intern!(py, "is_neg"))? || (placement.is_complex && is(intern!(py, "is_conj"))?));
    Ok((!is_view).then_some(placement))
}
