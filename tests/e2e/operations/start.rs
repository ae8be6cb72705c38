use super::*;

/// A start that must fail with one message, exit 1 and no backtrace.
#[track_caller]
fn refused(command: &mut Command) -> String {
    let message = run(command.env("RUST_BACKTRACE", "1")).failure();
    assert!(message.starts_with("error: "), "{message}");
    assert!(!message.contains("panicked") && !message.contains("backtrace"), "{message}");
    message
}

fn with_limit(ulimit: &str, dir: &Dir, config: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {ulimit} && exec \"$@\""), "sh"]);
    wrapped(shell, dir, config)
}

#[test]
fn serves_with_no_file() {
    let backends = ["a", "b"].map(Backend::named);
    let mut command = shardgate();
    command.args(["run", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--to"]);
    command.args(backends.each_ref().map(ToString::to_string));
    let proxy = Proxy::launch(&Dir::new(), &mut command).ready();

    wait_until("both backends have answered", || {
        proxy.get("/").expect(200);
        backends.iter().all(|backend| backend.hits() > 0)
    });
    assert_has(&proxy.log(), &[&format!("listening on {}", proxy.address())]);
    let cores = thread::available_parallelism().unwrap().get();
    assert_eq!(proxy.status()["shards"].as_array().unwrap().len(), cores);
}

#[test]
fn takes_only_the_cores_that_it_is_given() {
    let Some(taskset) = program("taskset") else { return };
    let core = core_affinity::get_core_ids().unwrap().pop().unwrap().id.to_string();
    let mut command = taskset.command();
    command.args(["-c", &core, env!("CARGO_BIN_EXE_shardgate"), "run", "--admin", "127.0.0.1:0"]);
    command.args(["--listen", "127.0.0.1:0", "--to", &Port::reserve().to_string()]);
    let proxy = Proxy::launch(&Dir::new(), &mut command);
    assert_eq!(proxy.status()["shards"].as_array().unwrap().len(), 1);
}

#[test]
fn every_shard_gets_connections() {
    let backend = Backend::named("a");
    let proxy = Proxy::start(&format!("shards = 5\n{}", to(&backend)));
    wait_until("each of five shards has served", || {
        proxy.get("/").expect(200);
        let status = proxy.status();
        (0..5).all(|shard| status["shards"][shard]["requests"].as_u64() > Some(0))
    });
}

#[test]
fn the_environment_overrides_the_kernel_features() {
    let (dir, config) = (Dir::new(), to(&Port::reserve()));
    let variable = "SHARDGATE_KERNEL_FEATURES";
    let proxy = Proxy::launch(&dir, Proxy::command(&dir, &config).env(variable, "5.8"));
    assert_eq!(proxy.status()["kernel_features"], "5.8");
    assert_has(&refused(Proxy::command(&dir, &config).env(variable, "4")), &[variable, "`5.8`"]);
}

#[test]
fn a_missing_or_bad_file_is_explained() {
    let dir = Dir::new();
    assert_has(&refused(shardgate().arg("run").current_dir(dir.path())), &["--config", "--listen"]);
    dir.write("shardgate.toml", "shards = 1\n[admin]\nadress = '127.0.0.1:0'\n");
    let message = refused(shardgate().arg("run").current_dir(dir.path()));
    assert_has(&message, &["shardgate.toml:3", "`address`"]);
}

#[test]
fn a_second_copy_cannot_share_the_port() {
    let backend = Backend::named("first");
    let first = Proxy::start(&format!("shards = 2\n{}", to(&backend)));
    let config = format!("listeners = [{{ address = '{}' }}]\n{}", first.address(), to(&backend));
    let message = refused(&mut Proxy::command(&Dir::new(), &config));
    assert_has(&message, &[&first.address().to_string(), "already in use", "another shardgate"]);
    assert_eq!(first.get("/").text(), "first");
}

#[test]
fn a_busy_admin_port_names_its_key() {
    let holder = Listener::start();
    let config = format!("admin.address = '{}'\n{}", holder.address(), to(&Port::reserve()));
    assert_has(&refused(&mut Proxy::command(&Dir::new(), &config)), &["in use", "`admin.address`"]);
}

#[test]
fn restarts_on_the_port_of_a_process_just_killed() {
    let (backend, port) = (Backend::named("a"), Port::reserve());
    let config = format!("listeners = [{{ address = '{port}' }}]\n{}", to(&backend));
    for _ in 0..3 {
        let proxy = Proxy::start(&config);
        assert_eq!(proxy.get("/").text(), "a");
        proxy.signal(Signal::KILL);
    }
}

#[test]
fn low_limits_are_raised_or_explained() {
    let (dir, config) = (Dir::new(), to(&Port::reserve()));
    assert_has(&refused(&mut with_limit("-n 40", &dir, &config)), &["40 open files", "ulimit -n"]);
    assert_has(&refused(&mut with_limit("-l 64", &dir, &config)), &["memlock", "ulimit -l"]);

    let proxy = Proxy::launch(&dir, &mut with_limit("-Sn 40 && ulimit -Sl 64", &dir, &config));
    assert!(proxy.metrics().sum("shardgate_descriptor_limit", &[]) > 40.0);
}

#[test]
fn a_blocked_io_uring_is_explained() {
    // Does to itself what Docker's default profile does: `io_uring_setup` (425) fails with EPERM.
    const CONFINE: &str = r"
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack('HP', len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])";
    let Some(python) = program("python3") else { return };
    let (dir, mut confine) = (Dir::new(), python.command());
    confine.args(["-c", CONFINE]);
    let message = refused(&mut wrapped(confine, &dir, &to(&Port::reserve())));
    assert_has(&message, &["io_uring is blocked", "seccomp", "io_uring_disabled"]);
}

#[test]
fn an_access_log_that_cannot_be_opened_is_named() {
    let config = format!("access_log.path = 'no/such/access.log'\n{}", to(&Port::reserve()));
    assert_has(&refused(&mut Proxy::command(&Dir::new(), &config)), &["no/such/access.log"]);
}

#[test]
fn the_table_of_descriptors_has_its_full_size_from_the_start() {
    let dir = Dir::new();
    let mut command = with_limit("-n 4096", &dir, &to(&Backend::named("a")));
    let proxy = Proxy::launch(&dir, &mut command).ready();
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    assert_has(&status, &["FDSize:\t4096\n"]);
}
