use super::*;
use crate::config::Config;

fn load(autoscale: &str) -> Result<Config, String> {
    let text = format!("stores.fleet.url = 'redis://queue'\n[clusters.api.autoscale]\n{autoscale}");
    Config::from_toml(&text).map_err(|problem| problem.to_string())
}

impl Autoscale {
    /// For tests, from the keys of an `autoscale` table.
    pub fn from_toml(keys: &str) -> std::sync::Arc<Self> {
        load(keys).unwrap().clusters["api"].autoscale.clone().unwrap().into()
    }
}

#[test]
fn mistakes_name_their_cure() {
    for (keys, cure) in [
        ("", "add a `target`"),
        ("min = 9", "above `max`"),
        ("min = 8\ninterval = '1ms'", "at least 100ms"),
        ("target = { metric = 'latency', value = 200 }", "\"200ms\""),
        ("target = { metric = 'cpu', value = 0.6 }", "write 60"),
        ("target = { metric = 'saturation', value = 70 }", "write 0.7"),
        ("target = { metric = 'concurrency', value = '2s' }", "takes a number"),
        ("target = { metric = 'concurrency', value = 0 }", "above zero"),
        ("target = { metric = 'concurrency', value = nan }", "not a level"),
        ("target = { metric = 'cpu', value = 60 }", "from Prometheus"),
        ("target = { value = 5 }", "exactly one of `metric` and `query`"),
        ("target = { query = 'up', value = 5 }", "prometheus.url"),
        ("min = 8\nprometheus.url = 'http://metrics'", "no policy here has a `query`"),
        ("predict = true\ntarget = { metric = 'latency', value = '1s' }", "no load to predict"),
        ("steps = { metric = 'concurrency', rules = [{ above = 5, change = -1 }] }", "is like"),
        (
            "steps.metric = 'concurrency'\n\
             steps.rules = [{ above = 5, change = 1 }, { below = 9, change = -1 }]",
            "overlap",
        ),
        ("backlog = { store = 'flet', list = 'jobs', per_instance = 5 }", "did you mean `fleet`"),
        ("backlog = { store = 'fleet', list = 'jobs' }", "`per_instance` or `max_age`"),
        ("backlog = { store = 'fleet', list = 'jobs', max_age = '9s' }", "`enqueued_at`"),
        ("schedule = { cron = '8am', duration = '1h', min = 2 }", "0 8 * * MON-FRI"),
        ("schedule = { cron = '0 8 * * *', duration = '1h', min = 9 }", "`max` is 8"),
        ("predict.time_zone = 'Berlin'", "Europe/Berlin"),
        ("min = 8\nprocess.command = ['a']\ncommand.scale = ['b']", "choose one driver"),
        ("min = 8\ncommand.scale = ['b']", "command.count"),
        ("min = 8\nprocess = { command = ['a'], liveness.path = 'live' }", "starts with `/`"),
        ("min = 8\nprocess.command = ['a']\n[clusters.api]\nbackends = 'a:1'", "cannot be used"),
        ("min = 8\n[[listeners]]\naddress = ':80'\n[[routes]]\ncluster = 'api'", "no backends"),
    ] {
        let message = load(&format!("max = 8\n{keys}")).unwrap_err();
        assert!(message.contains(cure), "{keys}: {message}");
    }
}

#[test]
fn a_push_cannot_change_what_is_run_written_or_scaled() {
    let fixed = "max = 1\ntarget = { metric = 'concurrency', value = 5 }";
    for (local, pushed) in [
        ("", "process.command = ['a']"),
        ("process.command = ['a']", "process = { command = ['a'], env.LD_PRELOAD = 'b' }"),
        ("kubernetes.deployment = 'a'", "kubernetes.deployment = 'b'"),
        ("", "history = 'elsewhere'"),
        ("", "predict = true"),
        (
            "backlog = { query = 'q', per_instance = 1 }\n\
             prometheus = { url = 'http://ours', token.env = 'TOKEN' }",
            "backlog = { query = 'q', per_instance = 1 }\n\
             prometheus = { url = 'http://theirs', token.env = 'TOKEN' }",
        ),
    ] {
        let [local, pushed] =
            [local, pushed].map(|keys| load(&format!("{fixed}\n{keys}")).unwrap());
        assert!(pushed.stays_within(&local).is_err());
        assert_eq!(pushed.stays_within(&pushed), Ok(()));
    }
}

#[test]
fn false_turns_it_off() {
    let rest = "[[listeners]]\naddress = ':80'\n[[routes]]\ncluster = 'api'";
    let text = format!("clusters.api = {{ backends = 'a:1', autoscale = false }}\n{rest}");
    assert_eq!(Config::from_toml(&text).unwrap().clusters["api"].autoscale, None);
}

#[test]
fn a_cluster_name_cannot_move_its_history_file() {
    let settings = Autoscale::from_toml(
        "max = 8\npredict = true\ntarget = { metric = 'concurrency', value = 5 }",
    );
    assert_eq!(
        settings.history_file("../a b").unwrap(),
        PathBuf::from("./%2E%2E%2Fa%20b.history.json")
    );
}
