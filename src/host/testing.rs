//! What tests on the real host share.

use std::time::{Duration, Instant};

/// Polls until `holds`, and fails the test if a generous deadline passes first.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs a line of shell in `dir`, which must succeed, and gives its standard output.
#[track_caller]
pub fn sh(dir: &std::path::Path, line: &str) -> String {
    let output = std::process::Command::new("sh").args(["-ec", line]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Answers one request on loopback with each of `answers`, which follow `HTTP/1.1 `, and gives the server's address.
pub fn serve(answers: &[&'static str]) -> String {
    use std::io::{BufRead, BufReader, Write};
    let (listener, answers) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), answers.to_vec());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for answer in answers {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).unwrap();
        }
    });
    url
}
