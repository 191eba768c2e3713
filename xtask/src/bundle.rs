//! `cargo xtask bundle`.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cargo::build_programs;

const BUILDS: [&[&str]; 3] = [
    &["test", "--no-run", "--package", "gatherix-tests", "--test", "suite"],
    &["build", "--release", "--package", "gatherix-tools", "--bins"],
    &["build", "--release", "--package", "gatherix", "--features", "cuda", "--examples"],
];

/// The programs embed the PTX and load the driver at run time, so they need no other file.
pub fn write(shell: &Shell, folder: &Path) -> Result<()> {
    let strip = which::which("strip").context("`strip` is missing; it is part of binutils")?;
    shell.create_dir(folder)?;
    for build in BUILDS {
        for (name, program) in build_programs(build)? {
            let copy = folder.join(name);
            cmd!(shell, "{strip} -o {copy} {program}").quiet().run()?;
            println!("{} ({} KiB)", copy.display(), copy.metadata()?.len() / 1024);
        }
    }
    Ok(())
}
