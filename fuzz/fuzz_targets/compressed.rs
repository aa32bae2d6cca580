#![no_main]

// The seeds are gzip files, of one member and of several.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tracemill_fuzz::convert(bytes));
