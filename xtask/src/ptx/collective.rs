//! Barriers, votes and shuffles: instructions that several threads must reach at the same place.
//! A compiler that copies one into two arms of a branch makes a kernel hang.

use anyhow::{Result, ensure};
use regex_lite::Regex;

/// rustc's jump threading makes such copies, so both routes turn it off.
pub(super) const RUSTC_FLAG: &str = "-Zmir-enable-passes=-JumpThreading";

/// Refuses the `ptx` of a kernel that has more of them than another compiler made of it.
pub(super) fn check_against(name: &str, ptx: &str, committed: &str) -> Result<()> {
    let instruction = Regex::new(r"\b(bar|barrier|vote|shfl)\.")?;
    let [own, known] = [ptx, committed].map(|text| instruction.find_iter(text).count());
    ensure!(
        own <= known,
        "{name} has {own} barriers, votes and shuffles, but {known} in host/ptx; unless that is \
         stale, the compiler has copied one, and the kernel may hang"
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
        assert!(refusal.starts_with("join has 2 barriers, votes and shuffles, but 1 in host/ptx"));
    }
}
