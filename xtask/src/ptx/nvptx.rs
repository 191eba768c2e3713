//! Compiles the kernels with rustc's own NVPTX back end.

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::{Compiled, collective};
use crate::toolchain;

const TARGET_DIR: &str = "target/nvptx";

/// Turing is the oldest GPU that current toolkits know; PTX 7.4 is the first with cache hints.
const FLAGS: [&str; 3] = ["-Ctarget-cpu=sm_75", "-Ctarget-feature=+ptx74", collective::RUSTC_FLAG];

pub(super) fn compile(shell: &Shell) -> Result<Compiled> {
    let compiler = format!("rustc {} (NVPTX back end)", toolchain::rustc_release(shell)?);
    Ok(Compiled { compiler, ptx: emit(shell, "kernels.ptx", None)? })
}

/// The same kernels, with no barrier copied.
pub(super) fn compile_twins(shell: &Shell) -> Result<String> {
    emit(shell, "twins.ptx", Some(collective::TWIN_FLAG))
}

fn emit(shell: &Shell, file: &str, flag: Option<&str>) -> Result<String> {
    let output = crate::root().join(TARGET_DIR).join(file);
    // Everything is inlined, so the assembly of the one crate is complete and needs no linker.
    cargo_for_gpu(shell, "rustc")?
        .args(["--crate-type=rlib", "--", &format!("--emit=asm={}", output.display())])
        .args(FLAGS)
        .args(flag)
        .run()?;
    Ok(shell.read_file(output)?)
}

/// Runs clippy on the code that no host build sees.
pub(super) fn lint(shell: &Shell) -> Result<()> {
    Ok(cargo_for_gpu(shell, "clippy")?.args(["--", "-Dwarnings"]).run()?)
}

fn cargo_for_gpu<'a>(shell: &'a Shell, command: &str) -> Result<Cmd<'a>> {
    let cargo = env!("CARGO");
    Ok(cmd!(shell, "{cargo} {command} --package gatherix-kernels --profile ptx")
        .args(["--target=nvptx64-nvidia-cuda", "-Zbuild-std=core", "--target-dir", TARGET_DIR])
        // The target's ABI and `build-std` are unstable; this unlocks them on the pinned release.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain::rust_src(shell)?)
        // Flags meant for the host, such as `target-cpu=native`, must not reach the GPU.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .quiet())
}
