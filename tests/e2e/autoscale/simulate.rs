use super::*;

fn simulate(dir: &Dir, arguments: &str) -> Output {
    run(shardgate().current_dir(dir.path()).arg("simulate").args(arguments.split_whitespace()))
}

const TRACE: &str = "\u{feff}Load of the shop\r\n\r\nZeit;Anfragen\r\n31.01.2025 08:00;799,5\r\n\
                     31.01.2025 08:10;1.600,0\r\n31.01.2025 08:20;1.600,0\r\n";

#[test]
fn with_no_arguments_it_compares_three_rules() {
    let shown = simulate(&Dir::new(), "").success();
    let overshoot = |rule: &str| {
        let row = shown.lines().find(|line| line.starts_with(rule)).unwrap();
        row.split_whitespace().nth_back(2).unwrap().parse::<u32>().unwrap()
    };
    assert!(
        overshoot("shardgate") == 0 && overshoot("hpa") == 0 && overshoot("cooldown") > 8,
        "{shown}"
    );
}

#[test]
fn replays_a_spreadsheet_export_through_the_configured_policy() {
    let dir = Dir::new();
    dir.write("load.csv", TRACE);
    let keys = "max = 20\ntarget = [{ metric = 'latency', value = '1s' }, { metric = 'concurrency', value = 100 }]";
    dir.write("policy.toml", format!("[clusters.shop.autoscale]\n{keys}"));
    let shown =
        simulate(&dir, "load.csv --config policy.toml --lag 7m --json --decisions --chart out.svg");
    let report: Value = serde_json::from_str(&shown.success()).unwrap();

    assert_eq!(report["trace"]["start"], "2025-01-31T08:00:00Z");
    let [ours, cooldown] = [&report["rules"][0], &report["rules"][1]];
    assert_eq!((&ours["peak"], &ours["seconds_under_capacity"]), (&16.into(), &435.into()));
    assert_eq!(ours["instance_hours"], f64::from(8 * 615 + 16 * 1185) / 3600.0);
    assert_eq!(cooldown["overshoot"], 4);
    assert_eq!(
        report["decisions"][0]["message"],
        "8 → 16 (8 warm, 0 pending): concurrency 1600 / 100 = 16"
    );
    assert!(report["notes"][0].as_str().unwrap().contains("latency is left out"));
    assert!(dir.read("out.svg").contains("7m 15s under capacity, overshoot 0"));
}

#[test]
fn mistakes_name_their_place_and_cure() {
    let dir = Dir::new();
    dir.write("load.csv", TRACE.replace("08:10;1.600,0", "08:10;viele"));
    dir.write(
        "plain.toml",
        "[[listeners]]\naddress = ':80'\n[[routes]]\ncluster = 'a'\n[clusters.a]\nbackends = 'a:1'",
    );
    for (arguments, message) in [
        (
            "load.csv",
            "cannot read load.csv: line 5: \"viele\" is not a number; write a plain number",
        ),
        ("absent.csv", "cannot read absent.csv: No such file"),
        ("--min 5 --max 2", "min is 5, above max"),
        ("--config plain.toml", "no cluster in this configuration has `autoscale`"),
    ] {
        let said = simulate(&dir, arguments).failure();
        assert!(said.contains(message), "{said}");
    }
}
