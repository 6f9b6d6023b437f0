//! The HTTP/3 server. See docs/cli.md.

fn main() -> std::process::ExitCode {
    revquic_apps::server::main(std::env::args_os())
}
