//! What `check` and `run` make of a file.

use crate::support::*;

const GOOD: &str = "\
[[listeners]]
address = '127.0.0.1:0'

[[routes]]
cluster = 'app'

[clusters.app]
backends = ['127.0.0.1:1']
";

fn command(verb: &str, dir: &Dir, name: &str, text: impl AsRef<[u8]>) -> Output {
    dir.write(name, text);
    run(shardgate().current_dir(dir.path()).args([verb, "--config", name]))
}

#[test]
fn a_bad_file_shows_its_line_and_the_cure() {
    for (good, bad, line, cure) in [
        ("backends", "backend", 8, "did you mean `backends`?"),
        ("'app'", "'ap'", 5, "did you mean `app`?"),
        ("'127.0.0.1:1'", "'http://127.0.0.1:1'", 8, "only the host and port"),
        ("cluster = 'app'", "cluster = 'app", 5, "expected `'`"),
        ("cluster = 'app'", "cluster = 'app'\npath_regex = '(a{999}){999}'", 4, "too large"),
        (
            "[[routes]]",
            "tls.certificates = { cert = 'no.pem', key = 'no.key' }\n[[routes]]",
            4,
            "no.pem",
        ),
        ("[[routes]]", "[stores.a]\nurl.env = 'SHARDGATE_NOT_SET'\n[[routes]]", 5, "is not set"),
    ] {
        for verb in ["check", "run"] {
            let text = format!("{}[admin]\naddress = '127.0.0.1:0'\n", GOOD.replace(good, bad));
            let shown = command(verb, &Dir::new(), "gate.toml", text).failure();
            assert!(
                shown.contains(&format!("gate.toml:{line}:")) && shown.contains(cure),
                "{shown}"
            );
        }
    }
}

#[test]
fn a_file_saved_on_windows_or_as_json_loads() {
    let dir = Dir::new();
    command("check", &dir, "a.toml", format!("\u{feff}{}", GOOD.replace('\n', "\r\n"))).success();
    let json = serde_json::to_string(&GOOD.parse::<toml::Table>().unwrap()).unwrap();
    command("check", &dir, "a.json", json).success();
    let wide: Vec<_> =
        format!("\u{feff}{GOOD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(command("check", &dir, "a.toml", wide).failure().contains("save it as UTF-8"));
}

#[test]
fn check_warns_of_a_route_that_can_never_match() {
    let text = format!("{GOOD}[[routes]]\npath_prefix = '/api'\ncluster = 'app'\n");
    let output = command("check", &Dir::new(), "gate.toml", text);
    let shown = format!("{}{}", output.stdout, output.stderr);
    output.success();
    assert!(
        shown.contains("route `/api` can never match") && shown.contains("gate.toml:9:"),
        "{shown}"
    );
}

#[test]
fn the_production_example_finds_its_files_from_any_directory() {
    let dir = Dir::new();
    let identity = Authority::new("test").issue(&["shop.example"]);
    identity.write(&dir, "site");
    let file = dir.write("gate.toml", include_str!("../../config/production.toml"));
    let mut check = shardgate();
    check.current_dir("/").env("REDIS_URL", "redis://127.0.0.1:1");
    run(check.args(["check", "--config"]).arg(file)).success();
}
