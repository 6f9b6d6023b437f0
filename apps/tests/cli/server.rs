//! Serving files.

use std::os::unix::fs::symlink;

use crate::harness::{Folder, Response, eventually};

#[test]
fn names_types_and_folders() {
    let folder = Folder::new();
    for name in [
        "index.html",
        "a b/é%.css",
        "sub/index.html",
        "app.wasm",
        "data",
        "photo.JPG",
    ] {
        folder.write(&format!("www/{name}"), name);
    }
    folder.write("www/empty", "");
    let server = folder.serve("");
    let get = |path: &str| Response::get(&folder, &format!("{}{path}", server.url));
    for (path, body, media_type) in [
        ("/", "index.html", "text/html"),
        ("/sub/?q=1", "sub/index.html", "text/html"),
        ("/a%20b/é%25.css", "a b/é%.css", "text/css; charset=utf-8"),
        ("/app.wasm", "app.wasm", "application/wasm"),
        ("/photo.JPG", "photo.JPG", "image/jpeg"),
        ("/data", "data", "application/octet-stream"),
        ("/empty", "", "application/octet-stream"),
    ] {
        let response = get(path);
        assert_eq!(
            (response.status, &response.body[..]),
            (200, body.as_bytes()),
            "{path}"
        );
        assert_eq!(response.header("content-type"), media_type);
    }
    assert_eq!(get("/sub?q=1").header("location"), "/sub/?q=1");
    let head = get("/hello.txt -I");
    assert_eq!((head.header("content-length"), head.body.len()), ("6", 0));
    assert!(head.header("date").ends_with(" GMT"));
    assert_eq!(get("/ -X DELETE").header("allow"), "GET, HEAD, OPTIONS");
    for (path, status) in [
        ("/missing", 404),
        ("/missing -I", 404),
        ("/a%20b/", 404),
        ("/data/", 404),
        ("/data/x", 404),
        ("/_gen/1", 404),
        ("/%zz", 400),
        ("/%00", 400),
        ("/data --data-binary x", 405),
        ("/ -X BREW", 501),
        ("/ -X OPTIONS --request-target *", 204),
        (&format!("/{}", "a".repeat(300)), 404),
        (&"/a".repeat(5000), 414),
    ] {
        assert_eq!(get(path).status, status, "{path}");
    }
}

#[test]
fn nothing_outside_the_root_is_served() {
    let folder = Folder::new();
    folder.write("secret", "secret");
    symlink("../secret", folder.path("www/relative")).unwrap();
    symlink(folder.path("secret"), folder.path("www/absolute")).unwrap();
    symlink("..", folder.path("www/up")).unwrap();
    symlink("../secret", folder.path("www/index.html")).unwrap();
    symlink("loop", folder.path("www/loop")).unwrap();
    symlink(folder.path("www/hello.txt"), folder.path("www/inside")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("www/pipe"), 0o600.into()).unwrap();
    let server = folder.serve("");
    let status = |path: &str| {
        Response::get(&folder, &format!("{} --request-target {path}", server.url)).status
    };
    assert_eq!(status("/inside"), 200);
    assert_eq!(status("/pipe"), 403);
    let whole_path = format!("/{}", folder.path("secret").display());
    for path in [
        "/",
        "/relative",
        "/absolute",
        "/up",
        "/up/secret",
        "/loop",
        "/..%2fsecret",
        &whole_path,
    ] {
        assert_eq!(status(path), 404, "{path}");
    }
    for path in ["/../secret", "/%2e%2e/secret", "/a/../../secret"] {
        assert_eq!(status(path), 400, "{path}");
    }
}

#[test]
fn ranges_and_conditions() {
    let folder = Folder::new();
    let content = folder.fill("www/f", 300_000);
    let server = folder.serve("");
    let get = |flags: &str| Response::get(&folder, &format!("{}/f {flags}", server.url));
    let part = get("-r 1000-200999");
    assert_eq!(
        (part.status, part.header("content-range")),
        (206, "bytes 1000-200999/300000")
    );
    assert!(part.body == content[1000..201_000]);
    assert_eq!(get("-r -5").body, content[299_995..]);
    assert_eq!(get("-r 300000-").header("content-range"), "bytes */300000");

    let (tag, date) = (part.header("etag"), part.header("last-modified"));
    let old = "Sun, 06 Nov 1994 08:49:37 GMT";
    for (flags, status) in [
        (format!("-H 'If-None-Match: \"x\", W/{tag}'"), 304),
        ("-H 'If-None-Match: *'".into(), 304),
        (
            format!("-H 'If-None-Match: \"x\"' -H 'If-Modified-Since: {date}'"),
            200,
        ),
        (format!("-H 'If-Modified-Since: {date}'"), 304),
        (format!("-H 'If-Modified-Since: {old}'"), 200),
        ("-H 'If-Modified-Since: yesterday'".into(), 200),
        (
            format!("-H 'If-Match: {tag}' -H 'If-Unmodified-Since: {old}'"),
            200,
        ),
        (format!("-H 'If-Match: W/{tag}'"), 412),
        (format!("-H 'If-Unmodified-Since: {old}'"), 412),
        (format!("-r 0-1 -H 'If-Range: {tag}'"), 206),
        (format!("-r 0-1 -H 'If-Range: {date}'"), 206),
        ("-r 0-1 -H 'If-Range: \"x\"'".into(), 200),
        ("-r 300000-".into(), 416),
        ("-r 0-1 -I".into(), 200),
    ] {
        assert_eq!(get(&flags).status, status, "{flags}");
    }
    folder.fill("www/f", 10);
    assert_eq!(get(&format!("-H 'If-None-Match: {tag}'")).status, 200);
}

#[test]
fn generated_bodies_have_the_documented_pattern() {
    let folder = Folder::new();
    let server = folder.serve("--generate");
    let expected: Vec<u8> = (0..1 << 20).map(|i| (i % 251) as u8).collect();
    assert!(folder.client(&format!("{}/_gen/1M", server.url)).ok() == expected);
    assert!(
        folder
            .client(&format!("{}/_gen/1T -r 777-9999", server.url))
            .ok()
            == expected[777..10_000]
    );
    assert_eq!(
        folder
            .client(&format!("{}/_gen/sink -T www/hello.txt", server.url))
            .text(),
        "6\n"
    );
    folder
        .client(&format!("{}/_gen/many -f", server.url))
        .fails(22, "404");
}

#[test]
fn the_access_log_has_one_prompt_escaped_line_per_request() {
    let folder = Folder::new();
    let server = folder.serve("--access-log log --threads 2");
    folder
        .client(&format!(
            "{}/hello.txt?é --wire v2 -H 'User-Agent: a\" é\tb'",
            server.url
        ))
        .ok();
    eventually("the line is written", || folder.text("log").ends_with('\n'));
    let log = folder.text("log");
    let (start, rest) = log.split_once(" +0000] ").unwrap();
    assert!(start.starts_with("127.0.0.1 - - ["), "{start}");
    assert_eq!(
        rest,
        "\"GET /hello.txt?%C3%A9 HTTP/3\" 200 6 \"-\" \"a\\x22 \\xC3\\xA9\\x09b\" v2 complete\n"
    );
}

#[test]
fn a_full_log_disk_is_reported_once_and_serving_goes_on() {
    let folder = Folder::new();
    let server = folder.serve("--access-log /dev/full");
    for _ in 0..3 {
        assert_eq!(
            folder.client(&format!("{}/hello.txt", server.url)).text(),
            "hello\n"
        );
    }
    assert_eq!(
        server.stop().matches("cannot write the access log").count(),
        1
    );
}
