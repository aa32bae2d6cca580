#![no_main]

// The seeds decide the form: binary, text, or records of a tfevents file.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tracemill_fuzz::convert(bytes));
