#![no_main]

use weir_fuzz::answers::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.prepare(), |input: &[u8]| {
    TARGET.run(input);
});
