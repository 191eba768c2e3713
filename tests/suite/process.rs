//! Forks, thread pools and environment variables. Most of these need a process of their own.

use gatherix::*;

use crate::support::{GATHERS, On, assert_fails, assert_same, defaults, tests};

/// Enough work to go to rayon.
fn large_call_is_right(on: &On) -> Result<bool> {
    let (table, index) = (on.tensor(&[[1u8; 64], [2; 64]], &[2]), on.list(&vec![1; 100_000]));
    let mixed = on.list(&(0..400_000).map(|at| i32::from(at % 4 == 0)).collect::<Vec<_>>());
    let sums = index_select_backward(on, &mixed, 0, &mixed, 2, ScatterOptions::new())?;
    let rows = index_select(on, &table, 0, &index, defaults())?;
    Ok(rows.to_vec(on)? == vec![[2; 64]; 100_000] && sums.to_vec(on)? == [0, 100_000])
}

/// Runs the test alone with a PTX folder of `manifest` and one kernel, and returns a call's error.
fn error_with_ptx(on: &On, manifest: &str, gather_small_4: &str) -> Option<Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("manifest.txt"), manifest).unwrap();
    std::fs::write(folder.path().join("gather_small_4.ptx"), gather_small_4).unwrap();
    on.alone_with(&[("GATHERIX_PTX_DIR", folder.path().as_os_str())])
        .then(|| index_select(on, &on.list(&[1]), 0, &on.list(&[0]), defaults()).unwrap_err())
}

const MANIFEST: &str = include_str!("../../host/ptx/manifest.txt");
const PTX: &str = include_str!("../../host/ptx/gather_small_4.ptx");

tests! {
    CPU: [
        a_forked_child_finishes,
        any_number_of_threads_gives_the_same,
        ptx_from_other_sources_is_refused,
    ]
    EMULATOR_AND_GPU: [
        gatherix_sync_makes_each_call_return_its_error,
    ]
    GPU: [
        ptx_newer_than_the_driver,
        ptx_that_does_not_compile,
        running_out_of_memory_is_an_error_after_which_calls_work,
    ]
}

fn a_forked_child_finishes(on: &On) -> Result<()> {
    if on.alone_with(&[]) {
        assert!(large_call_is_right(on)?);
        let mut status = -1;
        // SAFETY: the other threads are idle and hold no lock. The child never returns.
        unsafe {
            match libc::fork() {
                0 => {
                    // A hang then shows as a signal.
                    libc::alarm(60);
                    libc::_exit(i32::from(!large_call_is_right(on).unwrap_or(false)));
                }
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
    }
    Ok(())
}

fn any_number_of_threads_gives_the_same(on: &On) -> Result<()> {
    for threads in [1, 3, 16] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert!(pool.install(|| large_call_is_right(on))?);
    }
    Ok(())
}

fn gatherix_sync_makes_each_call_return_its_error(on: &On) -> Result<()> {
    if on.alone_with(&[("GATHERIX_SYNC", "1".as_ref())]) {
        let (table, index) = (on.list(&[10, 20]), on.list(&[2]));
        for gather in GATHERS {
            assert_eq!(
                gather.rows(on, &table, &index, defaults()).unwrap_err().operator(),
                gather.name()
            );
        }
        let (mut graph, rows) =
            on.capture(|stream| index_select(stream, &table, 0, &index, defaults()))?;
        assert_eq!(graph.launch().unwrap_err().kind(), ErrorKind::Index);
        assert_same(&rows.to_vec(on)?, &[0], ());
    }
    Ok(())
}

fn ptx_newer_than_the_driver(on: &On) -> Result<()> {
    if let Some(error) = error_with_ptx(on, MANIFEST, &PTX.replace(".version 7.4", ".version 99.9"))
    {
        let start = "index_select: the PTX of gather_small_4 has version 99.9, which is newer than this driver";
        assert!(
            error.kind() == ErrorKind::Driver && error.to_string().starts_with(start),
            "{error}"
        );
        on.synchronize()?;
    }
    Ok(())
}

fn ptx_that_does_not_compile(on: &On) -> Result<()> {
    if let Some(error) = error_with_ptx(on, MANIFEST, &PTX.replace("ret;", "return;")) {
        let start = "index_select: cannot load the kernel gather_small_4: ";
        assert!(
            error.to_string().starts_with(start) && error.to_string().contains("INVALID_PTX"),
            "{error}"
        );
    }
    Ok(())
}

fn ptx_from_other_sources_is_refused(on: &On) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("manifest.txt"), "compiler: any\nsources: 0\n").unwrap();
    if on.alone_with(&[("GATHERIX_PTX_DIR", folder.path().as_os_str())]) {
        let message = "ptx_compiler: the PTX in GATHERIX_PTX_DIR was built from other kernel sources \
            than this gatherix; build it again with `cargo xtask build-ptx`";
        assert_fails(ptx_compiler(), ErrorKind::Driver, message);
    }
    Ok(())
}

fn running_out_of_memory_is_an_error_after_which_calls_work(on: &On) -> Result<()> {
    if on.alone_with(&[]) {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        // All of the card passes the first check, and is more than the driver can give.
        let error = Tensor::<u8>::zeros(on, &[context.total_mem().unwrap()]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        assert!(large_call_is_right(on)?);
    }
    Ok(())
}
