//! Arguments in, text or JSON out.

pub fn main() -> std::process::ExitCode {
    todo!()
}
