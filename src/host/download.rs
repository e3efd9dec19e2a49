//! Fetching a file by its address, as a stream that is checked against its SHA-256.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;
use reqwest::blocking::Response;
use reqwest::header::{HeaderValue, LOCATION};
use sha2::{Digest as _, Sha256};

use super::http;
use crate::model::{Cancel, Content};

/// For a `url` with no `timeout`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const SIZE_LIMIT: u64 = 8 << 30;
const REDIRECTS: usize = 10;

/// Hands the bytes at `url` to `sink`. Its reader fails, instead of ending, if they do not have the digest `sha256`.
pub fn fetch(
    url: &str,
    sha256: Option<&str>,
    timeout: impl Into<Option<Duration>>,
    cancel: &Cancel,
    sink: &mut dyn FnMut(&mut dyn Read) -> Result<Content>,
) -> Result<Content> {
    let timeout = timeout.into().unwrap_or(DEFAULT_TIMEOUT);
    let (sender, chunks) = sync_channel(4);
    let (url, sha256) = (url.to_owned(), sha256.map(str::to_owned));
    // The network is read on a thread of its own, because a blocked read cannot be cancelled.
    std::thread::Builder::new().name("download".into()).spawn(move || {
        let last = pump(&url, sha256.as_deref(), timeout, &sender).map(|()| Vec::new());
        let _ = sender.send(last);
    })?;
    let (chunk, started) = (io::Cursor::default(), Instant::now());
    let mut stream = Stream { chunks, chunk, started, timeout, cancel, end: None };
    let content = sink(&mut stream);
    match stream.end {
        Some(Err(error)) => Err(error.context("cannot fetch the url")),
        Some(Ok(())) => content,
        None => content.and(Err(anyhow!("the download was not read to its end"))),
    }
}

fn pump(url: &str, sha256: Option<&str>, timeout: Duration, chunks: &SyncSender<Result<Vec<u8>>>) -> Result<()> {
    let mut response = get(url, timeout)?;
    let (mut hasher, mut size) = (Sha256::new(), 0);
    loop {
        let mut chunk = vec![0; 64 << 10];
        let count = response.read(&mut chunk).map_err(|_| anyhow!("the transfer broke off after {size} bytes"))?;
        if count == 0 {
            break;
        }
        size += count as u64;
        ensure!(size.max(response.content_length().unwrap_or(0)) <= SIZE_LIMIT, "it is larger than the limit of 8 GiB");
        chunk.truncate(count);
        hasher.update(&chunk);
        chunks.send(Ok(chunk)).ok().context("nobody is reading")?;
    }
    let Some(sha256) = sha256 else { return Ok(()) };
    let found = hex::encode(hasher.finalize());
    ensure!(
        found.eq_ignore_ascii_case(sha256),
        "what came does not have the declared sha256; check the url and the digest\ndeclared {sha256}\nreceived {found}"
    );
    Ok(())
}

/// Each redirect gets a client of its own, since it may lead from `http` to `https`.
fn get(declared: &str, timeout: Duration) -> Result<Response> {
    let declared = Url::parse(declared).context("it is not a web address")?;
    let mut url = declared.clone();
    for _ in 0..=REDIRECTS {
        let client = http::builder(url.as_str()).redirect(reqwest::redirect::Policy::none()).timeout(timeout).build();
        let response = client.and_then(|client| client.get(url.clone()).send()).map_err(http::cause)?;
        let status = response.status();
        match response.headers().get(LOCATION) {
            Some(location) if status.is_redirection() => url = redirected(&declared, &url, location)?,
            _ if status.is_success() => return Ok(response),
            _ => bail!("the server answered {status}"),
        }
    }
    bail!("the server redirected more than {REDIRECTS} times")
}

/// Where a redirect from `current` leads. The credentials in `declared` go only to the server that they were written for.
fn redirected(declared: &Url, current: &Url, location: &HeaderValue) -> Result<Url> {
    // Servers put file names in this header as they are, in any encoding, and expect the same bytes back.
    let escape = |byte: &u8| if byte.is_ascii() { char::from(*byte).to_string() } else { format!("%{byte:02X}") };
    let location: String = location.as_bytes().iter().map(escape).collect();
    let mut next = current.join(&location).context("the server redirected to something that is not a web address")?;
    let is_upgrade = (declared.scheme(), next.scheme()) == ("http", "https")
        && declared.host() == next.host()
        && (declared.port(), next.port()) == (None, None);
    if (next.origin() == declared.origin() || is_upgrade) && next.username().is_empty() && next.password().is_none() {
        // These fail only for an address with no host, and this one has the declared host.
        let _ = next.set_username(declared.username());
        let _ = next.set_password(declared.password());
    }
    Ok(next)
}

struct Stream<'a> {
    /// An empty chunk is the verified end.
    chunks: Receiver<Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
    started: Instant,
    timeout: Duration,
    cancel: &'a Cancel,
    end: Option<Result<()>>,
}

impl Stream<'_> {
    fn next_chunk(&self) -> Result<Vec<u8>> {
        loop {
            ensure!(!self.cancel.is_cancelled(), "Holdfast is stopping");
            let limit = humantime::format_duration(self.timeout);
            ensure!(
                self.started.elapsed() < self.timeout,
                "timed out after {limit}; raise `timeout` if it needs longer"
            );
            match self.chunks.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received?,
            }
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.end.is_none() && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.next_chunk() {
                Ok(chunk) if !chunk.is_empty() => self.chunk = io::Cursor::new(chunk),
                last => self.end = Some(last.map(drop)),
            }
        }
        match &self.end {
            Some(Err(error)) => Err(io::Error::other(error.to_string())),
            _ => self.chunk.read(buffer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing::serve;

    const HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

    fn download(url: &str, sha256: &str, cancel: &Cancel) -> Result<Content, String> {
        let mut sink = |reader: &mut dyn Read| Ok(Content::of(io::read_to_string(reader)?.as_bytes()));
        fetch(url, Some(sha256), None, cancel, &mut sink).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_redirect_is_followed_and_the_digest_has_any_letter_case() {
        let url = serve(&["302 Found\r\nLocation: /moved\r\n\r\n", "200 OK\r\n\r\nhello"]);
        assert_eq!(download(&url, &HELLO.to_uppercase(), &Cancel::default()), Ok(Content::of(b"hello")));
    }

    #[test]
    fn credentials_follow_a_redirect_only_to_the_same_server_and_any_bytes_may_name_the_target() {
        let cases: [(&str, &[u8], &str); 9] = [
            ("https://u:p%40@a/x", b"/y", "https://u:p%40@a/y"),
            ("https://u:p%40@a/x", b"https://A:443/y", "https://u:p%40@a/y"),
            ("http://u:p@a/x", b"https://a/y", "https://u:p@a/y"),
            ("https://u:p@a/x", b"http://a/y", "http://a/y"),
            ("https://u:p@a/x", b"https://a:8443/y", "https://a:8443/y"),
            ("https://u:p@a/x", b"//b/y", "https://b/y"),
            ("https://u:p@a/x", b"https://v:q@a/y", "https://v:q@a/y"),
            ("https://a/x", "caf\u{e9} 1%25".as_bytes(), "https://a/caf%C3%A9%201%25"),
            ("https://a/x", b"caf\xe9", "https://a/caf%E9"),
        ];
        for (declared, location, expected) in cases {
            let declared = Url::parse(declared).unwrap();
            let location = HeaderValue::from_bytes(location).unwrap();
            assert_eq!(redirected(&declared, &declared, &location).unwrap().as_str(), expected);
        }
    }

    #[test]
    fn a_server_that_wants_credentials_gets_them_after_its_own_redirect() {
        use std::io::{BufRead, Write};
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://user:pass@{}/start", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take(2) {
                let lines = io::BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let answer = match head.split(' ').nth(1) {
                    _ if !head.contains("Basic dXNlcjpwYXNz") => "401 Unauthorized\r\n\r\n",
                    Some("/caf%C3%A9") => "200 OK\r\n\r\nhello",
                    _ => "302 Found\r\nLocation: /caf\u{e9}\r\n\r\n",
                };
                stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).unwrap();
            }
        });
        assert_eq!(download(&url, HELLO, &Cancel::default()), Ok(Content::of(b"hello")));
    }

    #[test]
    fn other_bytes_a_cut_transfer_and_an_error_page_are_refused() {
        for (answer, cause) in [
            ("200 OK\r\n\r\nhullo", "does not have the declared sha256"),
            ("200 OK\r\nContent-Length: 9\r\n\r\nhello", "broke off"),
            ("404 Not Found\r\n\r\nhello", "answered 404"),
        ] {
            let error = download(&serve(&[answer]), HELLO, &Cancel::default()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_silent_server_does_not_hold_up_a_stop() {
        let (listener, cancel) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Cancel::default());
        let url = format!("http://{}/", listener.local_addr().unwrap());
        std::thread::scope(|scope| {
            let fetching = scope.spawn(|| download(&url, HELLO, &cancel));
            let _connection = listener.accept().unwrap();
            cancel.cancel();
            assert!(fetching.join().unwrap().unwrap_err().contains("stopping"));
        });
    }
}
