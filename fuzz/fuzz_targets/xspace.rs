#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // An empty host plane in front keeps the fuzzer among XSpace files. Without it, it reaches XProf's op stats too.
    tracemill_fuzz::convert(&[b"\x0a\x0b\x12\x09/host:CPU", bytes].concat());
    tracemill_fuzz::convert(bytes);
});
