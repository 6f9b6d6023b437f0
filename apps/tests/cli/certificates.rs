//! Certificates, keys and trust.

use std::io::BufRead;

use revquic::Identity;
use rustix::process::Signal;

use crate::harness::{Folder, Ran, Response, Server, eventually};

fn write_other_identity(folder: &Folder) {
    let other = Identity::self_signed(&["127.0.0.1"]).unwrap();
    folder.write("other.pem", other.certificate_pem());
    folder.write("other.key", other.private_key_pem());
}

#[test]
fn the_printed_command_trusts_the_self_signed_certificate() {
    let folder = Folder::new();
    folder.write("www/index.html", "home");
    let mut server =
        Server::start(folder.server_command("--listen 127.0.0.1:0 --root www --wire v2"));
    let line = (&mut server.stdout).lines().nth(1).unwrap().unwrap();
    let flags = line.trim().strip_prefix("revquic-client ").unwrap();
    assert_eq!(folder.client(flags).text(), "home");
    server.stop();
    assert_eq!(folder.list(""), ["cert.pem", "key.pem", "www"]);
}

#[test]
fn the_server_is_verified_unless_told_otherwise() {
    let folder = Folder::new();
    write_other_identity(&folder);
    let server = folder.serve("");
    let (url, port) = (format!("{}/hello.txt", server.url), server.addr.port());
    folder
        .client(&format!("{url} --cacert other.pem -o out"))
        .fails(60, "certificate");
    assert!(!folder.path("out").exists());
    folder
        .client(&format!("c.test:{port} --resolve c.test:{port}:127.0.0.1"))
        .fails(60, "c.test");
    folder
        .client(&format!("a.test:{port} --resolve a.test:{port}:127.0.0.1"))
        .ok();
    let elsewhere = folder.serve("--listen 127.0.0.3:0");
    folder.client(&elsewhere.url).fails(60, "certificate");
    assert_eq!(
        folder
            .client(&format!("{url} --cacert other.pem -k"))
            .text(),
        "hello\n"
    );
    folder
        .client(&format!("{url} --cacert key.pem"))
        .fails(77, "key.pem");
    folder
        .client(&format!("{url} --cacert missing.pem"))
        .fails(77, "missing.pem");
}

#[test]
fn a_ticket_from_an_unverified_run_does_not_skip_verification() {
    let folder = Folder::new();
    write_other_identity(&folder);
    let server = folder.serve("");
    let line = format!(
        "{}/hello.txt --session-file session --cacert other.pem",
        server.url
    );
    folder.stats(&format!("{line} -k"));
    assert_eq!(folder.stats(&format!("{line} -k"))["resumed"], true);
    folder.client(&line).fails(60, "certificate");
}

#[test]
fn pem_files_load_as_people_save_them() {
    let folder = Folder::new();
    let both = format!(
        "\u{feff}My key\n{}\nand chain:\n{}",
        folder.text("key.pem"),
        folder.text("cert.pem")
    );
    folder.write("both.pem", both.replace('\n', "\r\n"));
    let server =
        Server::start(folder.server_command("--listen 127.0.0.1:0 --root . --cert both.pem"));
    assert_eq!(
        folder
            .client(&format!("{}/www/hello.txt --cacert both.pem", server.url))
            .text(),
        "hello\n"
    );
    assert_eq!(
        Response::get(&folder, &format!("{}/both.pem", server.url)).status,
        403
    );
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let folder = Folder::new();
    write_other_identity(&folder);
    let taken = folder.serve("--threads 2");
    for (flags, words) in [
        ("--cert cert.pem --key other.key", "other.key"),
        ("--cert www/hello.txt --key key.pem", "hello.txt"),
        ("--cert missing.pem", "missing.pem"),
        ("--client-ca key.pem", "key.pem"),
        ("--root cert.pem", "--root cert.pem"),
        ("--upload-dir missing", "--upload-dir missing"),
        ("--access-log missing/log", "missing/log"),
        ("--preferred-address 0.0.0.0:0", "wildcard"),
        (&format!("--threads 2 --listen {}", taken.addr), "in use"),
    ] {
        let output = folder
            .server_command(&format!("--listen 127.0.0.1:0 --root www {flags}"))
            .output();
        Ran(output.unwrap()).fails(1, words);
    }
}

#[test]
fn client_certificates_are_required_when_a_ca_is_given() {
    let folder = Folder::new();
    write_other_identity(&folder);
    let server = folder.serve("--client-ca other.pem");
    let url = format!("{}/hello.txt", server.url);
    assert_eq!(
        folder
            .client(&format!("{url} --cert other.pem --key other.key"))
            .text(),
        "hello\n"
    );
    folder.client(&url).fails(58, "--cert");
    folder
        .client(&format!("{url} --cert cert.pem --key key.pem"))
        .fails(58, "--cert");
    folder
        .client(&format!("{url} --cert other.pem --key key.pem"))
        .fails(58, "key.pem");
}

#[test]
fn sighup_loads_a_new_certificate_and_starts_a_new_log() {
    let folder = Folder::new();
    write_other_identity(&folder);
    let mut server = folder.serve("--access-log log");
    folder.write("cert.pem", folder.read("other.pem"));
    folder.write("key.pem", folder.read("other.key"));
    folder.client(&server.url).fails(60, "certificate");
    std::fs::rename(folder.path("log"), folder.path("log.1")).unwrap();
    server.process.signal(Signal::HUP);
    eventually("the new certificate is served", || {
        folder.client(&server.url).0.status.success()
    });
    eventually("the new log has a line", || {
        folder.text("log").contains("GET / ")
    });
}
