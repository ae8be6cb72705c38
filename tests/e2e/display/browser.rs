//! Headless Chromium, driven over its DevTools protocol.

use std::net::TcpStream;

use serde_json::{Value, json};
use tungstenite::WebSocket;

use crate::support::*;

pub struct Browser {
    socket: WebSocket<TcpStream>,
    calls: u64,
    /// Exceptions, and what the Content-Security-Policy blocked.
    pub complaints: Vec<String>,
    /// The URL of every request that the page made.
    pub requests: Vec<String>,
    _process: Process,
    _profile: Dir,
}

impl Browser {
    /// `None` if the test is skipped.
    pub fn start() -> Option<Self> {
        let (mut command, profile) = (program("chromium")?.command(), Dir::new());
        command.args(FLAGS.split(' ')).arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process::start(command.arg("about:blank"));
        let (address, url) = process.wait_for_start(|| {
            let port = profile.read("DevToolsActivePort").split_once('\n')?.0.parse().ok()?;
            let address = (std::net::Ipv4Addr::LOCALHOST, port).into();
            let host = format!("GET /json HTTP/1.1\r\nHost: {address}\r\n\r\n");
            let targets = Connection::try_open(address).ok()?.send(host).try_read().ok()?.json();
            let page = targets.as_array()?.iter().find(|target| target["type"] == "page")?;
            Some((address, page["webSocketDebuggerUrl"].as_str()?.to_owned()))
        });
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(3 * PATIENCE)).unwrap();
        let mut browser = Self {
            socket: tungstenite::client(url, stream).unwrap().0,
            calls: 0,
            complaints: Vec::new(),
            requests: Vec::new(),
            _process: process,
            _profile: profile,
        };
        for method in ["Runtime.enable", "Log.enable", "Network.enable"] {
            browser.call(method, json!({}));
        }
        Some(browser)
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    /// Null if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({ "expression": expression, "returnByValue": true });
        self.call("Runtime.evaluate", parameters)["result"]["value"].take()
    }

    /// What a viewer reads in the first element that matches, with single spaces.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?})?.innerText"));
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn count(&mut self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length"))
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, text: &str) {
        wait_until(&format!("{selector} says {text:?}"), || self.text(selector).contains(text));
    }

    pub fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    /// Types over what the field holds.
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!("f = document.querySelector({selector:?}); f.focus(); f.select()"));
        self.call("Input.insertText", json!({ "text": text }));
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let call = json!({ "id": self.calls, "method": method, "params": parameters });
        self.socket.send(call.to_string().into()).unwrap();
        loop {
            let text = self.socket.read().unwrap().into_data();
            let mut message: Value = serde_json::from_slice(&text).unwrap();
            let details = &message["params"];
            match message["method"].as_str() {
                None => return message["result"].take(),
                Some("Runtime.exceptionThrown") => self.complaints.push(details.to_string()),
                Some("Log.entryAdded") if details["entry"]["source"] != "network" => {
                    self.complaints.push(details.to_string());
                }
                Some("Network.requestWillBeSent") => {
                    self.requests.push(details["request"]["url"].as_str().unwrap().into());
                }
                Some(_) => {}
            }
        }
    }
}

const FLAGS: &str = "--headless --remote-debugging-port=0 --window-size=1400,1000 --disable-gpu \
    --disable-quic --no-first-run --no-proxy-server --disable-background-networking \
    --disable-component-update --disable-sync";
