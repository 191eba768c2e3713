//! The differential suite: one body for each test, run on the CPU path, the emulator and the GPU,
//! with no tolerance. Tests are named `backend::module::test`.

mod arguments;
mod arrays;
mod attention;
mod bad_indices;
mod cases;
mod contract;
mod differential;
mod elements;
mod fuzz;
mod gradients;
mod grouped_cases;
mod grouped_differential;
mod grouped_errors;
mod hashes;
mod host_tables;
mod index_plans;
mod interop;
mod large;
mod messages;
mod offsets;
mod operators;
mod overlap;
mod padding;
mod plans;
mod process;
mod recurring;
mod routing;
mod scatter_cases;
mod scatter_differential;
mod softmax;
mod streams;
mod sums;
mod support;
mod tables_cases;
mod tables_differential;
mod views;

use std::process::ExitCode;

use gatherix::{Device, Stream};
use libtest_mimic::Arguments;

use support::{Backend, Test};

const MODULES: &[&[Test]] = &[
    arguments::TESTS,
    arrays::TESTS,
    attention::TESTS,
    bad_indices::TESTS,
    cases::TESTS,
    contract::TESTS,
    differential::TESTS,
    interop::TESTS,
    large::TESTS,
    messages::TESTS,
    offsets::TESTS,
    recurring::TESTS,
    routing::TESTS,
    softmax::TESTS,
    operators::TESTS,
    overlap::TESTS,
    plans::TESTS,
    process::TESTS,
    streams::TESTS,
    elements::TESTS,
    fuzz::TESTS,
    hashes::TESTS,
    gradients::TESTS,
    grouped_cases::TESTS,
    grouped_differential::TESTS,
    grouped_errors::TESTS,
    host_tables::TESTS,
    index_plans::TESTS,
    padding::TESTS,
    scatter_cases::TESTS,
    scatter_differential::TESTS,
    sums::TESTS,
    tables_cases::TESTS,
    tables_differential::TESTS,
    views::TESTS,
];

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let gpu = Stream::new(Device::Cuda(0)).map(|stream| stream.device_name().to_owned());
    let mut trials = Vec::new();
    for backend in [Backend::Cpu, Backend::Emulator, Backend::Gpu] {
        let tests = MODULES.iter().copied().flatten().filter(|test| test.on.contains(&backend));
        trials.extend(tests.map(|test| test.trial(backend)));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    match gpu {
        _ if arguments.list => {}
        Ok(name) => {
            let compiler = gatherix::ptx_compiler().unwrap_or("unknown");
            println!("The gpu:: tests ran on {name}, with PTX from {compiler}.");
        }
        Err(why) => println!("SKIPPED every gpu:: test. {why}"),
    }
    conclusion.exit_code()
}
