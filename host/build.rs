//! cust asks the linker for `libcuda`. The forwarders in `src/cuda/driver.rs` define every symbol
//! that gatherix needs from it, so where no toolkit supplies that library, an empty one will do.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    {
        println!("cargo::rerun-if-env-changed=CUDA_LIBRARY_PATH");
        // A real library is never shadowed: the program may call more of cust than gatherix does.
        let folders = find_cuda_helper::find_cuda_lib_dirs();
        if !folders.iter().any(|folder| folder.join("libcuda.so").exists()) {
            let out = std::env::var("OUT_DIR").map_err(std::io::Error::other)?;
            // As a linker script, because Zig's linker will not take an archive for a library.
            std::fs::write(format!("{out}/libcuda.so"), "/* No input. */\n")?;
            println!("cargo::rustc-link-search=native={out}");
        }
    }
    Ok(())
}
