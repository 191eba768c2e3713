//! What the demo and the benchmark share: seeded indices, and reporting.

use std::process::ExitCode;

use fastrand::Rng;

/// How the entries of an index are spread over the rows.
#[derive(Clone, Copy)]
pub enum Spread {
    /// Every row is as likely as any other.
    Uniform,
    /// No row twice, in random order.
    Unique,
    /// Zipf's law with exponent 1; the popular rows lie anywhere.
    Zipf,
    /// The same row every time.
    OneRow,
}

impl Spread {
    /// `count` entries below `rows`.
    pub fn draw(self, rng: &mut Rng, count: usize, rows: usize) -> Vec<i64> {
        let mut shuffled_rows = || {
            let mut all: Vec<i64> = (0..rows as i64).collect();
            rng.shuffle(&mut all);
            all
        };
        match self {
            Self::Uniform => (0..count).map(|_| rng.i64(0..rows as i64)).collect(),
            Self::Unique => shuffled_rows()[..count].to_vec(),
            Self::OneRow => vec![rng.i64(0..rows as i64); count],
            Self::Zipf => {
                let by_rank = shuffled_rows();
                (0..count).map(|_| by_rank[(rows as f64).powf(rng.f64()) as usize - 1]).collect()
            }
        }
    }
}

/// The middle of `samples`, of which there must be some.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// Ends a program, with one line for an error and its causes.
pub fn exit(result: anyhow::Result<()>) -> ExitCode {
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
