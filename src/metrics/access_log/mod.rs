//! The access log's lines. A shard fills a [`Record`] with borrowed text, and a [`Formatter`]
//! appends it to a batch of whole lines.

mod text;

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::recorder::micros;
use crate::time::Time;
use text::Text;

#[derive(Debug)]
pub struct Formatter {
    format: Format,
    /// Microseconds to add to a monotonic time to get Unix time.
    clock_offset: i64,
    /// The second last written, and its text.
    second: Option<i64>,
    stamp: String,
}

impl Formatter {
    /// `now` and `wall` are the same moment on the two clocks.
    pub fn new(format: Format, now: Time, wall: SystemTime) -> Self {
        let mut formatter = Self { format, clock_offset: 0, second: None, stamp: String::new() };
        formatter.set_clock(now, wall);
        formatter
    }

    /// Call it with each new batch, so that the log follows a wall clock that is stepped.
    pub fn set_clock(&mut self, now: Time, wall: SystemTime) {
        let wall = Timestamp::try_from(wall).unwrap_or_default();
        self.clock_offset = wall.as_microsecond() - monotonic_micros(now);
    }

    /// Appends one line, with its newline.
    pub fn append(&mut self, record: &Record, batch: &mut Vec<u8>) {
        let unix_micros = monotonic_micros(record.started) + self.clock_offset;
        self.advance_stamp(unix_micros.div_euclid(1_000_000));
        match self.format {
            Format::Json => self.json(record, unix_micros.rem_euclid(1_000_000), Text(batch)),
            Format::Combined => self.combined(record, Text(batch)),
        }
    }

    fn advance_stamp(&mut self, second: i64) {
        use std::fmt::Write;

        if self.second.replace(second) == Some(second) {
            return;
        }
        let pattern = match self.format {
            Format::Json => "%Y-%m-%dT%H:%M:%S",
            Format::Combined => "%d/%b/%Y:%H:%M:%S +0000",
        };
        self.stamp.clear();
        let time = Timestamp::from_second(second).unwrap_or_default();
        let _ = write!(self.stamp, "{}", time.strftime(pattern));
    }

    fn json(&self, record: &Record, micros_of_second: i64, mut line: Text) {
        line.raw("{\"time\":\"").raw(&self.stamp).raw(".").millis(micros_of_second / 1_000);
        line.raw("Z\",\"client\":\"").ip(record.client);
        line.raw("\",\"protocol\":\"").raw(record.protocol).raw("\"");
        line.json_field(",\"method\":\"", record.method);
        line.json_field(",\"host\":\"", record.host);
        line.json_field(",\"target\":\"", record.target);
        if let Some(status) = record.status {
            line.raw(",\"status\":").number(status.into());
        }
        if let Some(status) = record.grpc_status {
            line.raw(",\"grpc_status\":").number(status.into());
        }
        line.raw(",\"bytes_received\":").number(record.bytes_received);
        line.raw(",\"bytes_sent\":").number(record.bytes_sent);
        line.json_field(",\"route\":\"", record.route.as_bytes());
        line.json_field(",\"cluster\":\"", record.cluster.as_bytes());
        line.json_field(",\"backend\":\"", record.backend.as_bytes());
        line.raw(",\"attempts\":").number(record.attempts.into());
        line.raw(",\"duration_us\":").number(micros(record.duration));
        if let Some(wait) = record.backend_time {
            line.raw(",\"backend_us\":").number(micros(wait));
        }
        line.json_field(",\"request_id\":\"", record.request_id);
        line.json_field(",\"traceparent\":\"", record.traceparent);
        line.json_field(",\"referer\":\"", record.referer);
        line.json_field(",\"user_agent\":\"", record.user_agent);
        if let Some(ending) = record.ending {
            line.raw(",\"ended_by\":\"").raw(ending.by.name());
            line.raw("\",\"phase\":\"").raw(ending.phase.name()).raw("\"");
            line.json_field(",\"reason\":\"", ending.reason.as_bytes());
        }
        line.raw("}\n");
    }

    /// Apache's combined format, then our own fields as `name=value`.
    fn combined(&self, record: &Record, mut line: Text) {
        line.ip(record.client).raw(" - - [").raw(&self.stamp).raw("] \"");
        line.clf(record.method).raw(" ").clf(record.target).raw(" ").raw(record.protocol);
        match record.status {
            Some(status) => line.raw("\" ").number(status.into()),
            None => line.raw("\" -"),
        };
        line.raw(" ").number(record.bytes_sent);
        line.raw(" \"").clf(record.referer).raw("\" \"").clf(record.user_agent);
        line.raw("\" host=\"").clf(record.host);
        line.raw("\" route=\"").clf(record.route.as_bytes());
        line.raw("\" cluster=\"").clf(record.cluster.as_bytes());
        line.raw("\" backend=\"").clf(record.backend.as_bytes());
        line.raw("\" request_id=\"").clf(record.request_id);
        line.raw("\" attempts=").number(record.attempts.into());
        line.raw(" duration_us=").number(micros(record.duration));
        if let Some(wait) = record.backend_time {
            line.raw(" backend_us=").number(micros(wait));
        }
        if let Some(status) = record.grpc_status {
            line.raw(" grpc_status=").number(status.into());
        }
        if let Some(ending) = record.ending {
            line.raw(" ended_by=").raw(ending.by.name()).raw(" phase=").raw(ending.phase.name());
            line.raw(" reason=\"").clf(ending.reason.as_bytes()).raw("\"");
        }
        line.raw("\n");
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// One JSON object a line.
    #[default]
    Json,
    /// Apache's combined format, followed by `name=value` fields.
    Combined,
}

/// One exchange or TCP connection. Text that does not apply is empty, and any bytes are safe.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub started: Time,
    pub client: IpAddr,
    /// `HTTP/1.0`, `HTTP/1.1`, `HTTP/2.0` or `TCP`.
    pub protocol: &'static str,
    pub method: &'a [u8],
    pub host: &'a [u8],
    pub target: &'a [u8],
    pub referer: &'a [u8],
    pub user_agent: &'a [u8],
    pub request_id: &'a [u8],
    pub traceparent: &'a [u8],
    pub status: Option<u16>,
    pub grpc_status: Option<u8>,
    /// Bytes of body, or of the stream in a tunnel.
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub route: &'a str,
    pub cluster: &'a str,
    /// The last one tried.
    pub backend: &'a str,
    pub attempts: u32,
    pub duration: Duration,
    pub backend_time: Option<Duration>,
    /// Absent when the response was relayed in full.
    pub ending: Option<Ending<'a>>,
}

impl Record<'_> {
    /// A record with nothing else filled in, for `..Record::new(..)`.
    pub fn new(started: Time, client: IpAddr, protocol: &'static str) -> Self {
        Self {
            started,
            client,
            protocol,
            method: b"",
            host: b"",
            target: b"",
            referer: b"",
            user_agent: b"",
            request_id: b"",
            traceparent: b"",
            status: None,
            grpc_status: None,
            bytes_received: 0,
            bytes_sent: 0,
            route: "",
            cluster: "",
            backend: "",
            attempts: 0,
            duration: Duration::ZERO,
            backend_time: None,
            ending: None,
        }
    }
}

/// Who ended an exchange early, when, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending<'a> {
    pub by: Party,
    pub phase: Phase,
    /// Plain words, such as "connection refused" or "no response within the timeout".
    pub reason: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Client,
    Backend,
    Proxy,
}

impl Party {
    fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Backend => "backend",
            Self::Proxy => "shardgate",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    RequestHead,
    Routing,
    /// Rate limit, breaker, concurrency limit, queue, or the choice of a backend.
    Admission,
    Connect,
    RequestBody,
    ResponseHead,
    ResponseBody,
    Tunnel,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::RequestHead => "request_head",
            Self::Routing => "routing",
            Self::Admission => "admission",
            Self::Connect => "connect",
            Self::RequestBody => "request_body",
            Self::ResponseHead => "response_head",
            Self::ResponseBody => "response_body",
            Self::Tunnel => "tunnel",
        }
    }
}

fn monotonic_micros(time: Time) -> i64 {
    (time.as_nanos() / 1_000).cast_signed()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn record() -> Record<'static> {
        Record {
            method: b"GET",
            host: b"shop.example",
            target: b"/cart?id=7",
            user_agent: b"curl/8",
            request_id: b"abc",
            status: Some(504),
            bytes_sent: 12,
            route: "café",
            cluster: "app",
            backend: "10.0.0.1:80",
            attempts: 2,
            duration: Duration::from_millis(2),
            ending: Some(Ending {
                by: Party::Proxy,
                phase: Phase::ResponseHead,
                reason: "timeout",
            }),
            ..Record::new(Time::from_nanos(1_007_000_000), [192, 0, 2, 10].into(), "HTTP/1.1")
        }
    }

    fn line(format: Format, record: &Record) -> String {
        let wall = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        let mut batch = Vec::new();
        Formatter::new(format, Time::ZERO, wall).append(record, &mut batch);
        String::from_utf8(batch).unwrap()
    }

    #[test]
    fn json_names_every_field_that_applies() {
        let parsed: Value = serde_json::from_str(&line(Format::Json, &record())).unwrap();
        let expected = json!({
            "time": "2023-11-14T22:13:21.007Z", "client": "192.0.2.10", "protocol": "HTTP/1.1",
            "method": "GET", "host": "shop.example", "target": "/cart?id=7", "status": 504,
            "bytes_received": 0, "bytes_sent": 12, "route": "café", "cluster": "app",
            "backend": "10.0.0.1:80", "attempts": 2, "duration_us": 2000, "request_id": "abc",
            "user_agent": "curl/8", "ended_by": "shardgate", "phase": "response_head",
            "reason": "timeout",
        });
        assert_eq!(parsed, expected);
    }

    #[test]
    fn combined_begins_as_apache_does() {
        let line = line(Format::Combined, &record());
        let apache = r#"192.0.2.10 - - [14/Nov/2023:22:13:21 +0000] "GET /cart?id=7 HTTP/1.1" 504 12 "-" "curl/8" "#;
        assert!(line.starts_with(apache), "{line}");
        assert!(line.ends_with("ended_by=shardgate phase=response_head reason=\"timeout\"\n"));
    }

    proptest! {
        #[test]
        fn any_bytes_stay_inside_their_field(target in prop::collection::vec(any::<u8>(), 1..80)) {
            let hostile = Record { target: &target, ..record() };
            let json = line(Format::Json, &hostile);
            prop_assert_eq!(json.lines().count(), 1);
            prop_assert!(serde_json::from_str::<Value>(&json).unwrap()["target"].is_string());

            let combined = line(Format::Combined, &hostile);
            let quotes = line(Format::Combined, &record()).matches('"').count();
            prop_assert_eq!(combined.matches('"').count(), quotes);
            prop_assert!(combined.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }

        #[test]
        fn json_keeps_any_text(text in "(?s).{1,40}") {
            let json = line(Format::Json, &Record { user_agent: text.as_bytes(), ..record() });
            prop_assert!(!json.trim_end_matches('\n').chars().any(char::is_control));
            prop_assert_eq!(&serde_json::from_str::<Value>(&json).unwrap()["user_agent"], &text);
        }
    }
}
