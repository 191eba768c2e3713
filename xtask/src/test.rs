//! `cargo xtask test`.

use anyhow::Result;
use xshell::{Shell, cmd};

/// The differential suite decides for itself what can run here, and says what it skips.
pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    let cargo = env!("CARGO");
    // The workspace turns `cuda` on, so the default build needs a run of its own.
    cmd!(shell, "{cargo} test --package gatherix --doc -- {filter...}").run()?;
    let members =
        ["--workspace", "--exclude=gatherix-tests", "--features=gatherix-kernels/emulated"];
    // These tests are too short to repay an optimised build.
    cmd!(shell, "{cargo} test --profile=dev {members...} -- {filter...}").run()?;
    crate::python::test(shell, filter)?;
    // Last, so that its account of what was skipped ends the output.
    cmd!(shell, "{cargo} test --package gatherix-tests --tests -- {filter...}").run()?;
    Ok(())
}
