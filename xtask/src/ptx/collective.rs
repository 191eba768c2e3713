//! Barriers, votes and shuffles: instructions that several threads must reach at the same place.
//! A compiler that copies one into two arms of a branch makes a kernel hang.

use anyhow::{Result, ensure};
use regex_lite::Regex;

/// rustc's jump threading makes such copies, so both routes turn it off.
pub(super) const RUSTC_FLAG: &str = "-Zmir-enable-passes=-JumpThreading";

/// LLVM copies the call to a function that has one, as rustc does not mark such functions. This
/// marks them all, which also holds back other optimisations, so it serves only to make a twin.
pub(super) const TWIN_FLAG: &str = "-Cllvm-args=-force-attribute=convergent";

/// Refuses the `ptx` of a kernel that has more of them than its `twin`, which has no copies.
pub(super) fn check_against(name: &str, ptx: &str, twin: &str) -> Result<()> {
    let instruction = Regex::new(r"\b(bar|barrier|vote|shfl)\.")?;
    let [own, known] = [ptx, twin].map(|text| instruction.find_iter(text).count());
    ensure!(
        own <= known,
        "{name} has {own} barriers, votes and shuffles, but its twin has {known}; the compiler has \
         copied one, and the kernel may hang"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copied_barrier_is_refused() {
        let once = "\tbar.red.popc.u32 %r1, 0, %p1;\n\tmembar.gl;\n";
        check_against("join", once, once).unwrap();
        let refusal = check_against("join", &once.repeat(2), once).unwrap_err().to_string();
        assert!(refusal.starts_with("join has 2 barriers, votes and shuffles, but its twin has 1"));
    }
}
