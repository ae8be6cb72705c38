//! The router's shortcuts miss no way in which a server might read a path.

#[allow(unused)]
#[path = "../../src/route/path.rs"]
mod path;

use path::Reading;

pub fn readings(input: &[u8]) {
    let raw = [b"/", &input[..input.len().min(40)]].concat();
    let read = |reading: Reading| reading.apply(&raw, &mut Vec::new()).to_vec();
    let choices = Reading::choices(&raw);
    let tried: Vec<_> = choices.lesser().chain([choices]).map(read).collect();
    for seen in Reading::LENIENT.lesser().chain([Reading::LENIENT]).map(read) {
        assert!(seen.starts_with(b"/") && tried.contains(&seen));
        assert!(seen == raw || !path::is_plain(&raw));
    }

    let lenient = read(Reading::LENIENT);
    assert!(!lenient.split(|&byte| byte == b'/').any(|segment| matches!(segment, b"." | b"..")));
    if !path::may_climb(&raw) {
        let below = [b"/top", &raw[..]].concat();
        for reading in Reading::LENIENT.lesser().chain([Reading::LENIENT]) {
            assert!(path::is_under(reading.apply(&below, &mut Vec::new()), b"/top"));
        }
    }
    if let Some(rest) = path::after_prefix(&raw, b"/a/b") {
        assert!(raw.ends_with(rest) && matches!(rest, [] | [b'/', ..]));
    }
}
