//! Choosing, loading and renewing certificates.

use rcgen::{KeyPair, date_time_ymd};

use super::*;

#[test]
fn the_server_name_chooses_the_certificate() {
    let Some(openssl) = program("openssl") else { return };
    let (site, backend) = (Site::new(), Backend::named("hello"));
    site.root.issue(&["*.b.test"]).write(&site.dir, "wild");
    site.root.issue(&["x.b.test", "c.test"]).write(&site.dir, "exact");
    let key = KeyPair::generate().unwrap();
    let common = site.root.issue_with(&["d.test"], key, |params| params.subject_alt_names.clear());
    common.write(&site.dir, "common");
    let proxy = site.serve(&backend, &certificates(&["site", "wild", "exact", "common"]));
    for (name, subject) in [
        ("-servername d.test", "d.test"),
        ("-servername y.b.test", "*.b.test"),
        ("-servername x.b.test", "x.b.test"),
        ("-servername C.TEST", "x.b.test"),
        ("-servername b.test", "a.test"),
        ("-servername deep.y.b.test", "a.test"),
        ("-noservername", "a.test"),
    ] {
        let output = site.s_client(&openssl, proxy.address(), name).replace(" = ", "=");
        assert_has(&output, &[&format!("subject=CN={subject}")]);
    }
}

#[test]
fn a_name_may_have_both_an_ecdsa_and_an_rsa_certificate() {
    let Some(openssl) = program("openssl") else { return };
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    site.root.issue_with(&["a.test"], key, |_| {}).write(&site.dir, "rsa");
    let proxy = site.serve(&backend, &certificates(&["site", "rsa"]));
    for arguments in [
        "-tls1_3 -sigalgs rsa_pss_rsae_sha256",
        "-tls1_3 -sigalgs ecdsa_secp256r1_sha256",
        "-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256",
        "-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256",
    ] {
        let output =
            site.s_client(&openssl, proxy.address(), &format!("-servername a.test {arguments}"));
        assert!(output.contains("hello"), "{arguments}: {output}");
    }
}

#[test]
fn keys_load_in_the_forms_that_openssl_writes() {
    let Some(openssl) = program("openssl") else { return };
    let (dir, backend) = (Dir::new(), Backend::named("hello"));
    let openssl_in_dir = |arguments: &str| {
        run(openssl.command().current_dir(dir.path()).args(arguments.split(' '))).success()
    };
    let site = Site { root: Authority::new("unused"), dir: dir.clone() };
    for (generate, label) in [
        ("genrsa -traditional", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -noout -name secp384r1", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ed25519", "BEGIN PRIVATE KEY"),
    ] {
        openssl_in_dir(&format!("{generate} -out site.key"));
        assert_has(&dir.read("site.key"), &[label]);
        openssl_in_dir("req -x509 -key site.key -subj /CN=a.test -days 90 -text -out site.pem");
        dir.write("ca.pem", dir.read("site.pem"));
        let proxy = site.serve(&backend, "");
        assert_has(&site.s_client(&openssl, proxy.address(), ""), &["Verification: OK", "hello"]);
    }
}

#[test]
fn a_full_chain_loads_also_from_one_file_saved_on_windows() {
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let intermediate = site.root.intermediate("intermediate");
    let Identity { cert, key } = intermediate.issue(&["a.test"]);
    let all = format!("\u{feff}{cert}\n{}\n{key}", intermediate.pem()).replace('\n', "\r\n");
    site.dir.write("all.pem", all);
    let proxy = site.serve(&backend, "tls.certificates = { cert = 'all.pem', key = 'all.pem' }");
    site.connect(&proxy).get("/").expect(200);
}

#[test]
fn check_names_the_file_and_what_is_wrong_with_it() {
    let site = Site::new();
    let check = || Proxy::check(&site.dir, &config(&"127.0.0.1:1", ""));
    check().success();

    site.dir.write("site.key", site.root.issue(&["a.test"]).key);
    assert_has(&check().failure(), &["site.key", "match"]);
    site.dir.write("site.key", "not a key");
    assert_has(&check().failure(), &["site.key"]);
    std::fs::remove_file(site.dir.join("site.pem")).unwrap();
    assert_has(&check().failure(), &["site.pem", "No such file"]);

    let expired = site.root.issue_with(&["a.test"], KeyPair::generate().unwrap(), |params| {
        params.not_after = date_time_ymd(2020, 1, 2);
    });
    expired.write(&site.dir, "site");
    assert_has(&check().stderr, &["site.pem", "expired", "2020-01-02"]);
}

#[test]
fn a_reload_rereads_certificates_and_keeps_the_old_pair_if_the_new_does_not_match() {
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let proxy = site.serve(&backend, "");
    let mut established = site.connect(&proxy);
    established.get("/").expect(200);

    let new_root = Authority::new("new root");
    let renewed = new_root.issue_with(&["a.test"], KeyPair::generate().unwrap(), |params| {
        params.not_after = date_time_ymd(2100, 1, 1);
    });
    site.dir.write("site.pem", &renewed.cert);
    assert_has(&proxy.cli(&["reload"]).failure(), &["match"]);
    site.connect(&proxy).get("/").expect(200);

    site.dir.write("site.key", &renewed.key);
    proxy.cli(&["reload"]).success();
    proxy.connect().tls_client(new_root.client(), "a.test").get("/").expect(200);
    established.get("/").expect(200);
    let metrics = proxy.metrics();
    let expiries =
        metrics.samples.iter().filter(|sample| sample.name.contains("certificate_expiry"));
    assert_eq!(expiries.map(|sample| sample.value).collect::<Vec<_>>(), [4_102_444_800.0]);
}

fn certificates(stems: &[&str]) -> String {
    let pairs: Vec<_> =
        stems.iter().map(|stem| format!("{{ cert = '{stem}.pem', key = '{stem}.key' }}")).collect();
    format!("tls.certificates = [{}]", pairs.join(", "))
}
