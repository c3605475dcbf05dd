#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| wireloop::fuzz::amqp(data));
