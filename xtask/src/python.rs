//! The Python package: its environment under `target/python`, its wheel, its checks and its tests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// What builds the wheel. Zig links it against an old glibc, whatever this machine has.
const BUILD_TOOLS: [&str; 2] = ["maturin>=1.9.4,<2", "ziglang"];

/// That of PyTorch's own wheels.
const PLATFORM: &str = "manylinux_2_28";

/// A new release of either can bring new complaints, so they move only on purpose.
const LINTERS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];

/// PyTorch's own samples of its operators need `expecttest`.
const TEST_TOOLS: [&str; 6] =
    ["pytest", "pytest-xdist", "numpy", "expecttest", "tqdm", "torch_geometric==2.8.1"];

/// That of `pyproject.toml`.
const OLDEST_TORCH: &str = "torch==2.11.*";

/// What relies on private parts of PyTorch, and so is tested with the oldest too.
const COMPILER_TESTS: &str = "python/tests/test_compile.py";

/// The interpreter of the environment `name`, which `create` makes unless it is complete.
fn environment(
    name: &str,
    needs: &str,
    create: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = crate::root().join("target/python").join(name);
    let (python, receipt) = (folder.join("bin/python"), folder.join("installed.txt"));
    if !std::fs::read_to_string(&receipt).is_ok_and(|installed| installed == needs) {
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        create(&folder, &python)?;
        std::fs::write(receipt, needs)?;
    }
    Ok(python)
}

fn venv(shell: &Shell, folder: &Path) -> Result<()> {
    let python =
        which::which("python3").context("`python3` is missing; 3.10 or later is needed")?;
    Ok(cmd!(shell, "{python} -m venv {folder}").run()?)
}

fn install(shell: &Shell, python: &Path, arguments: &[&str]) -> Result<()> {
    let quiet = ["--quiet", "--disable-pip-version-check", "--no-compile"];
    let pip = cmd!(shell, "{python} -m pip install {quiet...} {arguments...}");
    Ok(pip.env("PIP_ROOT_USER_ACTION", "ignore").run()?)
}

/// With PyTorch: conda-forge's small build for the CPU where micromamba can install it and there is
/// no GPU to test, and else PyPI's.
fn test_environment(shell: &Shell) -> Result<PathBuf> {
    let micromamba =
        which::which("micromamba").ok().filter(|_| which::which("nvidia-smi").is_err());
    let tools = [&TEST_TOOLS[..], &LINTERS].concat();
    environment("test", &format!("{tools:?} {}", micromamba.is_some()), |folder, python| {
        match &micromamba {
            Some(micromamba) => {
                let packages = ["python=3.12", "pip", "pytorch-cpu>=2.11"];
                cmd!(shell, "{micromamba} create -q -y -p {folder} -c conda-forge {packages...}")
                    .run()?;
            }
            None => venv(shell, folder).and_then(|()| install(shell, python, &["torch>=2.11"]))?,
        }
        install(shell, python, &tools)
    })
}

/// With packages from PyPI alone.
fn pip_environment(shell: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    environment(name, &format!("{packages:?}"), |folder, python| {
        venv(shell, folder).and_then(|()| install(shell, python, packages))
    })
}

/// Builds the wheel into `target/wheels`, and returns its path.
pub fn wheel(shell: &Shell) -> Result<PathBuf> {
    let python = pip_environment(shell, "build", &BUILD_TOOLS)?;
    let folder = crate::root().join("target/wheels");
    shell.remove_path(&folder)?;
    let maturin = python.with_file_name("maturin");
    cmd!(shell, "{maturin} build --locked --zig --compatibility {PLATFORM} --out {folder}")
        .env("CARGO_ZIGBUILD_PYTHON_PATH", &python)
        .run()?;
    let mut wheels = shell.read_dir(&folder)?;
    ensure!(wheels.len() == 1, "maturin left {} files in {}", wheels.len(), folder.display());
    Ok(wheels.remove(0))
}

/// Tests the wheel, as a user would install it.
pub fn test(shell: &Shell, filter: Option<&str>) -> Result<()> {
    let (newest, wheel) = (test_environment(shell)?, wheel(shell)?);
    let oldest = pip_environment(shell, "oldest", &[&TEST_TOOLS[..], &[OLDEST_TORCH]].concat())?;
    for (python, files) in [(newest, None), (oldest, Some(COMPILER_TESTS))] {
        install(shell, &python, &["--no-deps", "--force-reinstall", &wheel.to_string_lossy()])?;
        let filter = filter.into_iter().flat_map(|filter| ["-k", filter]);
        let pytest = cmd!(shell, "{python} -m pytest -q -n 2 {files...} {filter...}");
        let status = std::process::Command::from(pytest).status()?;
        // 5 means that the filter matched none of the Python tests.
        ensure!(matches!(status.code(), Some(0 | 5)), "the Python tests failed");
    }
    Ok(())
}

pub fn lint(shell: &Shell) -> Result<()> {
    let python = test_environment(shell)?;
    cmd!(shell, "{python} -m ruff format --check python").run()?;
    cmd!(shell, "{python} -m ruff check python").run()?;
    Ok(cmd!(shell, "{python} -m mypy").run()?)
}
