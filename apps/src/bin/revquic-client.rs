//! The HTTP/3 client. See docs/cli.md.

fn main() -> std::process::ExitCode {
    revquic_apps::client::main(std::env::args_os())
}
