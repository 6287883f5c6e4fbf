//! Keep each input that fails here as a case in `src/wire/tests.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| faucet_common_amqp::wire::decode_anything(input));
