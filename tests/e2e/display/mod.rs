//! What people watch: the demo, the dashboard and `status --watch`.

mod browser;
mod dashboard;
mod demo;
mod terminal;
mod watch;

/// Many clusters that are sent nothing, and after them `big`, which has many backends.
fn large_config(shards: usize) -> String {
    let backends: Vec<_> = (1..=1_000).map(|port| format!("127.0.0.1:{port}")).collect();
    let small = (0..100).map(|index| format!("clusters.a{index}.backends = ['127.0.0.1:1']\n"));
    format!(
        "shards = {shards}\nroutes = [{{ cluster = 'big' }}]\n{}clusters.big.backends = {backends:?}",
        small.collect::<String>()
    )
}
