#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The opening keeps the fuzzer among JSON traces; the second form lets it vary the header too.
    tracemill_fuzz::convert(&[b"{\"traceEvents\":[", bytes].concat());
    tracemill_fuzz::convert(&[b"{\"", bytes].concat());
});
