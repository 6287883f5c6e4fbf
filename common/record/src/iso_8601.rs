//! What date parsers pass over in silence.

/// Whether a time, with or without a date and colons, is second 60. jiff reads that as 59.
pub fn is_leap_second(text: &str) -> bool {
    let clock = text.split_once(['T', 't', ' ']).map_or(text, |(_, clock)| clock);
    let whole = clock.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b':');
    whole.filter(u8::is_ascii_digit).skip(4).eq(*b"60")
}
