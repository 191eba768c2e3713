//! Compiles the kernels with rustc's own NVPTX back end.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::Compiled;
use crate::toolchain;

/// Turing is the oldest GPU that current toolkits know; PTX 7.4 is the first with cache hints.
/// Jump threading could duplicate a barrier into the two arms of a branch.
const FLAGS: [&str; 3] =
    ["-Ctarget-cpu=sm_75", "-Ctarget-feature=+ptx74", "-Zmir-enable-passes=-JumpThreading"];

pub(super) fn compile(shell: &Shell) -> Result<Compiled> {
    let cargo = env!("CARGO");
    let target_dir = crate::root().join("target/nvptx");
    let output = target_dir.join("kernels.ptx");
    // Everything is inlined, so the assembly of the one crate is complete and needs no linker.
    cmd!(shell, "{cargo} rustc --package gatherix-kernels --profile ptx --crate-type rlib")
        .args(["--target", "nvptx64-nvidia-cuda", "-Zbuild-std=core", "--target-dir"])
        .arg(&target_dir)
        .args(["--", &format!("--emit=asm={}", output.display())])
        .args(FLAGS)
        // The target's ABI and `build-std` are unstable; this unlocks them on the pinned release.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain::rust_src(shell)?)
        // Flags meant for the host, such as `target-cpu=native`, must not reach the GPU.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .quiet()
        .run()?;
    let compiler = format!("rustc {} (NVPTX back end)", toolchain::rustc_release(shell)?);
    Ok(Compiled { compiler, ptx: shell.read_file(output)? })
}
