//! Links the program for a fixed address on Linux.
//!
//! Otherwise every start relocates a third of a million pointers, nearly all of them the query engine's. That takes a
//! tenth of the time of converting a small trace. The heap, the stacks and the libraries still lie at random addresses.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |key: &str, value: &str| std::env::var(key).is_ok_and(|found| found == value);
    let is_static = std::env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
